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

// Where that word lies in a row of an image. The tensor cores pair it with the weights of lane 4g + block. Where those
// come from an image too, any order will do, and this one lets a lane store four words at once.
CONSTEXPR u32 word_in_step(u32 block, u32 word) {
  return kWidensAhead ? word / 4 * 64 + 16 * block + word % 4 * 4 : 16 * word + 4 * block;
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

DEVICE u32 byte_of(u32 word, int index) { return pick_bytes(word, 0, 0x4440 + index); }

// Of a lane's two rows, in the low bytes.
DEVICE u32 both_scales(const LaneWeights& codes) {
  return kHasMovedBits ? codes.scales[0] : pick_bytes(codes.scales[0], codes.scales[1], 0x40);
}

// What a lane multiplies in one step.
struct Fp8Weights {
  Words<4> operand[4];  // of each 32 values: the two rows in turn

  METHOD u32& word(int row, int index) { return operand[index / 2][index % 2 * 2 + row]; }
  METHOD u32 word(int row, int index) const { return operand[index / 2][index % 2 * 2 + row]; }
};

// The bytes of `depths` from `first` say how many binades down each row's block lies.
DEVICE Fp8Weights widen_step(const LaneWeights& codes, u32 depths, int first) {
  Fp8Weights weights;
  UNROLL for (int row = 0; row < 2; ++row) {
    const CodeTable table(byte_of(depths, first + row));
    UNROLL for (int half = 0; half < 2; ++half) {
      const Words<4> words = widen_to_fp8(codes.codes[row][2 * half], codes.codes[row][2 * half + 1], table);
      UNROLL for (int i = 0; i < 4; ++i) weights.word(row, 4 * half + i) = words[i];
    }
  }
  return weights;
}
