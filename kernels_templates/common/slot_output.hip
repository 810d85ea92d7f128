// For a layer's second product whose workgroup has a team of waves for each of a token's slots, and so adds the
// token's outputs itself. A thread takes one column.
#pragma once
#include "common/epilogue.hip"

DEVICE u16 output_bits(float value) { return OutputSink::pack({{value}})[0]; }

// Make it early, since its terms are loads. Sums are multiplied by `sum_scale`, as in Transform.
class SlotOutput {
 public:
  METHOD SlotOutput(const KernelArguments& args, const Tile& tile, u32 slot, int column, float sum_scale = 1.0f)
      : sum_scale_(sum_scale) {
    const ExpertArguments& experts = experts_of(args);
    const Epilogue epilogue(args, tile, sum_scale);
    place_ = tile.has_row(0) && column < kTileN && tile.has_column(column) ? epilogue.sink.address(0, column) : nullptr;
    alpha_ = epilogue.transform.alpha_at(column);
    bias_ = epilogue.transform.has_bias() ? epilogue.transform.bias_at(column) : -0.0f;
    weight_ = experts.weighs_input ? 1.0f
                                   : value_of_bits(bits_at(experts.slot_weights, experts.slot_weight_dtype, slot),
                                                   experts.slot_weight_dtype);
  }

  // Takes a row of kTileN sums for each wave along K.
  // C is written too, as by every variant, so that the tuner can check the product apart from the sum.
  METHOD float store_and_weigh(const float* column_sums) const {
    if (place_ == nullptr) return 0.0f;
    float total = column_sums[0];
    UNROLL for (int part = 1; part < kWavesK; ++part) total += column_sums[part * kTileN];
    const u16 bits = output_bits(multiply_add(total * sum_scale_, alpha_, bias_));
    *reinterpret_cast<u16*>(place_) = bits;
    return weight_ * pair_value<kOutType>(bits, 0);
  }

 private:
  float sum_scale_;
  u8* place_;
  float alpha_;
  float bias_;
  float weight_;
};

// weighed(slot) is what store_and_weigh() gave that slot's team for this column.
template <typename Weighed>
DEVICE void add_slots(const KernelArguments& args, const Tile& tile, u32 token, int column, Weighed weighed) {
  float total = 0.0f;
  UNROLL for (int slot = 0; slot < kTopK; ++slot) total += weighed(slot);
  const ExpertArguments& experts = experts_of(args);
  reinterpret_cast<u16*>(experts.y + token * experts.y_row_stride)[tile.n + column] = output_bits(total);
}
