// What the threads of a workgroup share, for the steps that both vendors run.
#pragma once
#include "common/prelude.hip"

#ifdef __AMDGCN__
#define WORKGROUP_MEMORY __attribute__((shared, aligned(16)))

// Orders LDS accesses among waves. Global loads and stores stay in flight.
DEVICE void sync_workgroup() {
  constexpr int kLdsCounterZero = 0xC07F;
  asm volatile("" ::: "memory");
  __builtin_amdgcn_s_waitcnt(kLdsCounterZero);
  __builtin_amdgcn_s_barrier();
  asm volatile("" ::: "memory");
}

DEVICE void add_in_workgroup(u32& word, u32 term) {
  __hip_atomic_fetch_add(&word, term, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_WORKGROUP);
}
#else
#define WORKGROUP_MEMORY __shared__
DEVICE void sync_workgroup() { __syncthreads(); }
DEVICE void add_in_workgroup(u32& word, u32 term) { atomicAdd(&word, term); }
#endif
