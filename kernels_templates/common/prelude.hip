// Types and small helpers for both vendors. Generated source includes nothing, so it declares its own.
// The generator has declared the host's enumerations: Format, DType, Layout, Rule and the others.
#pragma once

// Plain clang, without HIP's headers, knows these only as attributes.
#if defined(__AMDGCN__) && !defined(__device__)
#define __device__ __attribute__((device))
#define __global__ __attribute__((global))
#define __launch_bounds__(threads) __attribute__((amdgpu_flat_work_group_size(1, threads)))
#endif

#define DEVICE static __device__ inline __attribute__((always_inline))
#define METHOD __device__ inline __attribute__((always_inline))
#ifdef __AMDGCN__
#define CONSTEXPR static constexpr  // clang takes these for both sides, and evaluates global constants as host code
#else
#define CONSTEXPR static __device__ constexpr
#endif
#define UNROLL _Pragma("unroll")

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using i64 = long long;
using u64 = unsigned long long;

// kCount 32-bit words that move as one access, or as 16-byte accesses beyond four.
template <int kCount>
struct alignas(kCount < 4 ? 4 * kCount : 16) Words {
  u32 word[kCount];
  METHOD u32& operator[](int index) { return word[index]; }
  METHOD u32 operator[](int index) const { return word[index]; }
};

CONSTEXPR int ceil_div(int value, int step) { return (value + step - 1) / step; }
CONSTEXPR int round_up(int value, int step) { return ceil_div(value, step) * step; }
CONSTEXPR int lesser(int a, int b) { return a < b ? a : b; }
CONSTEXPR int greater(int a, int b) { return a > b ? a : b; }

// Code that tells enumerators apart asserts which ones it knows, so that a new one is never taken for another.
template <typename Enum, typename... Known>
CONSTEXPR bool is_one_of(Enum value, Known... known) {
  return ((value == known) || ...);
}

// Values per scale. For an unknown format this is no constant, and does not compile.
CONSTEXPR int block_size(Format format) {
  switch (format) {
    case Format::mxfp4: return 32;
    case Format::nvfp4: return 16;
  }
  __builtin_unreachable();
}

#ifdef __AMDGCN__
constexpr int kWaveSize = 64;
constexpr bool kPreloadsArguments = true;
DEVICE float as_float(u32 bits) { return __builtin_bit_cast(float, bits); }
DEVICE u32 as_bits(float value) { return __builtin_bit_cast(u32, value); }
DEVICE int thread_id() { return __builtin_amdgcn_workitem_id_x(); }
DEVICE u32 group_x() { return __builtin_amdgcn_workgroup_id_x(); }
DEVICE u32 group_y() { return __builtin_amdgcn_workgroup_id_y(); }
DEVICE u32 group_count_x() { return __builtin_amdgcn_grid_size_x() / __builtin_amdgcn_workgroup_size_x(); }
// The compiler does not replace the branch around this by selections or merge it with others.
DEVICE void keep_branch() { __builtin_amdgcn_wave_barrier(); }

// Returns `value`, which all lanes share, once these arguments are loaded. The compiler would load each just ahead of
// its use, and wait for each. After a volatile statement it would make no scalar load from global memory.
DEVICE u32 after_loading(u32 value) { return value; }
template <typename First, typename... Others>
DEVICE u32 after_loading(u32 value, First first, Others... others) {
  asm("" : "+s"(value) : "s"(first));
  return after_loading(value, others...);
}

// These two are for a whole wave. The first gives the value of the lane whose number differs in the bits of `mask`.
DEVICE u32 from_other_lane(u32 value, u32 mask) {
  return __builtin_amdgcn_ds_bpermute((static_cast<u32>(thread_id()) % kWaveSize ^ mask) * 4, value);
}

// Tells the compiler that every lane has this value.
DEVICE u32 uniform(u32 value) { return __builtin_amdgcn_readfirstlane(value); }

DEVICE int count_bits(u32 word) { return __builtin_popcount(word); }

// Rounds once.
DEVICE float multiply_add(float a, float b, float c) { return __builtin_fmaf(a, b, c); }

// Of two pairs of unsigned 16-bit numbers.
DEVICE u32 greater_halves(u32 a, u32 b) {
  using Halves = u16 __attribute__((ext_vector_type(2)));
  return __builtin_bit_cast(u32,
                            __builtin_elementwise_max(__builtin_bit_cast(Halves, a), __builtin_bit_cast(Halves, b)));
}
#else
constexpr int kWaveSize = 32;
constexpr bool kPreloadsArguments = false;
DEVICE float as_float(u32 bits) { return __uint_as_float(bits); }
DEVICE u32 as_bits(float value) { return __float_as_uint(value); }
DEVICE int thread_id() { return threadIdx.x; }
DEVICE u32 group_x() { return blockIdx.x; }
DEVICE u32 group_y() { return blockIdx.y; }
DEVICE u32 group_count_x() { return gridDim.x; }
DEVICE void keep_branch() {}
template <typename... Arguments>
DEVICE u32 after_loading(u32 value, Arguments...) {
  return value;
}
DEVICE u32 from_other_lane(u32 value, u32 mask) { return __shfl_xor_sync(0xFFFFFFFF, value, mask); }
DEVICE u32 uniform(u32 value) { return __shfl_sync(0xFFFFFFFF, value, 0); }
DEVICE int count_bits(u32 word) { return __popc(word); }
DEVICE float multiply_add(float a, float b, float c) { return fmaf(a, b, c); }
DEVICE u32 greater_halves(u32 a, u32 b) { return __vmaxu2(a, b); }
#endif
