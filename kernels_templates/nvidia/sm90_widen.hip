// Widens weights in the layout sm90-v1, which was made for it. A word holds, of one row and one block of 32, just the
// values that its lane multiplies when A keeps its own order: 2t and 2t + 1 of every 8. Its bits lie where nine
// instructions bring them into place; docs/formats.md has the picture.
#pragma once
#include "nvidia/widen.hip"

// What a lane multiplies in one step, for one group of 16 rows.
struct LaneWeights {
  Words<4> codes[2];  // two blocks each: the first's two rows, then the second's
  // Bytes in that order too. MXFP4: of all four blocks. NVFP4: of the two halves of block t, which it shares out.
  u32 scales[kWeightFormat == Format::mxfp4 ? 2 : 1];
};

// Pair j holds the values 8j + 2t and 8j + 2t + 1.
DEVICE Words<4> place_moved_codes(u32 word) {
  constexpr u32 kSpareBit = 0x01000100;  // of the last pair, for which no shift of the word has room
  const u32 turned = __funnelshift_l(word, word, 10);
  Words<4> pairs = {{word & kBf16Field, word << 4 & kBf16Field, turned & kBf16Field,
                     select_bits(kSpareBit, turned << 4, word << 6 & kBf16Field)}};
  if constexpr (kOperandType == DType::fp16) {
    // The sum of the pair and the pair shifted by three has the signs of the one and the magnitudes of the other.
    UNROLL for (int j = 0; j < 4; ++j) pairs[j] = pairs[j] * 9 & kFp16Field;
  }
  return pairs;
}

// Whether any lane of the warp may need the second multiply. Letting a scale byte of 0 count too makes the test cheap.
template <int kGroups>
DEVICE bool has_excess(const LaneWeights (&weights)[kGroups]) {
  if constexpr (kWeightFormat != Format::mxfp4) {
    return false;
  } else {
    static_assert(kLargestSingleFactor == 0x80);
    u32 all = 0;
    UNROLL for (int i = 0; i < 2 * kGroups; ++i) all |= weights[i / 2].scales[i % 2] - 0x01010101;
    return __any_sync(kAllLanes, all & 0x80808080);
  }
}

// The first (0) or second (1) two bytes of a word, one in each half.
DEVICE u32 spread_bytes(u32 word, int which) { return __byte_perm(word, 0, which == 0 ? 0x4140 : 0x4342); }

DEVICE void scale_block(WideWord& wide, u32 first_factors, u32 second_factors) {
  scale_operand(wide.operand[0], first_factors);
  scale_operand(wide.operand[1], second_factors);
}

template <bool kExcess>
DEVICE void apply_scales(const LaneWeights& weights, int block, WideWord& wide) {
  if constexpr (kWeightFormat == Format::mxfp4) {
    const u32 bytes = spread_bytes(weights.scales[block / 2], block % 2);
    const u32 factors = e8m0_factors(kExcess ? __vminu2(bytes, kLargestSingleFactor * 0x00010001) : bytes);
    scale_block(wide, factors, factors);
    if constexpr (kExcess) {
      const u32 excess = __byte_perm(excess_factor(bytes & 0xFF), excess_factor(bytes >> 16), 0x5410);
      scale_block(wide, excess, excess);
    }
  } else {
    const auto from_owner = [&](int half) {
      return __shfl_sync(kAllLanes, e4m3_factors(weights.scales[0] >> 16 * half), block, 4);
    };
    scale_block(wide, from_owner(0), from_owner(1));
  }
}

// Widens kBlocks blocks from `first_block` of each of kGroups row groups. Operand h holds a block's values from 16h.
template <bool kExcess, int kGroups, int kBlocks>
DEVICE void widen(const LaneWeights* weights, int first_block, WideWord (&wide)[kGroups][kBlocks]) {
  UNROLL for (int group = 0; group < kGroups; ++group) {
    UNROLL for (int i = 0; i < kBlocks; ++i) {
      const int block = first_block + i;
      UNROLL for (int row = 0; row < 2; ++row) {
        const Words<4> placed = place_moved_codes(weights[group].codes[block / 2][block % 2 * 2 + row]);
        UNROLL for (int j = 0; j < 4; ++j) wide[group][i].pair(row, j) = placed[j];
      }
      apply_scales<kExcess>(weights[group], block, wide[group][i]);
    }
  }
}
