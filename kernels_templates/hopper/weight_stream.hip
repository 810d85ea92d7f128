// One warp's weights, on their way from memory. Each warp has a ring of kStages steps to itself, so the stream needs
// no barrier, and asynchronous copies keep it full without holding registers.
#pragma once
#include "hopper/steps.hip"
#include "hopper/widen.hip"

class WeightStream {
  // One copy brings a column of both of a lane's rows, or both columns of a row, or else one scale.
  static constexpr bool kRowsAdjacent = kWeightScaleLayout == Layout::aiter;
  static constexpr bool kColumnsAdjacent = !kRowsAdjacent && kScalesPer32 == 2 && kScaleColumns % 2 == 0;
  static constexpr int kRowCopies = kRowsAdjacent ? 1 : 2;
  static constexpr int kColumnCopies = kColumnsAdjacent ? 1 : kScalesPer32;
  static constexpr int kScaleCopyBytes = kRowsAdjacent ? 8 : 4;

  static constexpr int kSecondCopyOffset = kWeightLayout == Layout::aiter ? weight_byte_offset<kWeightLayout>(32) : 0;
  static constexpr int kCodeBytes = 16 * kStepK / 2;
  static constexpr int kGroupBytes = kCodeBytes + 32 * kRowCopies * kColumnCopies * kScaleCopyBytes;
  static constexpr int kStageBytes = kRowGroups * kGroupBytes;

 public:
  static constexpr int kRingBytes = kStages * kStageBytes;

  // Streams steps.begin, steps.begin + kWavesK, ... of the rows from `n`.
  METHOD WeightStream(const KernelArguments& args, int batch, int n, Range steps, u8* ring)
      : ring_(ring), step_(steps.begin), end_(steps.end), scale_place_(kept(lane_id() * kScaleCopyBytes)) {
    UNROLL for (int i = 0; i < 2; ++i) {
      own_place_[i] = chunk_offset(own_row(i), own_block());
      copied_place_[i] = chunk_offset(copied_row(i), copied_block(i));
      if constexpr (kWeightLayout == Layout::aiter) {
        own_place_[i] = kept(own_place_[i]);
        copied_place_[i] = kept(copied_place_[i]);
      }
    }
    UNROLL for (int group = 0; group < kRowGroups; ++group) {
      UNROLL for (int i = 0; i < 2; ++i) {
        codes_[group][i] = weight_row(args, batch, n + 16 * group + copied_row(i)).values +
                           weight_byte_offset<kWeightLayout>(16 * copied_block(0));
        scales_[group][i] = weight_row(args, batch, n + 16 * group + own_row(i)).scales;
      }
    }
  }

  METHOD u64 first_addresses() const {
    u64 all = 0;
    UNROLL for (int i = 0; i < 2 * kRowGroups; ++i) {
      all |= bits_of(code_source(i / 2, i % 2, step_)) | bits_of(scale_source(i / 2, i % kRowCopies, 0, step_).aligned);
    }
    return all;
  }

  METHOD void fill() { UNROLL for (int stage = 0; stage < kStages; ++stage) request(stage, step_ + stage * kWavesK); }

  // Waits for the next step, and requests another in its place. kInOrder gives the lane the weights that
  // widen_in_order() takes.
  template <bool kInOrder = false>
  METHOD void next(LaneWeights (&weights)[kRowGroups]) {
    wait_for_copies<kStages - 1>();
    __syncwarp();
    UNROLL for (int group = 0; group < kRowGroups; ++group) {
      u8* const place = ring_ + stage_ * kStageBytes + group * kGroupBytes;
      UNROLL for (int row = 0; row < 2; ++row) {
        weights[group].codes[row] = kInOrder ? gather_bytes(place, row) : at<Words<4>>(place + own_place_[row]);
        weights[group].scales[row] = read_scales(place, group, row);
      }
    }
    __syncwarp();
    request(stage_, step_ + kStages * kWavesK);
    step_ += kWavesK;
    stage_ = stage_ + 1 == kStages ? 0 : stage_ + 1;
  }

 private:
  DEVICE int own_row(int i) { return lane_id() / 4 * 2 + i; }
  DEVICE int own_block() { return lane_id() % 4; }
  // Lanes copy in the order of memory.
  DEVICE int copied_row(int i) { return kWeightLayout == Layout::aiter ? lane_id() % 16 : own_row(i); }
  DEVICE int copied_block(int i) { return kWeightLayout == Layout::aiter ? lane_id() / 16 + 2 * i : own_block(); }

  // Neighbours in memory stay in one line, or each 16 bytes would be a request of its own. Reads meet no bank conflict.
  DEVICE int chunk_offset(int row, int block) {
    if constexpr (kWeightLayout == Layout::aiter) return block * 256 + (row ^ (block & 1) ^ (block & 2) << 1) * 16;
    return row % 2 * 512 + row / 2 * 64 + block * 16;
  }

  // Word b holds byte t of each word of block b, for lane 4g + t.
  DEVICE Words<4> gather_bytes(u8* place, int row) {
    const u32 own_bytes = 0x40 + lane_id() % 4 * 0x11;
    Words<4> gathered;
    UNROLL for (int block = 0; block < 4; ++block) {
      const Words<4> words = at<Words<4>>(place + chunk_offset(own_row(row), block));
      gathered[block] =
          __byte_perm(__byte_perm(words[0], words[1], own_bytes), __byte_perm(words[2], words[3], own_bytes), 0x5410);
    }
    return gathered;
  }

  METHOD u32 scale_copy_offset(int row_copy, int column_copy) const {
    return kCodeBytes + (row_copy * kColumnCopies + column_copy) * 32 * kScaleCopyBytes + scale_place_;
  }

  // The aligned source of a copy, and where in it the wanted scale lies.
  struct ScaleSource {
    const u8* aligned;
    u32 byte;
  };

  METHOD ScaleSource scale_source(int group, int row_copy, int column_copy, int step) const {
    const u8* const first =
        scales_[group][row_copy] + scale_column_offset<kWeightScaleLayout>(own_block() * kScalesPer32 + column_copy);
    const u32 advance = scale_column_offset<kWeightScaleLayout>(step * 4 * kScalesPer32);
    return {align_down(first, kScaleCopyBytes) + advance / 4 * 4, misalignment(first, 4) + advance % 4};
  }

  METHOD u32 read_scales(u8* place, int group, int row) const {
    const int row_copy = kRowsAdjacent ? 0 : row;
    u32 bytes = 0;
    UNROLL for (int copy = 0; copy < kColumnCopies; ++copy) {
      u8* const scale = place + scale_copy_offset(row_copy, copy) + (kRowsAdjacent ? 4 * row : 0) +
                        scale_source(group, row_copy, copy, step_).byte;
      bytes += (kColumnsAdjacent ? at<u16>(scale) : *scale) << 8 * copy;
    }
    return bytes;
  }

  METHOD const u8* code_source(int group, int i, int step) const {
    return codes_[group][i] + weight_byte_offset<kWeightLayout>(step * kStepK / 2) + i * kSecondCopyOffset;
  }

  METHOD void request_codes(u8* place, int group, int step) const {
    UNROLL for (int i = 0; i < 2; ++i) {
      copy_codes_or_zero(place + copied_place_[i], code_source(group, i, step), step * kStepK + 32 * copied_block(i));
    }
  }

  METHOD void request_scales(u8* place, int group, int step) const {
    UNROLL for (int row_copy = 0; row_copy < kRowCopies; ++row_copy) {
      UNROLL for (int copy = 0; copy < kColumnCopies; ++copy) {
        const ScaleSource source = scale_source(group, row_copy, copy, step);
        u8* const destination = place + scale_copy_offset(row_copy, copy);
        const int k = step * kStepK + 32 * own_block() + 16 * copy;
        if constexpr (kRowsAdjacent) {
          copy_or_zero<8>(destination, source.aligned, k);
        } else {
          copy_scale_word_or_zero<kWeightScaleLayout>(destination, source.aligned, source.byte + 1 + kColumnsAdjacent,
                                                      k);
        }
      }
    }
  }

  METHOD void request(int stage, int step) const {
    if (step < end_) {
      UNROLL for (int group = 0; group < kRowGroups; ++group) {
        u8* const place = ring_ + stage * kStageBytes + group * kGroupBytes;
        request_codes(place, group, step);
        request_scales(place, group, step);
      }
    }
    commit_copies();
  }

  const u8* codes_[kRowGroups][2];
  const u8* scales_[kRowGroups][2];
  u8* ring_;
  int step_;
  int end_;
  u32 scale_place_;
  u32 own_place_[2];
  u32 copied_place_[2];
  int stage_ = 0;
};
