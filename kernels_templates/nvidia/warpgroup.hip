// What every use of wgmma needs (sm_90).
#pragma once
#include "nvidia/ptx.hip"

// How wgmma finds an image. Its low bits are the address, in units of 16 bytes.
DEVICE u64 descriptor_of(const u8* image) {
  constexpr u64 kSwizzle128 = u64{1} << 62;
  constexpr u64 kEightTokensApart = u64{8 * 128 / 16} << 32;
  return kSwizzle128 | kEightTokensApart | (shared_address(image) & 0x3FFFF) / 16;
}

DEVICE void begin_multiplies() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void commit_multiplies() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int kBatchesInFlight>
DEVICE void wait_for_multiplies() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kBatchesInFlight) : "memory");
}

// These keep the compiler from moving its own uses of the registers past this point.
template <int kCount>
DEVICE void pin(float (&sums)[kCount]) {
  UNROLL for (int i = 0; i < kCount; ++i) asm volatile("" : "+f"(sums[i])::"memory");
}
DEVICE void pin(u32& word) { asm volatile("" : "+r"(word)::"memory"); }
