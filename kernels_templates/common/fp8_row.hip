// A row of A on its way to E4M3. The generator also defines kTakenType, and kGivenIsQuantised where the given values
// already are those of codes.
#pragma once
#include "common/given_block.hip"

// Where one row's results go.
struct RowPlaces {
  u8* values;
  u8* scales;
  bool exists;

  METHOD RowPlaces(const RowsArguments& args, u32 row, bool row_exists) : exists(row_exists) {
    const i64 line = i64{group_y()} * args.rows + row;
    values = args.taken + line * kTakenRowBytes;
    scales = args.taken_scales + line * kTakenScaleBytes;
  }
};

class Fp8Row {
 public:
  // Whether its scale depends on all of its blocks.
  static constexpr bool kSurveys = kRule == Rule::token && !kGivenIsQuantised;

  METHOD Fp8Row(const RowsArguments& args, u32 row, u32 given_row, bool exists) : places_(args, row, exists) {
    if constexpr (kRule == Rule::static_scale && !kGivenIsQuantised) {
      reciprocal_ = 1.0f / (args.global_scale_device ? *args.global_scale_device : args.global_scale);
    }
    if constexpr (kRule == Rule::token && kGivenIsQuantised) {
      scale_ = reinterpret_cast<const float*>(args.given_scales + group_y() * args.scale_batch_stride)[given_row];
    }
  }

  METHOD void survey(u32 block_largest) { largest_ = greater(largest_, block_largest); }

  template <typename GreatestInRow>
  METHOD void settle(GreatestInRow greatest_in_row) {
    scale_ = token_scale(greatest_in_row(largest_));
    reciprocal_ = 1.0f / scale_;
  }

  METHOD void store_scale() const {
    if (kRule == Rule::token && places_.exists) *reinterpret_cast<float*>(places_.scales) = scale_;
  }

  // In the order of K.
  METHOD void store(u32 block, const GivenBlock<>& given) const {
    if (!places_.exists || block >= kTakenBlocks) return;
    float values[kBlockValues];
    UNROLL for (int i = 0; i < kBlockValues; ++i) values[i] = given.value(i);
    if constexpr (kTakenType == DType::fp8) {
      const Fp8Block<kBlockValues> codes = quantised(values, given);
      reinterpret_cast<Words<8>*>(places_.values)[block] = codes.codes;
      if constexpr (is_mxfp8(kRule)) places_.scales[block] = codes.scale;
      return;
    }
    if constexpr (!kGivenIsQuantised) {
      const Fp8Block<kBlockValues> codes = quantised(values, given);
      UNROLL for (int i = 0; i < kBlockValues; ++i) values[i] = codes.value(i);
    }
    reinterpret_cast<Words<16>*>(places_.values)[block] = rounded<DType::bf16>(values);
  }

 protected:
  METHOD Fp8Block<kBlockValues> quantised(const float (&values)[kBlockValues], const GivenBlock<>& given) const {
    constexpr Rule kOwnRule = kGivenIsQuantised ? Rule::static_scale : kRule;
    return quantise_fp8_block<kOwnRule>(values, given.largest(), reciprocal_);
  }

  RowPlaces places_;

 private:
  u32 largest_ = 0;
  float scale_ = 1.0f;
  float reciprocal_ = 1.0f;
};
