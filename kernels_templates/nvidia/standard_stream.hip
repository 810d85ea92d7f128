// One warp's weights in any layout but sm90-v1, on their way from memory. Each warp has a ring of kStages steps to
// itself, so the stream needs no barrier, and asynchronous copies keep it full without holding registers.
#pragma once
#include "nvidia/copies.hip"
#include "nvidia/geometry.hip"
#include "nvidia/standard_widen.hip"

class WeightStream {
  static_assert(is_one_of(kWeightLayout, Layout::plain, Layout::aiter));
  static_assert(is_one_of(kWeightScaleLayout, Layout::plain, Layout::aiter, Layout::blocked));

  static constexpr int kScalesPer32 = 32 / block_size(kWeightFormat);
  // One copy brings a column of both of a lane's rows, or both columns of a row, or else one scale.
  static constexpr bool kRowsAdjacent = kWeightScaleLayout == Layout::aiter;
  static constexpr bool kColumnsAdjacent = !kRowsAdjacent && kScalesPer32 == 2 && kWeightScaleColumns % 2 == 0;
  static constexpr int kRowCopies = kRowsAdjacent ? 1 : 2;
  static constexpr int kColumnCopies = kColumnsAdjacent ? 1 : kScalesPer32;
  static constexpr int kScaleCopies = kRowCopies * kColumnCopies;
  static constexpr int kScaleCopyBytes = kRowsAdjacent ? 8 : 4;
  // The aiter layout holds the scales of two MXFP4 steps in the same words.
  static constexpr bool kScalesAlternate = kRowsAdjacent && kScalesPer32 == 1 && kWavesK % 2 == 1;

  static constexpr int kSecondCopyOffset = kWeightLayout == Layout::aiter ? code_byte_offset<kWeightLayout>(32) : 0;
  static constexpr int kCodeBytes = 16 * kStepK / 2;
  static_assert(kGroupBytes == kCodeBytes + 32 * kScaleCopies * kScaleCopyBytes);
  static constexpr int kStageBytes = kRowGroups * kGroupBytes;

 public:
  // Streams every kWavesK-th step of the tile, from step `wave_k`, of the kWarpRows weight rows from `n`.
  METHOD WeightStream(const KernelArguments& args, const Tile& tile, int n, int wave_k, u8* ring)
      : next_(tile.steps.begin + wave_k),
        end_(tile.steps.end),
        scale_copy_(kept(ring + kCodeBytes + lane_id() * kScaleCopyBytes)) {
    UNROLL for (int i = 0; i < 2; ++i) {
      code_copy_[i] = kept(ring + chunk_offset(copied_row(i), copied_block(i)));
      UNROLL for (int j = 0; j < kBlocksRead; ++j) code_read_[i][j] =
          kept(ring + chunk_offset(own_row(i), block_read(j)));
    }
    UNROLL for (int group = 0; group < kRowGroups; ++group) {
      UNROLL for (int i = 0; i < kCodeSources; ++i) {
        codes_[group][i] = weight_row(args, tile, n + 16 * group + copied_row(i)).values +
                           code_byte_offset<kWeightLayout>(next_ * kStepK / 2 + 16 * copied_block(0));
      }
      UNROLL for (int copy = 0; copy < kScaleCopies; ++copy) {
        const u8* const scale =
            weight_row(args, tile, n + 16 * group + own_row(copy / kColumnCopies)).scales +
            scale_column_offset<kWeightScaleLayout>(own_block() * kScalesPer32 + copy % kColumnCopies) +
            (kScalesAlternate ? scale_words_at(next_) : scales_at(next_));
        scales_[group][copy] = align_down(scale, kScaleCopyBytes);
        scale_read_[group][copy] = kept(scale_copy_ + misalignment(scale, 4));
      }
    }
  }

  METHOD u64 first_addresses() const {
    u64 all = 0;
    UNROLL for (int group = 0; group < kRowGroups; ++group) {
      UNROLL for (int i = 0; i < kCodeSources; ++i) all |= bits_of(codes_[group][i]);
      UNROLL for (int copy = 0; copy < kScaleCopies; ++copy) all |= bits_of(scales_[group][copy]);
    }
    return all;
  }

  METHOD void fill() { UNROLL for (int stage = 0; stage < kStages; ++stage) request(stage * kStageBytes); }

  // Waits for the next step, and requests another in its place.
  METHOD void next(LaneWeights (&weights)[kRowGroups]) {
    wait_for_copies<kStages - 1>();
    __syncwarp();
    UNROLL for (int group = 0; group < kRowGroups; ++group) {
      UNROLL for (int row = 0; row < 2; ++row) {
        weights[group].codes[row] = read_codes(stage_ + group * kGroupBytes, row);
        weights[group].scales[row] = read_scales(stage_ + group * kGroupBytes, group, row);
      }
    }
    __syncwarp();
    request<kRefills>(stage_);
    stage_ = stage_ + kStageBytes == kWeightRingBytes ? 0 : stage_ + kStageBytes;
  }

  template <int kCount>
  METHOD void next(LaneWeights (&steps)[kCount][kRowGroups]) {
    UNROLL for (auto& step : steps) next(step);
  }

 private:
  static constexpr int kCodeSources = kWeightLayout == Layout::aiter ? 1 : 2;
  static constexpr int kBlocksRead = kNaturalOrder ? 4 : 1;

  DEVICE int own_row(int i) { return lane_id() / 4 * 2 + i; }
  DEVICE int own_block() { return lane_id() % 4; }
  DEVICE int block_read(int j) { return kNaturalOrder ? j : own_block(); }
  // Lanes copy in the order of memory.
  DEVICE int copied_row(int i) { return kWeightLayout == Layout::aiter ? lane_id() % 16 : own_row(i); }
  DEVICE int copied_block(int i) { return kWeightLayout == Layout::aiter ? lane_id() / 16 + 2 * i : own_block(); }

  // Neighbours in memory stay in one line, or each 16 bytes would be a request of its own. Reads meet no bank conflict.
  DEVICE int chunk_offset(int row, int block) {
    if constexpr (kWeightLayout == Layout::aiter) return block * 256 + (row ^ (block & 1) ^ (block & 2) << 1) * 16;
    return row % 2 * 512 + row / 2 * 64 + block * 16;
  }

  DEVICE u32 scales_at(int step) { return scale_column_offset<kWeightScaleLayout>(step * 4 * kScalesPer32); }
  DEVICE u32 scale_words_at(int step) { return scales_at(step) / 4 * 4; }
  DEVICE int scale_copy_offset(int copy) { return copy * 32 * kScaleCopyBytes; }

  // For widen_in_order(), word b holds byte t of each word of block b, in lane 4g + t.
  METHOD Words<4> read_codes(u32 offset, int row) const {
    if constexpr (!kNaturalOrder) return at<Words<4>>(code_read_[row][0] + offset);
    const u32 own_bytes = 0x40 + lane_id() % 4 * 0x11;
    Words<4> gathered;
    UNROLL for (int block = 0; block < kBlocksRead; ++block) {
      const Words<4> words = at<Words<4>>(code_read_[row][block] + offset);
      gathered[block] =
          pick_bytes(pick_bytes(words[0], words[1], own_bytes), pick_bytes(words[2], words[3], own_bytes), 0x5410);
    }
    return gathered;
  }

  METHOD u32 read_scales(u32 offset, int group, int row) const {
    if constexpr (kRowsAdjacent) offset += 4 * row;
    if constexpr (kScalesAlternate) offset += scales_at(next_ - kStages * kWavesK) % 4;
    u32 bytes = 0;
    UNROLL for (int column = 0; column < kColumnCopies; ++column) {
      const int copy = (kRowsAdjacent ? 0 : row * kColumnCopies) + column;
      u8* const scale = scale_read_[group][copy] + offset + scale_copy_offset(copy);
      bytes += (kColumnsAdjacent ? at<u16>(scale) : *scale) << 8 * column;
    }
    return bytes;
  }

  METHOD void request_codes(u32 offset, int group) const {
    UNROLL for (int i = 0; i < 2; ++i) {
      copy_codes_or_zero(code_copy_[i] + offset, codes_[group][i % kCodeSources] + i * kSecondCopyOffset,
                         next_ * kStepK + 32 * copied_block(i));
    }
  }

  METHOD void request_scales(u32 offset, int group) const {
    UNROLL for (int copy = 0; copy < kScaleCopies; ++copy) {
      u8* const destination = scale_copy_ + offset + scale_copy_offset(copy);
      const int k = next_ * kStepK + 32 * own_block() + 16 * (copy % kColumnCopies);
      if constexpr (kRowsAdjacent) {
        copy_or_zero<8>(destination, scales_[group][copy], k);
      } else {
        const u32 bytes = misalignment(scale_read_[group][copy], 4) + 1 + kColumnsAdjacent;
        copy_scale_word_or_zero<kWeightScaleLayout, kWeightScaleColumns, kCompiledN>(destination, scales_[group][copy],
                                                                                     bytes, k);
      }
    }
  }

  template <bool kMayCopy = true>
  METHOD void request(u32 stage) {
    if (kMayCopy && next_ < end_) {
      UNROLL for (int group = 0; group < kRowGroups; ++group) {
        request_codes(stage + group * kGroupBytes, group);
        request_scales(stage + group * kGroupBytes, group);
      }
    }
    commit_copies();

    const u32 scale_advance =
        kScalesAlternate ? scale_words_at(kWavesK - 1) + next_ % 2u * scale_words_at(2) : scales_at(kWavesK);
    UNROLL for (int group = 0; group < kRowGroups; ++group) {
      UNROLL for (int i = 0; i < kCodeSources; ++i) codes_[group][i] +=
          code_byte_offset<kWeightLayout>(kWavesK * kStepK / 2);
      UNROLL for (int copy = 0; copy < kScaleCopies; ++copy) scales_[group][copy] += scale_advance;
    }
    next_ += kWavesK;
  }

  int next_;  // the step to request, whose sources follow
  int end_;
  const u8* codes_[kRowGroups][kCodeSources];
  const u8* scales_[kRowGroups][kScaleCopies];
  // A lane's places in the first stage. The oldest stage lies stage_ bytes on.
  u8* scale_copy_;
  u8* scale_read_[kRowGroups][kScaleCopies];
  u8* code_copy_[2];
  u8* code_read_[2][kBlocksRead];
  u32 stage_ = 0;
};
