// The scales of a tile's tokens, where each has one for its whole row. A warp keeps them in shared memory of its own
// until its sums are ready. The generator defines kFactorsOffset.
#pragma once
#include "nvidia/geometry.hip"

class RowFactors {
  static constexpr int kTokens = 8 * kTokenGroups;
  static constexpr int kHeld = ceil_div(kTokens, 32);

 public:
  METHOD explicit RowFactors(u8* shared)
      : kept_(reinterpret_cast<float*>(shared + kFactorsOffset) + warp_id() * kTokens) {}

  METHOD void request(const Tile& tile) {
    if constexpr (kHasRowFactors) {
      UNROLL for (int i = 0; i < kHeld; ++i) held_[i] = row_factor(tile, lesser(32 * i + lane_id(), kTokens - 1));
    }
  }

  // Waits for them. Returns whether every row has its scales folded in.
  METHOD bool keep() const {
    if constexpr (!kHasRowFactors) return true;
    bool folded = true;
    __syncwarp();
    UNROLL for (int i = 0; i < kHeld; ++i) {
      if (32 * i + lane_id() < kTokens) kept_[32 * i + lane_id()] = held_[i];
      folded &= !(held_[i] < 0.0f);
    }
    __syncwarp();
    return !kFoldsMxfp4 || __all_sync(kAllLanes, folded);
  }

  METHOD bool is_folded(int token) const { return !(kept_[token] < 0.0f); }

  METHOD void apply(Accumulators (&sums)[kRowGroups]) const {
    if constexpr (kHasRowFactors) {
      UNROLL for (int tokens = 0; tokens < kTokenGroups; ++tokens) {
        const Words<2> pair = reinterpret_cast<const Words<2>*>(kept_)[4 * tokens + lane_id() % 4];
        UNROLL for (int i = 0; i < 4 * kRowGroups; ++i) {
          const float factor = as_float(pair[i % 2]);
          sums[i / 4][4 * tokens + i % 4] *= kFoldsMxfp4 ? fabsf(factor) : factor;
        }
      }
    }
  }

 private:
  float* kept_;
  float held_[kHeld];
};
