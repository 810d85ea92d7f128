// Loads slabs from global memory straight into registers. Addresses have 64 bits, so any stride works.
#pragma once
#include "cdna/slab.hip"

template <typename Side, bool kStreaming = false>
class GlobalReader {
 public:
  METHOD GlobalReader(const KernelArguments& args, const Tile& tile, int first_row) {
    UNROLL for (int fragment = 0; fragment < Side::kFragments; ++fragment) {
      const Row row = Side::row(args, tile, first_row + fragment * kFragmentRows + lane_row());
      // A row beyond the matrix has become the last one, which may be the second of its pair.
      const u8* const scales = Side::kPairsRows ? __builtin_align_down(row.scales, 2) : row.scales;
      rows_[fragment] = {row.values + Side::value_offset(own_byte()), scales + Side::scale_offset(own_column())};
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
        return values<Piece>(row, 16 * index);
      } else {
        using Half = Vector<u32, 2>;
        return __builtin_shufflevector(values<Half>(row, 0), values<Half>(row, 8), 0, 1, 2, 3);
      }
    }

    template <typename Scale>
    METHOD Scale scale(int fragment, int column) const {
      constexpr int kLast = Side::kPairsColumns ? round_up(kScaleColumns, 2) - 2 : kScaleColumns - 1;
      return load_global<Scale>(
          reader.rows_[fragment].scales + Side::scale_offset(column) +
          advance<kMayOverrun, Side::scale_offset>(own_column() + column, static_cast<u32>(k) / kBlockK, kLast));
    }

    template <typename Value>
    METHOD Value values(const u8* row, int byte) const {
      constexpr int kLast = Side::bytes_of(kK) - sizeof(Value);
      return load_global<Value, kStreaming>(
          row + advance<kMayOverrun, Side::value_offset>(own_byte() + byte, Side::bytes_of(k), kLast) + byte);
    }
  };

  template <bool kMayOverrun>
  METHOD Step<kMayOverrun> step(int k) const {
    return {*this, k};
  }

 private:
  DEVICE int own_byte() { return lane_group() * Side::bytes_of(kChunkK); }
  DEVICE int own_column() { return lane_group() * kScalesPerChunk; }

  Row rows_[Side::kFragments];
};
