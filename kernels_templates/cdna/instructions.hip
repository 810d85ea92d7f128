// The gfx950 instructions that kernels use, each in a form that LLVM 21 and LLVM 22 both compile correctly.
#pragma once
#include "common/workgroup.hip"

#define INLINED __attribute__((always_inline))
// The generator defines kSumsApart: whether they take the second kind of registers, which leaves room for one wave on a
// SIMD. Told of two waves, the compiler keeps sums in ordinary registers, and needs none to copy them into.
#define KERNEL(threads) \
  extern "C" __global__ \
      __attribute__((amdgpu_flat_work_group_size(threads, threads), amdgpu_waves_per_eu(kSumsApart ? 1 : 2))) void
#define SHARED __attribute__((shared, aligned(16)))

template <typename Element, int kCount>
using Vector = Element __attribute__((ext_vector_type(kCount)));

// 16 bytes: a lane's widest access, and its share of an MFMA operand.
using Piece = Vector<u32, 4>;
using Floats = Vector<float, 4>;

template <typename To, typename From>
DEVICE To bits_as(From value) {
  return __builtin_bit_cast(To, value);
}

// Calls body.operator()<i>() for each i below kCount, where an instruction needs i as a constant.
template <typename Index, Index... kIndices>
struct Sequence {
  template <typename Body>
  DEVICE void call(Body& body) {
    (body.template operator()<kIndices>(), ...);
  }
};
template <int kCount, typename Body>
DEVICE void repeat(Body body) {
  __make_integer_seq<Sequence, int, kCount>::call(body);
}

DEVICE bool any_lane(bool condition) { return __builtin_amdgcn_ballot_w64(condition) != 0; }

// The compiler moves no instruction across this point.
DEVICE void pin_schedule() { __builtin_amdgcn_sched_barrier(0); }

// LLVM counts the wait states after an MFMA along just one of the paths that lead from it, and may leave some out on a
// shorter one. So where paths part and join again while an MFMA is under way, all but one must outlast any hazard.
extern "C" __device__ void idle_states(short less_one) __asm("llvm.amdgcn.s.nop");
DEVICE void begin_detour() {
  idle_states(15);
  idle_states(3);
}

// LLVM 21 would move a scaled MFMA, with all that leads to it, into a branch that only some lanes take.
DEVICE void compute_here(const Floats& sums) {
  if constexpr (kSumsApart) {
    asm volatile("" ::"a"(sums));
  } else {
    asm volatile("" ::"v"(sums));
  }
}

DEVICE void barrier() { sync_workgroup(); }

// For the steps around a product.
DEVICE void begin_small_step(bool = false, u64 = 1) {}

template <typename Value, bool kStreaming = false>
DEVICE Value load_global(const u8* address) {
  const auto* global = (const __attribute__((address_space(1))) Value*)address;
  if constexpr (kStreaming) return __builtin_nontemporal_load(global);
  return *global;
}

// These two take 8 or 16 bytes, aligned to their size.
template <typename Value>
DEVICE void store_global(u8* address, const Value& value) {
  using Bits = Vector<u32, sizeof(Value) / 4>;
  *(__attribute__((address_space(1))) Bits*)address = bits_as<Bits>(value);
}

// Goes through the L2, which then has nothing to write back when the kernel ends. The s_nop is owed
// before the registers of a wide store are overwritten.
template <typename Value>
DEVICE void store_through(u8* address, const Value& value) {
  const auto words = bits_as<Vector<u32, sizeof(Value) / 4>>(value);
  if constexpr (sizeof(Value) == 8) {
    asm volatile("global_store_dwordx2 %0, %1, off sc0 sc1" ::"v"(address), "v"(words) : "memory");
  } else {
    asm volatile("global_store_dwordx4 %0, %1, off sc0 sc1\n\ts_nop 1" ::"v"(address), "v"(words) : "memory");
  }
}

DEVICE u32 lds_address(const u8* shared) {
  return static_cast<u32>(reinterpret_cast<u64>((const __attribute__((address_space(3))) u8*)shared));
}

// Lane l's bytes land at `destination` + l * max(kBytes, 4). The compiler does not see these loads, because it would
// drain them before every LDS read: await_copies() counts them instead. The s_nop is owed after the write of M0.
DEVICE void copy_to_lds(const u8* source, u32 destination) {
  asm volatile("s_nop 0\n\tglobal_load_lds_dwordx4 %0, off" ::"v"(source), "{m0}"(destination) : "memory");
}

// The same from a wave's base and a lane's offset. The scalar move stands in for the s_nop, and also for the wait that
// a load owes to a base that a vector instruction wrote.
template <int kBytes>
DEVICE void copy_to_lds(const u8* base, u32 offset, u32 destination) {
  const u8* moved;
#define COPY(type)                                                   \
  asm volatile("s_mov_b64 %0, %1\n\tglobal_load_lds_" type " %2, %0" \
               : "=&s"(moved)                                        \
               : "s"(base), "v"(offset), "{m0}"(destination)         \
               : "memory")
  if constexpr (kBytes == 16) COPY("dwordx4");
  if constexpr (kBytes == 4) COPY("dword");
  if constexpr (kBytes == 2) COPY("ushort");
  if constexpr (kBytes == 1) COPY("ubyte");
#undef COPY
}

// Waits until all but this wave's last kPending copies have landed. Other waves may read them after a barrier.
template <int kPending>
DEVICE void await_copies() {
  static_assert(kPending < 64);
  asm volatile("s_waitcnt vmcnt(%0)" ::"n"(kPending) : "memory");
}

// Where ordinary loads follow the copies, only the compiler can count. Loads arrive in order, so its wait for this one,
// of any word that exists, covers the copies before it.
DEVICE u32 mark_copies(const u8* word) {
  const u32 marker = load_global<u32>(word);
  asm volatile("" ::: "memory");
  pin_schedule();
  return marker;
}
DEVICE void await_marked_copies(u32 marker) { asm volatile("" ::"v"(marker) : "memory"); }

// LLVM 21 passes a uniform MFMA scale in a scalar register, from which the chip reads other bits.
DEVICE u32 in_vector_register(u32 value) {
  asm("" : "+v"(value));
  return value;
}

DEVICE Vector<int, 8> scaled_operand(Piece first, Piece second = {}) {
  return bits_as<Vector<int, 8>>(__builtin_shufflevector(first, second, 0, 1, 2, 3, 4, 5, 6, 7));
}

// 16x16x128 on FP4. Lane l gives row l % 16 and the 32 values from 32 * (l / 16), with their scale in the named byte.
// It gets the sums of row l % 16 of `b` with the four rows of `a` from 4 * (l / 16).
template <int kByteA, int kByteB>
DEVICE Floats mfma_fp4(Piece a, u32 a_scale, Piece b, u32 b_scale, Floats sums) {
  constexpr int kE2m1 = 4;
  return __builtin_amdgcn_mfma_scale_f32_16x16x128_f8f6f4(scaled_operand(a), scaled_operand(b), sums, kE2m1, kE2m1,
                                                          kByteA, a_scale, kByteB, b_scale);
}

// The same where `b` is E4M3. Its lane gives the 16 values from 16 * (l / 16) and the 16 that lie 64 further on, but
// still the scale of block l / 16.
template <int kByteA>
DEVICE Floats mfma_fp4_by_fp8(Piece a, u32 a_scale, Piece b_first, Piece b_second, u32 b_scale, Floats sums) {
  constexpr int kE2m1 = 4, kE4m3 = 0;
  return __builtin_amdgcn_mfma_scale_f32_16x16x128_f8f6f4(scaled_operand(a), scaled_operand(b_first, b_second), sums,
                                                          kE2m1, kE4m3, kByteA, a_scale, 0, b_scale);
}

// 16x16x32 on bf16 or fp16, with 8 values per lane.
template <DType kType>
DEVICE Floats mfma_wide(Piece a, Piece b, Floats sums) {
  using Brains = Vector<__bf16, 8>;
  using Halves = Vector<_Float16, 8>;
  if constexpr (kType == DType::bf16) {
    return __builtin_amdgcn_mfma_f32_16x16x32_bf16(bits_as<Brains>(a), bits_as<Brains>(b), sums, 0, 0, 0);
  } else {
    return __builtin_amdgcn_mfma_f32_16x16x32_f16(bits_as<Halves>(a), bits_as<Halves>(b), sums, 0, 0, 0);
  }
}

// Replaces one byte of `codes` by the FP4 codes of a 16-bit pair divided by `scale`, of which only the exponent counts.
template <DType kType, int kByte>
DEVICE u32 narrow_pair(u32 codes, u32 pair, float scale) {
  if constexpr (kType == DType::bf16) {
    return __builtin_amdgcn_cvt_scalef32_pk_fp4_bf16(codes, bits_as<Vector<__bf16, 2>>(pair), scale, kByte);
  } else {
    return __builtin_amdgcn_cvt_scalef32_pk_fp4_f16(codes, bits_as<Vector<_Float16, 2>>(pair), scale, kByte);
  }
}

// The two values in one byte of `codes`, times the power of two `scale`. LLVM 21 exchanges the selectors of bytes 1
// and 2, so those two are rotated to the ends.
template <DType kType, int kByte>
DEVICE auto widen_pair(u32 codes, float scale) {
  constexpr int kEnd = kByte % 2 * 3;
  if constexpr (kByte != kEnd) codes = __builtin_rotateleft32(codes, 16);
  if constexpr (kType == DType::bf16) {
    return __builtin_amdgcn_cvt_scalef32_pk_bf16_fp4(codes, scale, kEnd);
  } else if constexpr (kType == DType::fp16) {
    return __builtin_amdgcn_cvt_scalef32_pk_f16_fp4(codes, scale, kEnd);
  } else {
    return __builtin_amdgcn_cvt_scalef32_pk_f32_fp4(codes, scale, kEnd);
  }
}

// The E4M3 values in the two low bytes.
DEVICE Vector<float, 2> e4m3_pair(u32 bytes) { return __builtin_amdgcn_cvt_pk_f32_fp8(bytes, false); }

// Trades the odd groups of 16 lanes of `first` for the even groups of `second`.
DEVICE void swap_lane_groups(u32& first, u32& second) {
  const auto swapped = __builtin_amdgcn_permlane16_swap(first, second, false, false);
  first = swapped[0];
  second = swapped[1];
}
