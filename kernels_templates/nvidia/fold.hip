// Rows of A for the family `wgmma8`, in the order that fp8_widen.hip gives.
#pragma once
#include "common/fp8_row.hip"
#include "nvidia/fp8_widen.hip"
#include "nvidia/round_mx.hip"

// Whether no lane of the warp has a block, which is common since a row's threads are a power of two.
DEVICE bool is_warp_beyond_row(u32 block) {
  return kTakenBlocks % kRowThreads != 0 && __all_sync(kAllLanes, block >= kTakenBlocks);
}

// The whole warp calls this. The four lanes of a step store 64 neighbouring bytes at a time.
DEVICE void store_in_step_order(const RowPlaces& places, u32 block, Words<8> words) {
  if constexpr (!kWidensAhead) {
    // Each lane ends up with two words of all four blocks.
    UNROLL for (int lanes = 1; lanes < 4; lanes *= 2) {
      const bool upper = lane_id() & lanes;
      UNROLL for (int i = 0; i < 8; ++i) {
        if (i & lanes) continue;
        const u32 received = from_other_lane(upper ? words[i] : words[i + lanes], lanes);
        words[i] = upper ? received : words[i];
        words[i + lanes] = upper ? words[i + lanes] : received;
      }
    }
  }
  if (!places.exists || block >= kTakenBlocks) return;
  Words<4>* const first = reinterpret_cast<Words<4>*>(places.values + block / 4 * kStepK) + block % 4;
  UNROLL for (int i = 0; i < 8; i += 4) first[i] = {{words[i], words[i + 1], words[i + 2], words[i + 3]}};
}

struct OrderedFp8Row : Fp8Row {
  using Fp8Row::Fp8Row;

  METHOD void store(u32 block, const GivenBlock<>& given) const {
    if (is_warp_beyond_row(block)) return;
    float values[kBlockValues];
    UNROLL for (int i = 0; i < kBlockValues; ++i) values[i] = given.value(value_in_block(i / 4, i % 4));
    store_in_step_order(places_, block, quantised(values, given).codes);
  }
};

// MXFP4 values as E5M2, with their scales folded against the row's largest, which becomes its factor. Where they span
// more than E5M2 holds, the factor is -1 and the scales follow the values.
class FoldedMxfp4Row {
  // Values that are already MXFP4's stay as they are under this rule.
  static constexpr Rule kOwnRule = kGivenIsQuantised ? Rule::even : kFp4Rule;
  static constexpr int kE5m2Bias = 15;

 public:
  static constexpr bool kSurveys = true;

  METHOD FoldedMxfp4Row(const RowsArguments& args, u32 row, u32, bool exists) : places_(args, row, exists) {}

  METHOD void survey(u32 block_largest) {
    const u32 scale = mx_scale_byte<kOwnRule>(block_largest);
    top_ = greater(top_, scale);
    if (block_largest != 0) below_255_ = greater(below_255_, 255 - scale);
  }

  template <typename GreatestInRow>
  METHOD void settle(GreatestInRow greatest_in_row) {
    top_ = greatest_in_row(top_);
    below_255_ = greatest_in_row(below_255_);
  }

  METHOD void store_scale() const {
    if (places_.exists) *reinterpret_cast<float*>(places_.scales) = is_folded() ? e8m0_value(top_) : -1.0f;
  }

  METHOD void store(u32 block, const GivenBlock<>& given) const {
    if (is_warp_beyond_row(block)) return;
    const u32 scale = mx_scale_byte<kOwnRule>(given.largest());
    const int depth = is_folded() ? lesser(top_ - scale, kDeepestFold) : 0;
    const u32 reciprocal = in_both_halves(bf16_power_of_two(greater(127 - static_cast<int>(scale), -127)));
    const u32 factor = in_both_halves(bf16_power_of_two(kFoldShift - depth + kE5m2Bias - 127));
    Words<16> pairs;
    UNROLL for (int i = 0; i < 16; ++i) {
      const u32 pair = bf16_pair_rounding_to_odd(given.value(2 * i), given.value(2 * i + 1));
      pairs[i] = multiply_pair<DType::bf16>(rounded_to_e2m1(multiply_pair<DType::bf16>(pair, reciprocal)), factor);
    }
    Words<8> words;
    UNROLL for (int i = 0; i < 8; ++i) words[i] = e5m2_codes(pairs, i);
    store_in_step_order(places_, block, words);
    if (!is_folded() && places_.exists && block < kTakenBlocks)
      places_.values[kTakenBlocks * kBlockValues + block] = scale;
  }

 private:
  // A NaN factor says all about its row.
  METHOD bool is_folded() const { return top_ + below_255_ <= 255 + kDeepestFold || top_ == 255; }

  DEVICE u32 rounded_to_e2m1(u32 pair) {
    return rounded_to_codes<kOwnRule>(pair, in_both_halves(bf16_power_of_two(0) + kBf16OneAndAHalf));
  }

  // The pairs' exponents already have E5M2's bias, so a code is a value's sign and the seven bits from its fifth.
  DEVICE u32 e5m2_codes(const Words<16>& pairs, int word) {
    const int first = value_in_block(word, 0) / 2;
    int second = first;
    u32 selector = 0;
    UNROLL for (int byte = 0; byte < 4; ++byte) {
      const int value = value_in_block(word, byte);
      if (value / 2 != first) second = value / 2;
      selector |= (value % 2 * 2 + (value / 2 == first ? 1 : 5)) << 4 * byte;
    }
    return select_bits(0x80808080, pick_bytes(pairs[first], pairs[second], selector),
                       pick_bytes(pairs[first] << 3, pairs[second] << 3, selector));
  }

  RowPlaces places_;
  u32 top_ = 0;
  u32 below_255_ = 0;  // how far the least scale of any values lies
};
