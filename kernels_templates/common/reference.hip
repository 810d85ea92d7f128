// The plain product that tuned kernels are checked against on a GPU, one output per thread. The generator defines
// kFormat, kAType, kOutType, kAScaleLayout, kWeightLayout and kWeightScaleLayout.
#include "common/fp4_tensor.hip"

DEVICE float absolute(float value) { return as_float(as_bits(value) & 0x7FFFFFFF); }

#ifdef __AMDGCN__
DEVICE void raise_flag(u32* flag) { __hip_atomic_fetch_or(flag, 1u, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT); }
#else
DEVICE void raise_flag(u32* flag) { atomicOr(flag, 1u); }
#endif

struct Output {
  int m;
  int n;
  i64 index;  // negative beyond the matrix
};

DEVICE Output own_output(const ReferenceArguments& args) {
  const u32 tiles_n = ceil_div(args.n, kReferenceColumns);
  const int m = group_x() / tiles_n * kReferenceRows + thread_id() / kReferenceColumns;
  const int n = group_x() % tiles_n * kReferenceColumns + thread_id() % kReferenceColumns;
  return {m, n, m < args.m && n < args.n ? (static_cast<i64>(group_y()) * args.m + m) * args.n + n : -1};
}

// Products of these formats are exact in fp32, and this sum keeps what each addition loses. That is as good as
// doubles here, and does not crawl on cards with few double units.
struct CompensatedSum {
  float sum = 0;
  float lost = 0;

  METHOD void add(float term) {
    const float next = sum + term;
    const float taken = next - sum;
    lost += (sum - (next - taken)) + (term - taken);
    sum = next;
  }
};

template <DType kType>
DEVICE void load_a(const ReferenceArguments& args, int m, int block, float (&values)[kBlock]) {
  if constexpr (kType == DType::fp4) {
    Fp4Matrix<Layout::plain, kAScaleLayout>{args.a, args.k / kBlock}.widen(m, block, 1.0f, values);
  } else {
    load_values<kType>(
        args.a.codes + (static_cast<i64>(group_y()) * args.m + m) * args.k * (kType == DType::fp32 ? 4 : 2), block,
        values);
  }
}

extern "C" __global__ __launch_bounds__(kUtilityThreads) void fp4jit_reference(const ReferenceArguments args) {
  const Output output = own_output(args);
  if (output.index < 0) return;
  const int blocks = args.k / kBlock;
  CompensatedSum total;
  float magnitude = 0;
  for (int block = 0; block < blocks; ++block) {
    float a[kBlock];
    float b[kBlock];
    load_a<kAType>(args, output.m, block, a);
    Fp4Matrix<kWeightLayout, kWeightScaleLayout>{args.b, blocks}.widen(output.n, block, 1.0f, b);
    UNROLL for (int i = 0; i < kBlock; ++i) {
      total.add(a[i] * b[i]);
      magnitude += absolute(a[i] * b[i]);
    }
  }
  args.sums[output.index] = {args.alpha * (total.sum + total.lost), absolute(args.alpha) * magnitude};
}

template <DType kType>
DEVICE float load_value(const u8* values, i64 index) {
  if constexpr (kType == DType::fp32) {
    return reinterpret_cast<const float*>(values)[index];
  } else {
    return pair_value<kType>(reinterpret_cast<const u16*>(values)[index], 0);
  }
}

// Raises a flag unless every output is plainly within the bound. The host then judges, overflow and all.
extern "C" __global__ __launch_bounds__(kUtilityThreads) void fp4jit_screen(const ReferenceArguments args) {
  const Output output = own_output(args);
  if (output.index < 0) return;
  constexpr float kEpsilon = kOutType == DType::fp32 ? 0x1p-23f : kOutType == DType::fp16 ? 0x1p-10f : 0x1p-7f;
  const ReferenceSums want = args.sums[output.index];
  const float got = load_value<kOutType>(args.c, output.index);
  const float ulp = as_float(as_bits(want.value) & 0x7F800000) * kEpsilon;
  if (!(absolute(got - want.value) <= ulp + args.tolerance * want.magnitude)) raise_flag(args.doubts);
}
