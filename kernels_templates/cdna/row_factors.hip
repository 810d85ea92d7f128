// The scales of a wave's tokens, where each has one for its whole row. Make it early: they are loads.
#pragma once
#include "cdna/product.hip"

class RowFactors {
 public:
  METHOD RowFactors(const Tile& tile, const Wave& wave) {
    if constexpr (kHasRowFactors) {
      UNROLL for (int m = 0; m < kFragmentsM; ++m) {
        of_[m] = row_factor(tile, Activations::first_row(wave) + m * kFragmentRows + lane_row());
      }
    }
  }

  METHOD void apply(Sums& sums) const {
    if constexpr (kHasRowFactors) {
      UNROLL for (int slot = 0; slot < kSlots; ++slot) sums.of[slot / kFragmentsN][slot % kFragmentsN] *=
          of_[slot / kFragmentsN];
    }
  }

 private:
  float of_[kFragmentsM];
};
