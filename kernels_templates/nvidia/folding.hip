// The scale against which each of a lane's two rows of weights is folded. It stays as long as the blocks' scales lie
// within what E5M2 holds below it, which a few instructions check for a span of one or two steps.
#pragma once
#include "nvidia/fp8_widen.hip"

DEVICE float factor_under(u32 top) { return as_float(top << 23) * (kFoldsMxfp4 ? kUnfold * kUnfold : kUnfold); }

class Folding {
  static constexpr u32 kEachByte = 0x01010101;
  static constexpr u32 kTopBits = 0x80 * kEachByte;
  static constexpr u32 kCarryIfTooDeep = (0x7F - kDeepestFold) * kEachByte;
  static constexpr u32 kHeadroom = 4;
  static constexpr u32 kFirstGuess = 127 + kHeadroom;

 public:
  METHOD explicit Folding(bool may_fold) : may_fold_(may_fold) {
    const u32 guess[2] = {kFirstGuess, kFirstGuess};
    settle(guess, may_fold);
  }

  // Calls `unfolded` for a span that cannot be folded, and makes its factors 0. Returns the depths of its blocks, in
  // the bytes of a word: two rows for each step. The whole warp calls this.
  template <int kCount, typename Unfolded>
  METHOD u32 depths_of(const LaneWeights (&codes)[kCount][1], Unfolded unfolded) {
    const u32 scales = pick_bytes(both_scales(codes[0][0]), both_scales(codes[kCount - 1][0]), 0x5410);
    // A scale above its top gives too great a depth as well, since no top lies below kDeepestFold.
    const u32 depths = tops_ - scales;
    if (__builtin_expect(!__any_sync(kAllLanes, (depths | (depths + alarm_)) & kTopBits), 1)) return depths;
    if (choose_tops(codes, scales)) return tops_ - scales;
    unfolded();
    return 0;
  }

  // In the low bytes.
  METHOD u32 tops() const { return tops_; }

  // What the tensor cores' sums for each row are to be multiplied by.
  METHOD const float (&factors() const)[2] { return factors_; }

 private:
  template <int kCount>
  METHOD bool choose_tops(const LaneWeights (&codes)[kCount][1], u32 scales) {
    u32 tops[2];
    bool holds = may_fold_;
    UNROLL for (int row = 0; row < 2; ++row) {
      u32 extremes = 0;  // the largest scale, and how far the least lies below 255
      UNROLL for (int step = 0; step < kCount; ++step) {
        const u32 scale = byte_of(scales, 2 * step + row);
        const Words<4>& words = codes[step][0].codes[row];
        const bool is_zero = ((words[0] | words[1] | words[2] | words[3]) & kMagnitudeBits) == 0;
        extremes = greater_halves(extremes, is_zero ? scale : scale | (255 - scale) << 16);
      }
      UNROLL for (int lanes = 1; lanes < 4; lanes *= 2) extremes =
          greater_halves(extremes, from_other_lane(extremes, lanes));
      const int largest = extremes & 0xFFFF;
      const int highest_top = lesser(255 - (extremes >> 16) + kDeepestFold, 254);
      tops[row] = lesser(greater(largest + kHeadroom, kDeepestFold), highest_top);
      holds &= largest <= highest_top;
    }
    holds = __all_sync(kAllLanes, holds);
    settle(tops, holds);
    return holds;
  }

  METHOD void settle(const u32 (&tops)[2], bool holds) {
    tops_ = pick_bytes(tops[0], tops[1], 0x4040);
    alarm_ = holds ? kCarryIfTooDeep : kTopBits;
    UNROLL for (int row = 0; row < 2; ++row) factors_[row] = holds ? factor_under(tops[row]) : 0.0f;
  }

  bool may_fold_;
  u32 tops_;   // of the two rows, twice
  u32 alarm_;  // added to the depths
  float factors_[2];
};
