// 32 values of a row of A, as a caller or an earlier product has left them.
// The generator defines kK, kRule, kGivenType and kGivenScaleLayout.
#pragma once
#include "common/layouts.hip"
#include "common/quantise_fp8.hip"
#include "common/rows_arguments.hip"

constexpr int kBlockValues = 32;
constexpr int kRowBlocks = kK / kBlockValues;

// Templates, so that the other types need not compile.
template <DType kType = kGivenType>
class GivenBlock {
  static constexpr int kWords = kType == DType::fp4 ? 4 : kType == DType::fp8 ? 8 : kType == DType::fp32 ? 32 : 16;
  static constexpr bool kScaled = kType == DType::fp4 || (kType == DType::fp8 && is_mxfp8(kRule));

 public:
  // One that does not exist holds zeros.
  METHOD GivenBlock(const RowsArguments& args, u32 row, u32 block, bool exists) {
    if (!exists) return;
    words_ = reinterpret_cast<const Words<kWords>*>(args.given + group_y() * args.batch_stride +
                                                    row * args.row_stride)[block];
    if constexpr (kScaled) {
      scale_ =
          args.given_scales[group_y() * args.scale_batch_stride + scale_row_offset<kGivenScaleLayout>(row, kRowBlocks) +
                            scale_column_offset<kGivenScaleLayout>(block)];
    }
  }

  // The products are rounded to the values' type.
  METHOD void weigh(float weight) {
    if constexpr (is_16_bit(kType)) {
      UNROLL for (int i = 0; i < kWords; ++i) words_[i] =
          round_pair<kType>(weight * value(2 * i), weight * value(2 * i + 1));
    }
  }

  METHOD float value(int index) const {
    if constexpr (kType == DType::fp4) {
      return e2m1_value(words_[index / 8] >> index % 8 * 4) * e8m0_value(scale_);
    } else if constexpr (kType == DType::fp8) {
      return e4m3_value_at(words_[index / 4], index % 4) * e8m0_value(scale_);
    } else if constexpr (kType == DType::fp32) {
      return as_float(words_[index]);
    } else {
      return pair_value<kType>(words_[index / 2], index % 2);
    }
  }

  // As fp32 bits. Integer order puts NaN above infinity.
  METHOD u32 largest() const {
    u32 most = 0;
    if constexpr (is_16_bit(kType)) {
      UNROLL for (int i = 0; i < kWords; ++i) most = greater_halves(most, words_[i] & 0x7FFF7FFF);
      return as_bits(pair_value<kType>(greater(most & 0xFFFF, most >> 16), 0));
    }
    UNROLL for (int i = 0; i < kBlockValues; ++i) most = greater(most, as_bits(value(i)) & 0x7FFFFFFF);
    return most;
  }

 private:
  Words<kWords> words_ = {};
  u32 scale_ = 127;
};
