// From the waves' sums to the output. The generator defines kPassFragments and kFinishBytes.
#pragma once
#include "cdna/activated_output.hip"
#include "cdna/stores.hip"
#include "common/split_k.hip"

constexpr u32 kRowQuads = kTileN / 4;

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

DEVICE void activate_exchanged(const ActivatedOutput& output, int real_rows, const Exchange& exchange, int pass) {
  // With one pass the real rows come first.
  const u32 lines = kPassFragments == kFragmentsM ? real_rows : kPassRows * kFragmentRows;
  output.store(
      lines, [&](u32 line) INLINED { return first_row_of(line / kFragmentRows, pass) + line % kFragmentRows; },
      [&](u32 line, u32 column) INLINED {
        const u32 slot = line / kFragmentRows * kPassColumns + column / kFragmentRows;
        return bits_as<Quad>(total_in(exchange, slot, column / 4 % 4 * kFragmentRows + line % kFragmentRows));
      });
}

// The last slice to arrive adds all slices. It requests several quads at once, since each is a trip to memory.
DEVICE void add_slices(const SplitK& split, int real_rows, const Epilogue& epilogue) {
  constexpr int kAtOnce = lesser(ceil_div(SplitK::kQuadsPerTile, kThreads), lesser(ceil_div(12, kSplitK), 4));
  if constexpr (kActivates) {
    return ActivatedOutput(epilogue).store(
        real_rows, [](u32 row) INLINED { return row; },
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

DEVICE void store_wide(const Wave& wave, const Epilogue& epilogue, const Sums& sums, u8* lds) {
  auto* const bias = reinterpret_cast<float*>(lds);
  if (epilogue.transform.has_bias()) {
    post_bias(epilogue, bias);
    barrier();
  }
  const WideStore output(epilogue, Weights::first_row(wave), bias);
  UNROLL for (int m = 0; m < kFragmentsM; ++m) {
    output.store(Activations::first_row(wave) + m * kFragmentRows + lane_row(), sums.of[m]);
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
    if (stores_wide(epilogue)) return store_wide(wave, epilogue, sums, lds);
  } else if constexpr (PlainOutput::kPossible) {
    if (__builtin_expect(plain.serves(), true)) return plain.store(wave, sums, lds);
  }
  const int real_rows = tile.rows();
  if constexpr (kSplitK == 1 && kActivates) {
    const ActivatedOutput output(epilogue);
    exchange_sums(wave, sums, lds, [&](const Exchange& exchange, int pass) INLINED {
      activate_exchanged(output, real_rows, exchange, pass);
    });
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
