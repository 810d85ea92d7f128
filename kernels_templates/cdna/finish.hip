// From the waves' sums to the output. The generator defines kPassFragments, kFinishBytes and kWritesThrough.
#pragma once
#include "cdna/product.hip"
#include "common/epilogue.hip"
#include "common/split_k.hip"

constexpr u32 kRowQuads = kTileN / 4;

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

// Sums are exchanged through LDS, slot by slot in lane order. A large tile goes in passes of one fragment of A.
constexpr u32 kPassRows = kWavesM * kPassFragments;
constexpr u32 kPassColumns = kWavesN * kFragmentsN;
using Exchange = Floats[kWavesK][kPassRows * kPassColumns][kWaveSize];
static_assert(kFragmentsM % kPassFragments == 0 && sizeof(Exchange) == kFinishBytes);

// An activated tile is read along its rows, and this keeps those reads in different banks.
DEVICE u32 place_in_slot(u32 slot, u32 lane) { return kActivates ? lane ^ (slot * 4 + lane / 16) % 16 : lane; }

DEVICE void post_sums(const Wave& wave, const Sums& sums, int pass, Exchange& exchange) {
  UNROLL for (int m = 0; m < kFragmentsM; ++m) {
    if (m / kPassFragments != pass) continue;
    const int first = (wave.m * kPassFragments + m % kPassFragments) * kPassColumns + wave.n * kFragmentsN;
    UNROLL for (int n = 0; n < kFragmentsN; ++n) exchange[wave.k][first + n][place_in_slot(first + n, lane_id())] =
        sums.of[m][n];
    // Merging the passes' stores would mean indexing registers.
    if constexpr (kPassFragments < kFragmentsM) asm volatile("; pass %0" ::"n"(m));
  }
}

// Added over the waves along K, in their order.
DEVICE Floats total_in(const Exchange& exchange, u32 slot, u32 lane) {
  Floats total = exchange[0][slot][place_in_slot(slot, lane)];
  UNROLL for (int k = 1; k < kWavesK; ++k) total += exchange[k][slot][place_in_slot(slot, lane)];
  return total;
}

// The tile's row at which a line of slots starts.
DEVICE int first_row_of(u32 line, int pass) {
  return (line / kPassFragments * kFragmentsM + pass + line % kPassFragments) * kFragmentRows;
}

// Waves take the slots in turn, a few at once to overlap their reads. Calls use(first row, first column, sums).
template <typename Use>
DEVICE void collect_sums(const Exchange& exchange, int pass, Use use) {
  constexpr u32 kCount = kPassRows * kPassColumns;
  constexpr u32 kTurns = ceil_div(kCount, kWaves);
  constexpr u32 kAtOnce = kTurns <= 4 ? kTurns : 1;
  const u32 wave = wave_id();
  __builtin_assume(wave < kWaves);
  _Pragma("nounroll") for (u32 first = wave; first < kCount; first += kAtOnce * kWaves) {
    Floats totals[kAtOnce];
    UNROLL for (u32 i = 0; i < kAtOnce; ++i) {
      const u32 slot = lesser(first + i * kWaves, kCount - 1);
      totals[i] = total_in(exchange, slot, lane_id());
    }
    UNROLL for (u32 i = 0; i < kAtOnce; ++i) {
      const u32 slot = first + i * kWaves;
      if (slot >= kCount) break;
      use(first_row_of(slot / kPassColumns, pass), slot % kPassColumns * kFragmentRows, bits_as<Quad>(totals[i]));
    }
    if constexpr (kAtOnce == kTurns) break;
  }
}

// Calls collect(exchange, pass) once each pass's sums are there.
template <typename Collect>
DEVICE void exchange_sums(const Wave& wave, const Sums& sums, u8* lds, Collect collect) {
  auto& exchange = *reinterpret_cast<Exchange*>(lds);
  _Pragma("nounroll") for (int pass = 0; pass < kFragmentsM / kPassFragments; ++pass) {
    if (pass > 0) barrier();
    post_sums(wave, sums, pass, exchange);
    barrier();
    collect(exchange, pass);
  }
}

// Calls use(row, quad, sums) with each quad of the tile's real rows.
template <typename Use>
DEVICE void add_waves(const Wave& wave, const Sums& sums, int real_rows, u8* lds, Use use) {
  exchange_sums(wave, sums, lds, [&](const Exchange& exchange, int pass) INLINED {
    collect_sums(exchange, pass, [&](int first_row, u32 first_column, const Quad& total) INLINED {
      const int row = first_row + lane_row();
      if (row < real_rows) use(row, first_column / 4 + lane_group(), total);
    });
  });
}

// Whole waves go through the outputs of `lines` rows. sums_at(line, column) gives the sums of the tile's row_of(line).
template <typename RowOf, typename SumsAt>
DEVICE void store_activated(const Epilogue& epilogue, u32 lines, RowOf row_of, SumsAt sums_at) {
  constexpr u32 kOutputQuads = kGated ? kRowQuads / 2 : kRowQuads;
  _Pragma("nounroll") for (u32 first = wave_id() * kWaveSize; first < lines * kOutputQuads; first += kThreads) {
    const u32 index = first + lane_id(), line = index / kOutputQuads;
    epilogue.store_activated(line < lines, row_of(line), index % kOutputQuads * 4,
                             [&](u32 column) INLINED { return sums_at(line, column); });
  }
}

DEVICE void activate_exchanged(const Epilogue& epilogue, const Exchange& exchange, int pass) {
  // With one pass the real rows come first.
  const u32 lines = kPassFragments == kFragmentsM ? epilogue.tile.rows() : kPassRows * kFragmentRows;
  store_activated(
      epilogue, lines,
      [&](u32 line) INLINED { return first_row_of(line / kFragmentRows, pass) + line % kFragmentRows; },
      [&](u32 line, u32 column) INLINED {
        const u32 slot = line / kFragmentRows * kPassColumns + column / kFragmentRows;
        return bits_as<Quad>(total_in(exchange, slot, column / 4 % 4 * kFragmentRows + line % kFragmentRows));
      });
}

// The last slice to arrive adds all slices. It requests several quads at once, since each is a trip to memory.
DEVICE void add_slices(const SplitK& split, int real_rows, const Epilogue& epilogue) {
  constexpr int kAtOnce = lesser(ceil_div(SplitK::kQuadsPerTile, kThreads), lesser(ceil_div(12, kSplitK), 4));
  if constexpr (kActivates) {
    return store_activated(
        epilogue, real_rows, [](u32 row) INLINED { return row; },
        [&](u32 row, u32 column) INLINED { return split.total(row * kRowQuads + column / 4); });
  }
  const int quads = real_rows * kRowQuads;
  _Pragma("nounroll") for (int first = thread_id(); first < quads; first += kAtOnce * kThreads) {
    Quad totals[kAtOnce];
    UNROLL for (int i = 0; i < kAtOnce; ++i) totals[i] = split.total(lesser(first + i * kThreads, quads - 1));
    UNROLL for (int i = 0; i < kAtOnce; ++i) {
      const u32 index = first + i * kThreads;
      if (index < quads) store_quad(epilogue, index / kRowQuads, index % kRowQuads * 4, totals[i]);
    }
  }
}

// Where a wave has whole sums, it can store them from its registers, 16 bytes per lane.
constexpr bool kMayStoreWide = kWavesK == 1 && kSplitK == 1 && !kSwapped && !kActivates && kCompiledN % 8 == 0 &&
                               kTileM >= kFragmentRows && kFragmentsN % 2 == 0;

// The bias of this lane's columns. Going through LDS decodes each value once.
DEVICE void load_bias(const Wave& wave, const Epilogue& epilogue, u8* lds, Quad (&bias)[kFragmentsN]) {
  _Pragma("nounroll") for (int column = thread_id(); column < kTileN; column += kThreads) {
    reinterpret_cast<float*>(lds)[column] = epilogue.transform.bias_at(column);
  }
  barrier();
  UNROLL for (int n = 0; n < kFragmentsN; ++n) {
    bias[n] = reinterpret_cast<const Quad*>(lds)[(wave.n * kFragmentsN + n) * 4 + lane_group()];
  }
}

DEVICE void store_wide(const Wave& wave, const Epilogue& epilogue, const Sums& sums, u8* lds) {
  constexpr bool kNarrow = kOutType != DType::fp32;
  Quad bias[kFragmentsN];
  UNROLL for (int n = 0; n < kFragmentsN; ++n) bias[n] = Transform::no_bias();
  if (epilogue.transform.has_bias()) load_bias(wave, epilogue, lds, bias);

  // Two fragments trade halves, which leaves each lane with eight adjacent 16-bit columns of one of them.
  const int own_column = kNarrow ? lane_group() % 2 * kFragmentRows + lane_group() / 2 * 8 : lane_group() * 4;
  const int column = Weights::first_row(wave) + own_column;
  UNROLL for (int m = 0; m < kFragmentsM; ++m) {
    const int row = Activations::first_row(wave) + m * kFragmentRows + lane_row();
    const auto outputs = [&](int n) INLINED { return epilogue.outputs(bits_as<Quad>(sums.of[m][n]), bias[n]); };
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
      if (!epilogue.tile.has_row(row)) continue;
      if (kCompiledN % kTileN != 0 && !epilogue.tile.has_column(column + n * kFragmentRows)) continue;
      store_aligned(epilogue.sink.address(row, column) + n * kFragmentRows * OutputSink::kBytes, piece);
    }
  }
}

// The common case without split-K: no bias, one alpha, and aligned rows. Make it while the operands are under way, so
// that few instructions lie between the last MFMA and the stores.
class PlainOutput {
 public:
  static constexpr bool kPossible = kSplitK == 1 && !kActivates && !kMayStoreWide && !kSwapped;

  METHOD explicit PlainOutput(const Epilogue& epilogue)
      : epilogue_(epilogue), serves_(epilogue.is_plain()), lane_(epilogue.sink.address(lane_row(), lane_group() * 4)) {
    // Large tiles have no registers to spare.
    if constexpr (kPossible && kSlots <= 16) asm volatile("" : "+v"(lane_));
  }

  METHOD bool serves() const { return serves_; }

  METHOD void store(const Wave& wave, const Sums& sums, u8* lds) const {
    if constexpr (kWavesK > 1) {
      return exchange_sums(wave, sums, lds, [&](const Exchange& exchange, int pass) INLINED {
        collect_sums(exchange, pass,
                     [&](int row, int column, const Quad& total) INLINED { store_slot(row, column, total); });
      });
    }
    UNROLL for (int slot = 0; slot < kSlots; ++slot) {
      const int m = slot / kFragmentsN, n = slot % kFragmentsN;
      store_slot(Activations::first_row(wave) + m * kFragmentRows, Weights::first_row(wave) + n * kFragmentRows,
                 bits_as<Quad>(sums.of[m][n]));
    }
  }

 private:
  METHOD void store_slot(int first_row, int first_column, const Quad& sums) const {
    if (first_row + lane_row() >= epilogue_.tile.rows()) return;
    if (kCompiledN % kTileN != 0 && !epilogue_.tile.has_column(first_column + lane_group() * 4)) return;
    const i64 distance = first_row * epilogue_.arguments.c_row_stride + first_column * OutputSink::kBytes;
    store_aligned(lane_ + distance, OutputSink::pack(epilogue_.transform.without_bias(sums)));
  }

  const Epilogue& epilogue_;
  bool serves_;
  u8* lane_;  // its place in the tile's first slot
};

// Loads what finish() needs of the arguments while the operands are under way.
DEVICE Epilogue prepare_finish(const KernelArguments& args, const Tile& tile) {
  if constexpr (kSplitK > 1) asm volatile("" ::"s"(args.counters), "s"(region(args, Region::partials)));
  return Epilogue(args, tile);
}

// All threads call this. `lds` has kFinishBytes that no wave still uses.
DEVICE void finish(const KernelArguments& args, const Tile& tile, const Wave& wave, const Epilogue& epilogue,
                   const PlainOutput& plain, const Sums& sums, u8* lds) {
  if constexpr (kMayStoreWide) {
    if (epilogue.sink.rows_align_to(sizeof(Piece)) && !epilogue.transform.has_column_alpha())
      return store_wide(wave, epilogue, sums, lds);
  } else if constexpr (PlainOutput::kPossible) {
    if (__builtin_expect(plain.serves(), true)) return plain.store(wave, sums, lds);
  }
  const int real_rows = tile.rows();
  if constexpr (kSplitK == 1 && kActivates) {
    exchange_sums(wave, sums, lds,
                  [&](const Exchange& exchange, int pass) INLINED { activate_exchanged(epilogue, exchange, pass); });
  } else if constexpr (kSplitK == 1) {
    add_waves(wave, sums, real_rows, lds,
              [&](int row, int quad, const Quad& total) INLINED { store_quad(epilogue, row, quad * 4, total); });
  } else {
    const SplitK split(args, tile);
    add_waves(wave, sums, real_rows, lds,
              [&](int row, int quad, const Quad& total) INLINED { split.put(row * kRowQuads + quad, total); });
    if (split.arrive_last(thread_id() == 0, reinterpret_cast<u32*>(lds), barrier))
      add_slices(split, real_rows, epilogue);
  }
}
