// One warp's epilogue. Its bias is requested before the main loop, a column for each lane, since afterwards each load
// would wait behind the next tile's weights.
#pragma once
#include "common/epilogue.hip"
#include "nvidia/geometry.hip"
#include "nvidia/widen.hip"

class WarpEpilogue : public Epilogue {
 public:
  METHOD WarpEpilogue(const KernelArguments& args, const Tile& own_tile, int wave_n)
      : Epilogue(args, own_tile, kSumScale), first_column_(wave_n * kWarpRows) {
    if (__builtin_expect(!transform.has_bias(), 1)) return;
    UNROLL for (int i = 0; i < kHeld; ++i) bias_bits_[i] = transform.bias_bits_at(first_column_ + 32 * i + lane_id());
  }

  // The first of this lane's two columns in a row group.
  METHOD int own_column(int group) const { return first_column_ + 16 * group + lane_id() / 4 * 2; }

  // The whole warp calls this.
  METHOD ColumnTerms own_terms(int group, int which) const {
    ColumnTerms terms = {transform.alpha_at(own_column(group) + which), -0.0f};
    if (__builtin_expect(transform.has_bias(), 0)) {
      terms.bias =
          transform.bias_of(__shfl_sync(kAllLanes, bias_bits_[group / 2], group % 2 * 16 + lane_id() / 4 * 2 + which));
    }
    return terms;
  }

 private:
  static constexpr int kHeld = ceil_div(kWarpRows, 32);

  int first_column_;
  u32 bias_bits_[kHeld] = {};
};
