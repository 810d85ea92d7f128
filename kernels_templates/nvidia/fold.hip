// Rows of A for the family `wgmma8`, in the order that fp8_widen.hip gives.
#pragma once
#include "common/fp8_row.hip"
#include "nvidia/fp8_widen.hip"

// The whole warp calls this.
DEVICE void store_in_step_order(const RowPlaces& places, u32 block, Words<8> words) {
  if constexpr (kWidensAhead) {
    if (!places.exists || block >= kTakenBlocks) return;
    UNROLL for (int i = 0; i < 8; i += 4) {
      at<Words<4>>(places.values + block / 4 * kStepK +
                   word_in_step(block % 4, i)) = {{words[i], words[i + 1], words[i + 2], words[i + 3]}};
    }
    return;
  }
  // The four lanes of a step trade words, so that each stores 32 neighbouring bytes.
  UNROLL for (int lanes = 1; lanes < 4; lanes *= 2) {
    const bool upper = lane_id() & lanes;
    UNROLL for (int i = 0; i < 8; ++i) {
      if (i & 2 * lanes) continue;
      const u32 received = from_other_lane(upper ? words[i] : words[i + 2 * lanes], lanes);
      words[i] = upper ? received : words[i];
      words[i + 2 * lanes] = upper ? words[i + 2 * lanes] : received;
    }
  }
  if (!places.exists || block >= kTakenBlocks) return;
  reinterpret_cast<Words<8>*>(places.values)[block] = {
      {words[0], words[2], words[4], words[6], words[1], words[3], words[5], words[7]}};
}

DEVICE void values_in_order(const GivenBlock<>& given, float (&values)[kBlockValues]) {
  UNROLL for (int i = 0; i < kBlockValues; ++i) values[i] = given.value(value_in_block(i / 4, i % 4));
}

struct OrderedFp8Row : Fp8Row {
  using Fp8Row::Fp8Row;

  METHOD void store(u32 block, const GivenBlock<>& given) const {
    float values[kBlockValues];
    values_in_order(given, values);
    store_in_step_order(places_, block, quantised(values, given).codes);
  }
};

// MXFP4 values as E5M2, with their scales folded against the row's largest, which becomes its factor. Where they span
// more than E5M2 holds, the factor is -1 and the scales follow it.
class FoldedMxfp4Row {
  // Values that are already MXFP4's stay as they are under this rule.
  static constexpr Rule kOwnRule = kGivenIsQuantised ? Rule::even : kFp4Rule;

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
    const u32 scale = mx_scale_byte<kOwnRule>(given.largest());
    const float reciprocal = as_float(greater(254 - scale, 0) << 23);
    const float factor = as_float((127 + kFoldShift - (is_folded() ? lesser(top_ - scale, kDeepestFold) : 0)) << 23);
    float values[kBlockValues];
    values_in_order(given, values);
    UNROLL for (int i = 0; i < kBlockValues; ++i) values[i] = rounded_to_e2m1(values[i] * reciprocal) * factor;
    Words<8> words;
    UNROLL for (int i = 0; i < 8; ++i) words[i] = e5m2_codes(values + 4 * i);
    store_in_step_order(places_, block, words);
    if (!is_folded() && places_.exists && block < kTakenBlocks) places_.scales[sizeof(float) + block] = scale;
  }

 private:
  // A NaN factor says all about its row.
  METHOD bool is_folded() const { return top_ + below_255_ <= 255 + kDeepestFold || top_ == 255; }

  // Adding a number whose last place is the codes' spacing makes the adder round. Only one rule lets a value reach 7.
  DEVICE float rounded_to_e2m1(float value) {
    if constexpr (kOwnRule == Rule::floor) value = fminf(fmaxf(value, -6.0f), 6.0f);
    const float binade = fmaxf(as_float(as_bits(value) & kInfinityBits), 1.0f);
    return fmaf(binade, -0x1.8p22f, fmaf(binade, 0x1.8p22f, value));
  }

  DEVICE u32 e5m2_codes(const float* values) {
    u32 codes;
    asm("{.reg .b16 l, h; cvt.rn.satfinite.e5m2x2.f32 l, %2, %1; cvt.rn.satfinite.e5m2x2.f32 h, %4, %3; mov.b32 %0, "
        "{l, h};}"
        : "=r"(codes)
        : "f"(values[0]), "f"(values[1]), "f"(values[2]), "f"(values[3]));
    return codes;
  }

  RowPlaces places_;
  u32 top_ = 0;
  u32 below_255_ = 0;  // how far the least scale of any values lies
};
