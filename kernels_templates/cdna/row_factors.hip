// The scales of a wave's tokens, where each has one for its whole row. Make it early: they are loads.
// Until they are applied, a lane keeps one of every 64, since large tiles have no registers to spare.
#pragma once
#include "cdna/product.hip"

class RowFactors {
 public:
  METHOD RowFactors(const Tile& tile, const Wave& wave) {
    if constexpr (kHasRowFactors) {
      UNROLL for (int i = 0; i < kKept; ++i) {
        kept_[i] = row_factor(tile, Activations::first_row(wave) + (i * kWaveSize + lane_id()) % kRows);
      }
    }
  }

  METHOD void apply(Sums& sums) const {
    if constexpr (kHasRowFactors) {
      UNROLL for (int m = 0; m < kFragmentsM; ++m) {
        const float factor = kFragmentsM == 1
                                 ? kept_[0]
                                 : of_row(m * kFragmentRows / kWaveSize, m * kFragmentRows % kWaveSize + lane_row());
        UNROLL for (Floats& fragment : sums.of[m]) fragment *= factor;
      }
    }
  }

 private:
  static constexpr int kRows = kFragmentsM * kFragmentRows;
  static constexpr int kKept = ceil_div(kRows, kWaveSize);

  METHOD float of_row(int kept, int lane) const {
    return as_float(__builtin_amdgcn_ds_bpermute(4 * lane, as_bits(kept_[kept])));
  }

  float kept_[kKept];
};
