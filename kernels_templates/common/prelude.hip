// Types and small helpers for both vendors. Generated source includes nothing, so it declares its own.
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

enum class Format { mxfp4, nvfp4 };
enum class DType { bf16, fp16, fp32, fp4 };
enum class Layout { plain, aiter, blocked };
enum class Rule { even, floor, rceil, ceil, modelopt, vllm };
enum class Activation { wide, quantised, packed };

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

// Values per scale.
CONSTEXPR int block_size(Format format) { return format == Format::mxfp4 ? 32 : 16; }

#ifdef __AMDGCN__
constexpr int kWaveSize = 64;
DEVICE float as_float(u32 bits) { return __builtin_bit_cast(float, bits); }
DEVICE u32 as_bits(float value) { return __builtin_bit_cast(u32, value); }
DEVICE int thread_id() { return __builtin_amdgcn_workitem_id_x(); }
DEVICE u32 group_x() { return __builtin_amdgcn_workgroup_id_x(); }
DEVICE u32 group_y() { return __builtin_amdgcn_workgroup_id_y(); }
#else
constexpr int kWaveSize = 32;
DEVICE float as_float(u32 bits) { return __uint_as_float(bits); }
DEVICE u32 as_bits(float value) { return __float_as_uint(value); }
DEVICE int thread_id() { return threadIdx.x; }
DEVICE u32 group_x() { return blockIdx.x; }
DEVICE u32 group_y() { return blockIdx.y; }
#endif
