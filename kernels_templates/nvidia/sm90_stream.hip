// One warp's weights in the layout sm90-v1, on their way from memory. Each warp has a ring of kStages steps to itself,
// so the stream needs no barrier. A row group's steps follow each other in memory, with each lane's codes together.
// Where A is not in its natural order, lane 4g + t takes all of block t instead, as from the other layouts.
#pragma once
#include "nvidia/copies.hip"
#include "nvidia/geometry.hip"
#include "nvidia/sm90_widen.hip"

class WeightStream {
  static_assert(kWeightLayout == Layout::sm90_v1 && kWeightScaleLayout == Layout::sm90_v1);
  static_assert(kCompiledN % 16 == 0 && kK % 64 == 0);

  static constexpr int kBlockK = block_size(kWeightFormat);
  static constexpr int kCodeTileBytes = 32 * 16;  // 64 values of each row
  static constexpr int kScaleTileBytes = 2 * 16;  // two scales of each row
  static constexpr int kCodeBytes = 2 * kCodeTileBytes;
  static constexpr int kScaleBytes = 16 * kStepK / kBlockK;
  static constexpr int kStageBytes = kRowGroups * kGroupBytes;
  static_assert(kGroupBytes == kCodeBytes + kScaleBytes);

 public:
  // Streams every kWavesK-th step of the tile, from step `wave_k`, of the kWarpRows weight rows from `n`.
  METHOD WeightStream(const KernelArguments& args, const Tile& tile, int n, int wave_k, u8* ring)
      : next_(tile.steps.begin + wave_k),
        end_(tile.steps.end),
        scales_end_(kept(lesser(end_of_own_scales(), kSteps - lacks_last_scales()))),
        lacking_step_(kK % kStepK == 0 ? 0
                                       : kept(lacks_last_scales() && end_of_own_scales() == kSteps ? kSteps - 1 : -1)),
        own_chunk_(kept(ring + chunk_offset(0, lane_id()))),
        second_chunk_(kNaturalOrder ? own_chunk_ + kCodeTileBytes : kept(ring + chunk_offset(1, lane_id()))),
        own_scales_(kept(ring + kCodeBytes + lane_id() / 4 * 4 + own_scale_offset())) {
    if constexpr (!kNaturalOrder) {
      UNROLL for (int word = 0; word < 4; ++word) {
        own_block_[word] = kept(ring + chunk_offset(lane_id() / 2 % 2, lane_id() / 4 * 4 + word) + lane_id() % 2 * 8);
      }
    }
    UNROLL for (int group = 0; group < kRowGroups; ++group) {
      const Row first = weights_at(args, tile, tile.weight_row(n + 16 * group) & ~15);
      codes_[group] = first.values + (next_ * kCodeBytes + 16 * lane_id());
      scales_[group] = first.scales + (next_ * kScaleBytes + 16 * lane_id());
    }
  }

  METHOD u64 first_addresses() const {
    u64 all = 0;
    UNROLL for (int group = 0; group < kRowGroups; ++group) all |= bits_of(codes_[group]) | bits_of(scales_[group]);
    return all;
  }

  METHOD void fill() { UNROLL for (int stage = 0; stage < kStages; ++stage) request(stage * kStageBytes); }

  // Waits for the next step, and requests another in its place.
  METHOD void next(LaneWeights (&weights)[kRowGroups]) {
    wait_for_copies<kStages - 1>();
    __syncwarp();
    UNROLL for (int group = 0; group < kRowGroups; ++group) {
      const u32 offset = stage_ + group * kGroupBytes;
      LaneWeights& own = weights[group];
      if constexpr (!kNaturalOrder) {
        read_block(offset, own);
        continue;
      }
      UNROLL for (int i = 0; i < 2; ++i) own.codes[i] = at<Words<4>>(own_chunk_ + offset + i * kCodeTileBytes);
      UNROLL for (u32 i = 0; i < sizeof(own.scales) / 4; ++i) {
        own.scales[i] = at<u32>(own_scales_ + offset + i * kScaleTileBytes);
      }
    }
    __syncwarp();
    request<kRefills>(take_stage());
  }

  // Likewise for several steps, with one wait where the ring holds them all.
  template <int kCount>
  METHOD void next(LaneWeights (&steps)[kCount][kRowGroups]) {
    if constexpr (kStages < kCount) {
      UNROLL for (auto& step : steps) next(step);
    } else {
      wait_for_copies<kStages - kCount>();
      __syncwarp();
      u32 stages[kCount];
      UNROLL for (int i = 0; i < kCount; ++i) read_block(stages[i] = take_stage(), steps[i][0]);
      __syncwarp();
      UNROLL for (const u32 stage : stages) request<kRefills>(stage);
    }
  }

 private:
  METHOD u32 take_stage() {
    const u32 oldest = stage_;
    stage_ = stage_ + kStageBytes == kWeightRingBytes ? 0 : stage_ + kStageBytes;
    return oldest;
  }

  // Swizzled where lanes read each other's chunks, which then meets no bank conflict.
  DEVICE u32 chunk_offset(u32 tile, u32 lane) {
    return tile * kCodeTileBytes + 16 * (kNaturalOrder ? lane : lane ^ (2 * tile + lane / 8 % 2));
  }
  DEVICE u32 own_scale_offset() {
    if (!kNaturalOrder) return lane_id() / 2 % 2 * kScaleTileBytes + lane_id() % 2 * 2;
    return kWeightFormat == Format::nvfp4 ? lane_id() % 4 * kScaleTileBytes : 0;
  }

  METHOD void read_block(u32 offset, LaneWeights& own) const {
    UNROLL for (int word = 0; word < 4; ++word) {
      const Words<2> rows = at<Words<2>>(own_block_[word] + offset);
      UNROLL for (int row = 0; row < 2; ++row) own.codes[row][word] = rows[row];
    }
    own.scales[0] = at<u16>(own_scales_ + offset);
  }

  // Only the first lanes copy scales.
  METHOD int end_of_own_scales() const { return lane_id() < kScaleBytes / 16 ? end_ : 0; }
  // Where K ends in the middle of a step, half of those find none there.
  DEVICE bool lacks_last_scales() { return kK % kStepK != 0 && lane_id() >= kScaleBytes / 32; }

  // Beyond K the codes become zeros, and the scales repeat those before, so that they take no rare path.
  template <bool kMayCopy = true>
  METHOD void request(u32 stage) {
    UNROLL for (int group = 0; group < kRowGroups; ++group) {
      if constexpr (kMayCopy) {
        const u32 offset = stage + group * kGroupBytes;
        const u32 place = shared_address(own_chunk_) + offset;
        copy_async_if(next_ < end_, place, codes_[group]);
        copy_async_if(next_ < end_, kNaturalOrder ? place + kCodeTileBytes : shared_address(second_chunk_) + offset,
                      codes_[group] + kCodeTileBytes, within_k(next_ * kStepK + 64));
        copy_async_if(next_ < scales_end_, place + kCodeBytes, scales_[group]);
        if constexpr (kK % kStepK != 0)
          copy_async_if(next_ == lacking_step_, place + kCodeBytes, scales_[group] - kScaleBytes / 2);
      }
      codes_[group] += kWavesK * kCodeBytes;
      scales_[group] += kWavesK * kScaleBytes;
    }
    commit_copies();
    next_ += kWavesK;
  }

  int next_;  // the step to request, whose sources follow
  int end_;
  int scales_end_;    // of this lane
  int lacking_step_;  // likewise, or -1
  const u8* codes_[kRowGroups];
  const u8* scales_[kRowGroups];
  // A lane's places in the first stage. The oldest stage lies stage_ bytes on.
  u8* own_chunk_;
  u8* second_chunk_;
  u8* own_block_[4];
  u8* own_scales_;
  u32 stage_ = 0;
};
