// MXFP4 weights to E5M2, which holds every E2M1 value under 27 scales. Lane 4g + t takes block t of a step, so one table
// for each of its two rows, with the block's scale folded in, serves 32 values. A byte permute looks up four at a time.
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
    table.look_up(second, pick_bytes(second << 4, second, 0x5140), pick_bytes(second << 4, second, 0x7362), words.word + 2);
  }
  return words;
}

// What a lane multiplies in one step. Scales are bytes, with one row's in each half of a word.
struct Fp8Weights {
  Words<4> operand[4];  // of each 32 values: the two rows in turn
  u32 own_scales;
  u32 top_scales;  // the largest of the step, against which the others are folded
  bool is_folded;  // the same in a warp. Otherwise the operands are the bare codes' values.

  METHOD u32& word(int row, int index) { return operand[index / 2][index % 2 * 2 + row]; }
  METHOD u32 word(int row, int index) const { return operand[index / 2][index % 2 * 2 + row]; }
};

// Returns how far below the top each row's block lies. The whole warp calls this.
DEVICE u32 fold_scales(const LaneWeights& codes, bool may_fold, Fp8Weights& weights) {
  constexpr u32 kBoth = 0x00010001;
  const u32 own = codes.scales[0] | codes.scales[1] << 16;
  u32 top = own;
  UNROLL for (int lanes = 1; lanes < 4; lanes *= 2) top = greater_halves(top, from_other_lane(top, lanes));
  weights.own_scales = own;
  weights.top_scales = top;
  weights.is_folded = true;

  // Each sets bit 8 of a row's half.
  const u32 too_deep = top - own + (255 - kDeepestFold) * kBoth;
  const u32 is_nan = own + kBoth;
  if (__builtin_expect(may_fold && !__any_sync(kAllLanes, (too_deep | is_nan) & 0x100 * kBoth), 1)) return top - own;

  // A block of zeros may have any scale.
  u32 faults = is_nan;
  UNROLL for (int row = 0; row < 2; ++row) {
    const Words<4>& words = codes.codes[row];
    if ((words[0] | words[1] | words[2] | words[3]) & kMagnitudeBits) faults |= too_deep & 0x100 << 16 * row;
  }
  weights.is_folded = may_fold && !__any_sync(kAllLanes, faults & 0x100 * kBoth);
  return weights.is_folded ? top - own : 0;
}

// One of the four quarters of a lane's step.
DEVICE void widen_quarter(const LaneWeights& codes, u32 depths, int quarter, Fp8Weights& weights) {
  const int row = quarter / 2;
  const int half = quarter % 2;
  const CodeTable table(row == 0 ? depths & 0xFFFF : depths >> 16);
  const Words<4> words = widen_to_fp8(codes.codes[row][2 * half], codes.codes[row][2 * half + 1], table);
  UNROLL for (int i = 0; i < 4; ++i) weights.word(row, 4 * half + i) = words[i];
}
