// Loads slabs from global memory straight into registers. Addresses have 64 bits, so any stride works.
#pragma once
#include "cdna/slab.hip"

template <typename Side, bool kStreaming = false>
class GlobalReader {
 public:
  METHOD GlobalReader(const KernelArguments& args, const Tile& tile, int first_row) {
    const u32 own_values = Side::value_offset(own_byte()), own_scales = Side::scale_offset(own_column());
    UNROLL for (int fragment = 0; fragment < Side::kFragments; ++fragment) {
      Row& row = rows_[fragment];
      if constexpr (Side::kWholeFragments) {
        row = Side::fragment(args, tile, first_row, fragment);
      } else {
        row = Side::row(args, tile, first_row + fragment * kFragmentRows + lane_row());
      }
      // A row beyond the matrix has become a real one, which may be the second of its pair.
      if constexpr (Side::kPairsRows) row.scales = __builtin_align_down(row.scales, 2);
      if constexpr (!Side::kWholeFragments) row = {row.values + own_values, row.scales + own_scales};
    }
    if constexpr (Side::kWholeFragments) {
      lane_values_ = code_row_offset<Side::kValueLayout>(lane_row(), args.b_row_stride) + own_values;
      lane_scales_ = scale_row_offset<Side::kScaleLayout>(lane_row(), Side::kScaleColumns) + own_scales;
    }
  }

  // The step that starts at `k`, as a source for Slab::load.
  template <bool kMayOverrun>
  struct Step {
    const GlobalReader& reader;
    int k;

    METHOD Piece piece(int fragment, int index) const {
      const u8* const row = reader.rows_[fragment].values;
      if constexpr (Side::bytes_of(kK) % 16 == 0) {
        return values<Piece>(row, 16 * Side::kPieceStride * index);
      } else {
        using Half = Vector<u32, 2>;
        return __builtin_shufflevector(values<Half>(row, 0), values<Half>(row, 8), 0, 1, 2, 3);
      }
    }

    template <typename Scale>
    METHOD Scale scale(int fragment, int column) const {
      constexpr int kLast = Side::kPairsColumns ? round_up(Side::kScaleColumns, 2) - 2 : Side::kScaleColumns - 1;
      return load_global<Scale>(
          reader.rows_[fragment].scales + Side::scale_offset(column) +
          advance<kMayOverrun, Side::scale_offset>(own_column() + column, static_cast<u32>(k) / Side::kBlockK, kLast) +
          reader.lane_scales_);
    }

    template <typename Value>
    METHOD Value values(const u8* row, int byte) const {
      constexpr int kLast = Side::bytes_of(kK) - sizeof(Value);
      return load_global<Value, kStreaming>(
          row + advance<kMayOverrun, Side::value_offset>(own_byte() + byte, Side::bytes_of(k), kLast) +
          reader.lane_values_ + byte);
    }
  };

  template <bool kMayOverrun>
  METHOD Step<kMayOverrun> step(int k) const {
    return {*this, k};
  }

 private:
  DEVICE int own_byte() { return lane_group() * (16 * Side::kGroupStride); }
  DEVICE int own_column() { return lane_group() * Side::kScalesPerChunk; }

  // With whole fragments the rows are the wave's, in scalar registers. Otherwise they are the lane's own.
  Row rows_[Side::kFragments];
  i64 lane_values_ = 0;
  u32 lane_scales_ = 0;
};
