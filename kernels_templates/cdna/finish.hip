// From the waves' sums to the output.
#pragma once
#include "cdna/product.hip"
#include "common/split_k.hip"

// Sums are exchanged through LDS as rows of quads, with one quad of padding against bank conflicts.
// A large tile goes in passes of one fragment of rows per wave.
constexpr u32 kRowQuads = kTileN / 4;
constexpr int kBytesPerFragmentRow = kWavesK * kWavesM * kFragmentRows * (kRowQuads + 1) * sizeof(Quad);
constexpr int kPassFragments = kFragmentsM * kBytesPerFragmentRow <= 80 * 1024 ? kFragmentsM : 1;
constexpr int kFinishBytes = kPassFragments * kBytesPerFragmentRow;

// Calls use(row, quad, sums) with each quad of the tile's real rows, added over the waves along K in their order.
template <typename Use>
DEVICE void add_waves(const Wave& wave, const Sums& sums, int real_rows, u8* lds, Use use) {
  constexpr u32 kWaveRows = kPassFragments * kFragmentRows;
  auto& exchange = *reinterpret_cast<Floats(*)[kWavesK][kWavesM * kWaveRows][kRowQuads + 1]>(lds);
  _Pragma("nounroll") for (int pass = 0; pass < kFragmentsM / kPassFragments; ++pass) {
    if (pass > 0) barrier();
    UNROLL for (int m = 0; m < kFragmentsM; ++m) {
      if (m / kPassFragments != pass) continue;
      Floats* const row = exchange[wave.k][wave.m * kWaveRows + m % kPassFragments * kFragmentRows + lane_row()];
      UNROLL for (int n = 0; n < kFragmentsN; ++n) row[(wave.n * kFragmentsN + n) * 4 + lane_group()] = sums.of[m][n];
      // Keeps the compiler from merging the passes' stores, which would index registers.
      if constexpr (kPassFragments < kFragmentsM) asm volatile("; pass %0" ::"n"(m));
    }
    barrier();
    _Pragma("nounroll") for (u32 index = thread_id(); index < kWavesM * kWaveRows * kRowQuads; index += kThreads) {
      const u32 line = index / kRowQuads, quad = index % kRowQuads;
      const int row = line / kWaveRows * (kFragmentsM * kFragmentRows) + pass * kWaveRows + line % kWaveRows;
      if (row >= real_rows) break;
      Floats total = exchange[0][line][quad];
      UNROLL for (int k = 1; k < kWavesK; ++k) total += exchange[k][line][quad];
      use(row, quad, bits_as<Quad>(total));
    }
  }
}

// The last slice to arrive adds all slices. It requests several quads at once, since each is a trip to memory.
DEVICE void add_slices(const SplitK& split, const Tile& tile, int real_rows, const Epilogue& epilogue) {
  constexpr int kAtOnce = lesser(ceil_div(SplitK::kQuadsPerTile, kThreads), lesser(ceil_div(12, kSplitK), 4));
  const int quads = real_rows * kRowQuads;
  _Pragma("nounroll") for (int first = thread_id(); first < quads; first += kAtOnce * kThreads) {
    Quad totals[kAtOnce];
    UNROLL for (int i = 0; i < kAtOnce; ++i) totals[i] = split.total(lesser(first + i * kThreads, quads - 1));
    UNROLL for (int i = 0; i < kAtOnce; ++i) {
      const u32 index = first + i * kThreads;
      if (index < quads) epilogue.store(tile.m + index / kRowQuads, tile.n + index % kRowQuads * 4, totals[i]);
    }
  }
}

// Where a wave has whole sums, it can store them from its registers, 16 bytes per lane.
constexpr bool kMayStoreWide = kWavesK == 1 && kSplitK == 1 && !kSwapped && kCompiledN % 8 == 0 && kFragmentsN % 2 == 0;

// The bias of this lane's columns. Going through LDS decodes each value once.
DEVICE void load_bias(const Tile& tile, const Wave& wave, const Epilogue& epilogue, u8* lds,
                      Quad (&bias)[kFragmentsN]) {
  _Pragma("nounroll") for (int column = thread_id(); column < kTileN; column += kThreads) {
    reinterpret_cast<float*>(lds)[column] = epilogue.bias_at(lesser(tile.n + column, kCompiledN - 1));
  }
  barrier();
  UNROLL for (int n = 0; n < kFragmentsN; ++n) {
    bias[n] = reinterpret_cast<const Quad*>(lds)[(wave.n * kFragmentsN + n) * 4 + lane_group()];
  }
}

DEVICE void store_wide(const KernelArguments& args, const Tile& tile, const Wave& wave, const Epilogue& epilogue,
                       const Sums& sums, u8* lds) {
  constexpr bool kNarrow = kOutType != DType::fp32;
  Quad bias[kFragmentsN];
  UNROLL for (int n = 0; n < kFragmentsN; ++n) bias[n] = bits_as<Quad>(Floats(-0.0f));
  if (args.bias) load_bias(tile, wave, epilogue, lds, bias);

  // Two fragments trade halves, which leaves each lane with eight adjacent 16-bit columns of one of them.
  const int own_column = kNarrow ? lane_group() % 2 * kFragmentRows + lane_group() / 2 * 8 : lane_group() * 4;
  const int column = tile.n + Weights::first_row(wave) + own_column;
  UNROLL for (int m = 0; m < kFragmentsM; ++m) {
    const int row = tile.m + Activations::first_row(wave) + m * kFragmentRows + lane_row();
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
      if (row >= rows_m(args)) continue;
      if (kCompiledN % kTileN != 0 && column + n * kFragmentRows >= kCompiledN) continue;
      *reinterpret_cast<Piece*>(epilogue.address(row, column) + n * kFragmentRows * (kNarrow ? 2 : 4)) = piece;
    }
  }
}

// Loads what finish() needs of the arguments while the operands are under way.
DEVICE Epilogue prepare_finish(const KernelArguments& args, const Tile& tile) {
  if constexpr (kSplitK > 1) asm volatile("" ::"s"(args.counters), "s"(args.partials));
  return Epilogue(args, tile.batch);
}

// All threads call this. `lds` has kFinishBytes that no wave still uses.
DEVICE void finish(const KernelArguments& args, const Tile& tile, const Wave& wave, const Epilogue& epilogue,
                   const Sums& sums, u8* lds) {
  if constexpr (kMayStoreWide) {
    if (epilogue.rows_align_to(sizeof(Piece))) return store_wide(args, tile, wave, epilogue, sums, lds);
  }
  const int real_rows = lesser(rows_m(args) - tile.m, kTileM);
  if constexpr (kSplitK == 1) {
    add_waves(wave, sums, real_rows, lds, [&](int row, int quad, const Quad& total) INLINED {
      epilogue.store(tile.m + row, tile.n + quad * 4, total);
    });
  } else {
    const SplitK split(args, tile);
    add_waves(wave, sums, real_rows, lds,
              [&](int row, int quad, const Quad& total) INLINED { split.put(row * kRowQuads + quad, total); });
    if (split.arrive_last(thread_id() == 0, reinterpret_cast<u32*>(lds), barrier))
      add_slices(split, tile, real_rows, epilogue);
  }
}
