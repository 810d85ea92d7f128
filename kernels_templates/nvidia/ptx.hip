// The PTX instructions that C++ cannot spell. Those marked sm_90 compile only where a variant uses them.
#pragma once
#include "common/prelude.hip"

constexpr u32 kAllLanes = 0xFFFFFFFF;

DEVICE u32 lane_id() { return static_cast<u32>(thread_id()) % 32; }
// The broadcast tells the compiler that branches on the result are uniform.
DEVICE u32 warp_id() { return __shfl_sync(kAllLanes, static_cast<u32>(thread_id()) / 32, 0); }

// The same value, which the compiler must now keep in a register. It would otherwise derive it anew in every turn of a
// loop.
DEVICE u32 kept(u32 value) { return __shfl_sync(kAllLanes, value, lane_id()); }

DEVICE u32 shared_address(const void* pointer) { return static_cast<u32>(__cvta_generic_to_shared(pointer)); }

// Likewise for a place in shared memory.
DEVICE u8* kept(u8* place) { return static_cast<u8*>(__cvta_shared_to_generic(kept(shared_address(place)))); }

// In a cluster this address comes from a slow special register; the broadcast keeps that read out of loops.
DEVICE u8* dynamic_shared_memory() {
  extern __shared__ __align__(1024) u8 memory[];
  return static_cast<u8*>(__cvta_shared_to_generic(__shfl_sync(kAllLanes, shared_address(memory), 0)));
}

template <typename T>
DEVICE T& at(u8* address) {
  return *reinterpret_cast<T*>(address);
}

// The bits of `ones` where `mask` is set, else those of `zeros`.
DEVICE u32 select_bits(u32 mask, u32 ones, u32 zeros) {
  u32 result;
  asm("lop3.b32 %0, %1, %2, %3, 0xE4;" : "=r"(result) : "r"(ones), "r"(zeros), "r"(mask));
  return result;
}

// As __byte_perm, which would first mask a selector that is not a constant.
DEVICE u32 pick_bytes(u32 low, u32 high, u32 selector) {
  u32 result;
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(result) : "r"(low), "r"(high), "r"(selector));
  return result;
}

// ---- Pairs of 16-bit floats

// The low (0) or high (1) half of a pair, in both halves.
DEVICE u32 broadcast_half(u32 pair, int half) {
  u32 result;
  if (half == 0) {
    asm("{.reg .b16 l, h; mov.b32 {l, h}, %1; mov.b32 %0, {l, l};}" : "=r"(result) : "r"(pair));
  } else {
    asm("{.reg .b16 l, h; mov.b32 {l, h}, %1; mov.b32 %0, {h, h};}" : "=r"(result) : "r"(pair));
  }
  return result;
}

DEVICE u32 bf16_fma(u32 a, u32 b, u32 c) {
  u32 result;
  asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
  return result;
}

template <DType kType>
DEVICE u32 multiply_pair(u32 a, u32 b) {
  u32 result;
  if constexpr (kType == DType::fp16) {
    asm("mul.rn.f16x2 %0, %1, %2;" : "=r"(result) : "r"(a), "r"(b));
  } else if constexpr (__CUDA_ARCH__ >= 900) {
    asm("mul.rn.bf16x2 %0, %1, %2;" : "=r"(result) : "r"(a), "r"(b));
  } else {
    result = bf16_fma(a, b, 0x80008000);
  }
  return result;
}

// These two give the greater or lesser magnitude, with the product of the signs. NaN wins.
DEVICE u32 bf16_greater_magnitude(u32 a, u32 b) {
  u32 result;
  if constexpr (__CUDA_ARCH__ >= 860) {
    asm("max.NaN.xorsign.abs.bf16x2 %0, %1, %2;" : "=r"(result) : "r"(a), "r"(b));
  } else {
    result = __vmaxu2(a & 0x7FFF7FFF, b & 0x7FFF7FFF) | ((a ^ b) & 0x80008000);
  }
  return result;
}

DEVICE u32 bf16_lesser_magnitude(u32 a, u32 b) {
  u32 result;
  if constexpr (__CUDA_ARCH__ >= 860) {
    asm("min.xorsign.abs.bf16x2 %0, %1, %2;" : "=r"(result) : "r"(a), "r"(b));
  } else {
    result = __vminu2(a & 0x7FFF7FFF, b & 0x7FFF7FFF) | ((a ^ b) & 0x80008000);
  }
  return result;
}

// ---- Stores

// Of `value`'s first 2, 4 or 8 bytes. For an `if`, the compiler would branch around each store.
template <int kBytes>
DEVICE void store_if(bool wanted, u8* address, u32 value, u32 next_word = 0) {
#define STORE_IF(type, operands)                                                                           \
  asm volatile("{.reg .pred wanted; setp.ne.u32 wanted, %0, 0; @wanted st.global." type " [%1], " operands \
               ";}" ::"r"(u32{wanted}),                                                                    \
               "l"(address), "r"(value), "r"(next_word))
  if constexpr (kBytes == 2) STORE_IF("b16", "%2");
  if constexpr (kBytes == 4) STORE_IF("b32", "%2");
  if constexpr (kBytes == 8) STORE_IF("v2.b32", "{%2, %3}");
}

// ---- Asynchronous copies from global to shared memory, waited for in order

template <int kBytes>
DEVICE void copy_async(u8* destination, const u8* source) {
  if constexpr (kBytes == 16) {
    asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16;" ::"r"(shared_address(destination)), "l"(source)
                 : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" ::"r"(shared_address(destination)), "l"(source),
                 "n"(kBytes)
                 : "memory");
  }
}

// 16 bytes, or zeros without any read if they are not `wanted`. For an `if`, the compiler would branch around each
// copy.
DEVICE void copy_async_if(bool exists, u32 destination, const u8* source, bool wanted = true) {
  asm volatile(
      "{.reg .pred exists; setp.ne.u32 exists, %3, 0; @exists cp.async.cg.shared.global.L2::128B [%0], [%1], 16, "
      "%2;}" ::"r"(destination),
      "l"(source), "r"(wanted ? 16 : 0), "r"(u32{exists})
      : "memory");
}

// Reads only the word's first `bytes`.
DEVICE void copy_part_of_word_async(u8* destination, const u8* source, u32 bytes) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(shared_address(destination)), "l"(source),
               "r"(bytes)
               : "memory");
}

DEVICE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

template <int kGroupsInFlight>
DEVICE void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kGroupsInFlight) : "memory");
}

// ---- Barriers

// Among the workgroup's first kThreads threads.
template <int kThreads>
DEVICE void sync_first_threads() {
  asm volatile("bar.sync 1, %0;" ::"n"(kThreads) : "memory");
}

// sm_90. This arrival orders no memory but barriers' initial values; a full release would cost a chip-wide fence.
DEVICE void show_new_barriers() { asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory"); }
DEVICE void cluster_arrive() {
  show_new_barriers();
  asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
}
// This one also orders the thread's earlier accesses to its own shared memory, which peers may then overwrite.
DEVICE void cluster_arrive_releasing_shared_memory() {
#if __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1208
  asm volatile("fence.release.sync_restrict::shared::cta.cluster;" ::: "memory");
  cluster_arrive();
#else
  show_new_barriers();
  asm volatile("barrier.cluster.arrive.release;" ::: "memory");
#endif
}
DEVICE void cluster_wait() { asm volatile("barrier.cluster.wait.acquire;" ::: "memory"); }

// sm_90. The same place in the cluster's workgroup `rank`.
DEVICE u32 in_workgroup(u32 address, u32 rank) {
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
  return address;
}

// sm_90. A barrier in shared memory whose round ends when all arrivals, and all bytes that they announced, are in.
struct Barrier {
  u32 address;

  METHOD void initialise(u32 arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals) : "memory");
  }
  METHOD void arrive() const { asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory"); }
  METHOD void arrive_if(bool wanted) const {
    asm volatile(
        "{.reg .pred wanted; setp.ne.u32 wanted, %1, 0; @wanted mbarrier.arrive.shared::cta.b64 _, [%0];}" ::"r"(
            address),
        "r"(u32{wanted})
        : "memory");
  }
  // For an address that in_workgroup() has given.
  METHOD void arrive_in_cluster_if(bool wanted) const {
    asm volatile(
        "{.reg .pred wanted; setp.ne.u32 wanted, %1, 0; @wanted mbarrier.arrive.shared::cluster.b64 _, [%0];}" ::"r"(
            address),
        "r"(u32{wanted})
        : "memory");
  }
  // One arrival for the whole warp, which all calls this.
  METHOD void arrive_as_warp(bool wanted) const {
    asm volatile(
        "{.reg .pred one; elect.sync _|one, -1; setp.ne.and.u32 one, %1, 0, one;"
        "@one mbarrier.arrive.shared::cta.b64 _, [%0];}" ::"r"(address),
        "r"(u32{wanted})
        : "memory");
  }
  // One of the arrivals that it counts, once this thread's asynchronous copies so far have landed.
  METHOD void arrive_after_copies() const {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(address) : "memory");
  }

  METHOD void arrive_and_expect(u32 bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes) : "memory");
  }
#define WAIT_FOR_ROUND(scope)                                                     \
  asm volatile("{.reg .pred done; again: mbarrier.try_wait.parity.acquire." scope \
               ".shared::cta.b64 done, [%0], %1;"                                 \
               "@!done bra again;}" ::"r"(address),                               \
               "r"(round % 2)                                                     \
               : "memory")
  METHOD void wait(u32 round) const { WAIT_FOR_ROUND("cta"); }
  // For bytes that other workgroups of the cluster have sent.
  METHOD void wait_for_peers(u32 round) const { WAIT_FOR_ROUND("cluster"); }
};

// sm_90. One thread has TMA copy from global memory, and count the bytes at the barrier.
template <int kBytes>
DEVICE void copy_in_bulk(u8* destination, const u8* source, Barrier barrier) {
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(
                   shared_address(destination)),
               "l"(source), "n"(kBytes), "r"(barrier.address)
               : "memory");
}

// Likewise to that place and that barrier in each of the cluster's kRanks workgroups.
template <int kBytes, int kRanks>
DEVICE void multicast_in_bulk(u8* destination, const u8* source, Barrier barrier) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [%0], [%1], %2, [%3], "
      "%4;" ::"r"(shared_address(destination)),
      "l"(source), "n"(kBytes), "r"(barrier.address), "h"(u16{(1 << kRanks) - 1})
      : "memory");
}

// sm_90. Has the cache fetch a multiple of 16 bytes.
DEVICE void prefetch_in_bulk(const u8* source, u32 bytes) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(source), "r"(bytes) : "memory");
}

// sm_90. Stores to the same place in the cluster's workgroup `rank`, and counts the bytes at its barrier.
DEVICE void send_to_peer(void* place, Barrier barrier, int rank, const float (&value)[4]) {
  asm volatile(
      "{.reg .b32 place, barrier;"
      "mapa.shared::cluster.u32 place, %0, %2; mapa.shared::cluster.u32 barrier, %1, %2;"
      "st.async.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [place], {%3, %4, %5, %6}, [barrier];}" ::"r"(
          shared_address(place)),
      "r"(barrier.address), "r"(rank), "f"(value[0]), "f"(value[1]), "f"(value[2]), "f"(value[3])
      : "memory");
}

// ---- Dependent launch (sm_90)

// `addresses` is the OR of what the first loads will use, and never 0. The assembler cannot know that, so it has to
// form them before the wait, where that costs nothing.
DEVICE void wait_for_predecessor(u64 addresses) {
  asm volatile("{.reg .pred always; setp.ne.u64 always, %0, 0; @always griddepcontrol.wait;}" ::"l"(addresses)
               : "memory");
}
DEVICE void let_successor_start() { asm volatile("griddepcontrol.launch_dependents;" ::: "memory"); }
