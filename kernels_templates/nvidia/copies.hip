// Copies of operands into shared memory, up to the end of K.
#pragma once
#include "common/problem.hip"
#include "nvidia/ptx.hip"

// Values beyond K become zeros, and so do their scales, which could be NaN in the padding.
DEVICE bool within_k(int k) { return kK % kStepK == 0 || k < kK; }

template <int kBytes>
DEVICE void copy_or_zero(u8* destination, const u8* source, int k) {
  if (within_k(k)) {
    copy_async<kBytes>(destination, source);
  } else {
    at<Words<kBytes / 4>>(destination) = {};
  }
}

// The 32 codes from k. Rows of an odd number of NVFP4 blocks are aligned to 8 bytes only.
DEVICE void copy_codes_or_zero(u8* destination, const u8* source, int k) {
  constexpr int kBytes = kK % 32 == 0 ? 16 : 8;
  UNROLL for (int byte = 0; byte < 16; byte += kBytes)
      copy_or_zero<kBytes>(destination + byte, source + byte, k + 2 * byte);
}

// The narrowest copy is an aligned word. This takes the one whose first `bytes` end with the wanted scales, and reads
// no further where a row can end in mid-word. kRows is 0 if it is not known. compute-sanitizer counts the whole word of
// such a copy, so where the matrix can end there too, ordinary loads take its place.
template <Layout kLayout, int kColumns, int kRows = 0>
DEVICE void copy_scale_word_or_zero(u8* destination, const u8* word, u32 bytes, int k) {
  if (kLayout != Layout::plain || kColumns % 4 == 0 || !within_k(k)) {
    copy_or_zero<4>(destination, word, k);
  } else if constexpr (kRows != 0 && kRows % 4 * kColumns % 4 == 0) {
    copy_part_of_word_async(destination, word, bytes);
  } else {
    u32 bits = 0;
    UNROLL for (u32 i = 0; i < 4; ++i) bits |= (i < bytes ? word[i] : 0) << 8 * i;
    at<u32>(destination) = bits;
  }
}

DEVICE u64 bits_of(const u8* address) { return reinterpret_cast<u64>(address); }
DEVICE u32 misalignment(const u8* address, u32 alignment) { return bits_of(address) % alignment; }
DEVICE const u8* align_down(const u8* address, u64 alignment) {
  return reinterpret_cast<const u8*>(bits_of(address) & ~(alignment - 1));
}
