// MXFP4 weights to E5M2, which holds every E2M1 value under 27 scales. Lane 4g + t takes block t of a step, so one
// table for each of its two rows, with the block's scale folded in, serves 32 values. A byte permute looks up four at a
// time.
#pragma once
#include "common/problem.hip"
#include "nvidia/ptx.hip"

// Operands are this much too large, which leaves the most room below.
constexpr int kFoldShift = 13;
constexpr float kUnfold = 1.0f / (1 << kFoldShift);
constexpr int kDeepestFold = 26;

// The magnitudes of the eight codes, `depth` binades down.
struct CodeTable {
  u32 low;
  u32 high;

  METHOD explicit CodeTable(u32 depth) : low(0x72706C00 - depth * 0x04040400), high(0x7A787674 - depth * 0x04040404) {}

  // Eight magnitudes in the nibbles of `codes`, and their signs in the top bits of two words' bytes.
  METHOD void look_up(u32 codes, u32 first_signs, u32 second_signs, u32* words) const {
    constexpr u32 kSigns = 0x80808080;
    codes &= 0x77777777;
    words[0] = select_bits(kSigns, first_signs, pick_bytes(low, high, codes));
    words[1] = select_bits(kSigns, second_signs, pick_bytes(low, high, codes >> 16));
  }
};

constexpr bool kHasMovedBits = kWeightLayout == Layout::sm90_v1;
constexpr u32 kMagnitudeBits = kHasMovedBits ? 0x75DF75DF : 0x77777777;

// Which value of its block byte `byte` of a lane's word `word` stands for. A is stored in the same order.
CONSTEXPR int value_in_block(int word, int byte) {
  if (!kHasMovedBits) return 4 * word + byte;
  const int first = word / 4 * 4 + word % 2 * 2;
  return word % 4 < 2 ? first + 8 - byte % 2 * 8 + byte / 2 : first + 25 - byte % 2 * 8 - byte / 2;
}

// Two words of codes make four of operands. docs/formats.md has the bits of sm90-v1.
DEVICE Words<4> widen_to_fp8(u32 first, u32 second, const CodeTable& table) {
  Words<4> words;
  if constexpr (kHasMovedBits) {
    const u32 odd = pick_bytes(first, second, 0x7531);
    const u32 even = pick_bytes(first, second, 0x4602);
    table.look_up(pick_bytes(first << 6, second << 6, 0x7531), pick_bytes(odd << 4, odd, 0x5140),
                  pick_bytes(odd << 4, odd, 0x7362), words.word);
    table.look_up(select_bits(0x03030303, even, odd), pick_bytes(odd << 6, even << 2, 0x5041),
                  pick_bytes(odd << 6, even << 2, 0x7263), words.word + 2);
  } else {
    table.look_up(first, pick_bytes(first << 4, first, 0x5140), pick_bytes(first << 4, first, 0x7362), words.word);
    table.look_up(second, pick_bytes(second << 4, second, 0x5140), pick_bytes(second << 4, second, 0x7362),
                  words.word + 2);
  }
  return words;
}

// What a lane multiplies in one step.
struct Fp8Weights {
  Words<4> operand[4];  // of each 32 values: the two rows in turn

  METHOD u32& word(int row, int index) { return operand[index / 2][index % 2 * 2 + row]; }
  METHOD u32 word(int row, int index) const { return operand[index / 2][index % 2 * 2 + row]; }
};

// One row's byte in each half.
DEVICE u32 both_scales(const LaneWeights& codes) { return codes.scales[0] | codes.scales[1] << 16; }

// How some steps' scales are folded into their weights.
struct Fold {
  u32 top_scales;  // each row's largest
  bool holds;      // the same in a warp
};

// The whole warp calls this.
template <int kCount>
DEVICE Fold fold_scales(const LaneWeights (&codes)[kCount][1], bool may_fold) {
  constexpr u32 kBoth = 0x00010001;
  u32 top = both_scales(codes[0][0]);
  UNROLL for (int step = 1; step < kCount; ++step) top = greater_halves(top, both_scales(codes[step][0]));
  UNROLL for (int lanes = 1; lanes < 4; lanes *= 2) top = greater_halves(top, from_other_lane(top, lanes));

  // Each sets bit 8 of a row's half.
  const u32 is_nan = top + kBoth;
  const auto too_deep = [&](int step) { return top - both_scales(codes[step][0]) + (255 - kDeepestFold) * kBoth; };
  u32 faults = is_nan;
  UNROLL for (int step = 0; step < kCount; ++step) faults |= too_deep(step);
  if (__builtin_expect(may_fold && !__any_sync(kAllLanes, faults & 0x100 * kBoth), 1)) return {top, true};

  // A block of zeros may have any scale.
  faults = is_nan;
  UNROLL for (int i = 0; i < 2 * kCount; ++i) {
    const Words<4>& words = codes[i / 2][0].codes[i % 2];
    if ((words[0] | words[1] | words[2] | words[3]) & kMagnitudeBits) faults |= too_deep(i / 2) & 0x100 << i % 2 * 16;
  }
  return {top, may_fold && !__any_sync(kAllLanes, faults & 0x100 * kBoth)};
}

// Each row's block lies so many binades down, by the halves of `depths`.
DEVICE Fp8Weights widen_step(const LaneWeights& codes, u32 depths) {
  Fp8Weights weights;
  UNROLL for (int row = 0; row < 2; ++row) {
    const CodeTable table(row == 0 ? depths & 0xFFFF : depths >> 16);
    UNROLL for (int half = 0; half < 2; ++half) {
      const Words<4> words = widen_to_fp8(codes.codes[row][2 * half], codes.codes[row][2 * half + 1], table);
      UNROLL for (int i = 0; i < 4; ++i) weights.word(row, 4 * half + i) = words[i];
    }
  }
  return weights;
}
