// hold=1: the scales of a tile's rows of A stay in LDS over all of K. Plain scales are a few bytes of each row for
// each round, and fetching those would take as many cache lines as the codes do.
// The generator defines kHeldRowBytes, which is 0 without hold=1 and else an odd number of words, for the LDS's banks.
#pragma once
#include "cdna/sides.hip"

static_assert(kHeldRowBytes == 0 || (Activations::kScaleLayout == Layout::plain && kK % kStepK == 0 && kSplitK == 1));

// Each wave copies some rows, whose places its lanes look up beforehand.
class HeldScales {
 public:
  METHOD explicit HeldScales(const Tile& tile) : scales_(tile.inputs.a_scale) {
    UNROLL for (int i = 0; i < kOwnRows; i += kWaveSize) inputs_[i / kWaveSize] =
        tile.input_row(first_row() + i + lane_id());
  }

  // The wait for any later copy covers these.
  METHOD void request(u32 destination) const {
    UNROLL for (int first = 0; first < kOwnRows; first += kWaveSize) {
      const int count = lesser(lesser(kOwnRows, kTileM - first_row()) - first, kWaveSize);
      _Pragma("nounroll") for (int i = 0; i < count; ++i) {
        const i64 input = __builtin_amdgcn_readlane(inputs_[first / kWaveSize], i);
        copy_row(scales_ + input * kAScaleColumns, destination + (first_row() + first + i) * kHeldRowBytes);
      }
    }
  }

 private:
  static constexpr int kOwnRows = ceil_div(kTileM, kWaves);

  DEVICE int first_row() { return wave_id() * kOwnRows; }

  DEVICE void copy_row(const u8* source, u32 destination) {
    UNROLL for (int first = 0; first < kAScaleColumns; first += 4 * kWaveSize) {
      const int byte = first + 4 * lane_id();
      if (byte < kAScaleColumns) copy_to_lds<4>(source, byte, destination + first);
    }
  }

  const u8* scales_;
  int inputs_[ceil_div(kOwnRows, kWaveSize)];
};
