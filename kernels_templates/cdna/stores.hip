// Stores of outputs, from the registers that hold their sums. The generator defines kWritesThrough.
#pragma once
#include "cdna/product.hip"
#include "common/epilogue.hip"

template <typename Value>
DEVICE void store_aligned(u8* address, const Value& value) {
  if constexpr (kWritesThrough) return store_through(address, value);
  store_global(address, value);
}

// Epilogue::store(), for outputs that may be written through.
DEVICE void store_quad(const Epilogue& epilogue, int row, int column, const Quad& sums) {
  constexpr bool kWholeQuads = !kSwapped && kCompiledN % 4 == 0;
  if (!kWritesThrough || !kWholeQuads || !epilogue.sink.rows_align_to(sizeof(Epilogue::Packed)))
    return epilogue.store(row, column, sums);
  if (!epilogue.tile.has_row(row) || !epilogue.tile.has_column(column)) return;
  store_aligned(epilogue.sink.address(row, column), OutputSink::pack(epilogue.transform.at_column(sums, column)));
}

// Where a wave has whole sums, it can store them from its registers, 16 bytes per lane.
constexpr bool kMayStoreWide = kWavesK == 1 && kSplitK == 1 && !kSwapped && !kActivates && kCompiledN % 8 == 0 &&
                               kTileM >= kFragmentRows && kFragmentsN % 2 == 0;

DEVICE bool stores_wide(const Epilogue& epilogue) {
  return kMayStoreWide && epilogue.sink.rows_align_to(sizeof(Piece)) && !epilogue.transform.has_column_alpha();
}

// The tile's bias goes through LDS, which decodes each value once. A barrier must follow.
DEVICE void post_bias(const Epilogue& epilogue, float* posted) {
  _Pragma("nounroll") for (int column = thread_id(); column < kTileN; column += kThreads) {
    posted[column] = epilogue.transform.bias_at(column);
  }
}

// Stores a wave's fragments that start at one column of the tile.
class WideStore {
 public:
  METHOD WideStore(const Epilogue& epilogue, int first_column, const float* posted_bias)
      : epilogue_(epilogue), column_(first_column + own_column()) {
    UNROLL for (int n = 0; n < kFragmentsN; ++n) bias_[n] = Transform::no_bias();
    if (!epilogue.transform.has_bias()) return;
    UNROLL for (int n = 0; n < kFragmentsN; ++n) {
      bias_[n] = reinterpret_cast<const Quad*>(posted_bias + first_column)[n * 4 + lane_group()];
    }
  }

  // The whole wave calls this, with each lane's row.
  METHOD void store(int row, const Floats (&sums)[kFragmentsN]) const {
    const auto outputs = [&](int n) INLINED { return epilogue_.outputs(bits_as<Quad>(sums[n]), bias_[n]); };
    UNROLL for (int n = 0; n < kFragmentsN; n += kNarrow ? 2 : 1) {
      auto first = outputs(n);
      Piece piece = {first[0], first[1]};
      if constexpr (kNarrow) {
        auto second = outputs(n + 1);
        UNROLL for (int i = 0; i < 2; ++i) swap_lane_groups(first[i], second[i]);
        piece = {first[0], first[1], second[0], second[1]};
      } else {
        piece = {first[0], first[1], first[2], first[3]};
      }
      // All lanes take part in the trade, so rows are checked only now.
      if (!epilogue_.tile.has_row(row)) continue;
      if (kCompiledN % kTileN != 0 && !epilogue_.tile.has_column(column_ + n * kFragmentRows)) continue;
      store_aligned(epilogue_.sink.address(row, column_) + n * kFragmentRows * OutputSink::kBytes, piece);
    }
  }

 private:
  static constexpr bool kNarrow = kOutType != DType::fp32;

  // Two fragments trade halves, which leaves each lane with eight adjacent 16-bit columns of one of them.
  DEVICE int own_column() {
    return kNarrow ? lane_group() % 2 * kFragmentRows + lane_group() / 2 * 8 : lane_group() * 4;
  }

  const Epilogue& epilogue_;
  int column_;
  Quad bias_[kFragmentsN];
};
