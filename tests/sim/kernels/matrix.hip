// One matrix instruction each. `in` holds each lane's four words of A, then those of B, then a scale word for each.
using F32x16 = float __attribute__((ext_vector_type(16)));
using Operand = int __attribute__((ext_vector_type(8)));
using F16x8 = _Float16 __attribute__((ext_vector_type(8)));
using Bf16x8 = __bf16 __attribute__((ext_vector_type(8)));

DEVICE Operand padded(U32x4 words) { return Operand{(int)words[0], (int)words[1], (int)words[2], (int)words[3]}; }

#define PRODUCT(name, Sums, product)                                                     \
  KERNEL(name) {                                                                         \
    const U32x4 a = ((const U32x4*)in)[thread()], b = ((const U32x4*)in)[64 + thread()]; \
    const Sums ones = Sums{} + 1;                                                        \
    ((Sums*)out)[thread()] = product;                                                    \
  }
// A's scale is byte 1 of its word, and B's is byte 2.
#define SCALED(shape)                                                                                      \
  __builtin_amdgcn_mfma_scale_##shape##_f8f6f4(padded(a), padded(b), ones, 4, 4, 1, in[512 + thread()], 2, \
                                               in[576 + thread()])

PRODUCT(fp4_16, F32x4, SCALED(f32_16x16x128))
PRODUCT(fp4_32, F32x16, SCALED(f32_32x32x64))
PRODUCT(fp16_16, F32x4, __builtin_amdgcn_mfma_f32_16x16x32_f16((F16x8)a, (F16x8)b, ones, 0, 0, 0))
PRODUCT(fp16_32, F32x16, __builtin_amdgcn_mfma_f32_32x32x16_f16((F16x8)a, (F16x8)b, ones, 0, 0, 0))
PRODUCT(bf16_16, F32x4, __builtin_amdgcn_mfma_f32_16x16x32_bf16((Bf16x8)a, (Bf16x8)b, ones, 0, 0, 0))
PRODUCT(bf16_32, F32x16, __builtin_amdgcn_mfma_f32_32x32x16_bf16((Bf16x8)a, (Bf16x8)b, ones, 0, 0, 0))
