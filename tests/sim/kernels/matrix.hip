// One matrix instruction each. `in` holds each lane's eight words of A, then those of B, then a scale word for each.
// Only FP8 fills all eight.
using F32x16 = float __attribute__((ext_vector_type(16)));
using Operand = int __attribute__((ext_vector_type(8)));
using F16x8 = _Float16 __attribute__((ext_vector_type(8)));
using Bf16x8 = __bf16 __attribute__((ext_vector_type(8)));

#define PRODUCT(name, Sums, product)                                                           \
  KERNEL(name) {                                                                               \
    const Operand a = ((const Operand*)in)[thread()], b = ((const Operand*)in)[64 + thread()]; \
    const Sums ones = Sums{} + 1;                                                              \
    ((Sums*)out)[thread()] = product;                                                          \
  }
// A's scale is byte 1 of its word, and B's is byte 2.
#define SCALED(shape, first, second)                                                                 \
  __builtin_amdgcn_mfma_scale_##shape##_f8f6f4(a, b, ones, first, second, 1, in[1024 + thread()], 2, \
                                               in[1088 + thread()])
#define BOTH_SHAPES(name, first, second)                          \
  PRODUCT(name##_16, F32x4, SCALED(f32_16x16x128, first, second)) \
  PRODUCT(name##_32, F32x16, SCALED(f32_32x32x64, first, second))

BOTH_SHAPES(fp4_fp4, 4, 4)
BOTH_SHAPES(fp8_fp4, 0, 4)
BOTH_SHAPES(fp4_fp8, 4, 0)
BOTH_SHAPES(fp8_fp8, 0, 0)
PRODUCT(bf8_fp4_16, F32x4, SCALED(f32_16x16x128, 1, 4))
PRODUCT(fp16_fp16_16, F32x4, __builtin_amdgcn_mfma_f32_16x16x32_f16((F16x8)a.lo, (F16x8)b.lo, ones, 0, 0, 0))
PRODUCT(fp16_fp16_32, F32x16, __builtin_amdgcn_mfma_f32_32x32x16_f16((F16x8)a.lo, (F16x8)b.lo, ones, 0, 0, 0))
PRODUCT(bf16_bf16_16, F32x4, __builtin_amdgcn_mfma_f32_16x16x32_bf16((Bf16x8)a.lo, (Bf16x8)b.lo, ones, 0, 0, 0))
PRODUCT(bf16_bf16_32, F32x16, __builtin_amdgcn_mfma_f32_32x32x16_bf16((Bf16x8)a.lo, (Bf16x8)b.lo, ones, 0, 0, 0))
