// The family `sweep`, for a short K, where writing the outputs takes longest and a tile of the other families would be
// all start and end. The tile's rows of A stay in LDS. In each of kTurns turns, a wave holds a few fragments of weights
// over all of K and passes the rows by them. Waves meet once, and rows that the tile does not have cost nothing.
// The generator also defines kRoundBytes, which a round of A takes in LDS.
#pragma once
#include "cdna/global_reader.hip"
#include "cdna/images.hip"
#include "cdna/stores.hip"

static_assert(kWavesK == 1 && kSplitK == 1 && !kActivates && kRoundBytes == Staged<Activations>::kBytes);

constexpr int kTurnColumns = kTileN / kTurns;
CONSTEXPR bool is_ragged_step(int step) { return (step + 1) * kStepK > kK; }

struct SweepMemory {
  u8 rounds[kRounds][kRoundBytes];
  float bias[kTileN];
  float row_factors[kTileM];
};

// One turn's weights as they are loaded.
struct RequestedWeights {
  Slab<Weights> of[kSteps];

  METHOD void request(const KernelArguments& args, const Tile& tile, int column) {
    const GlobalReader<Weights> reader(args, tile, column);
    repeat<kSteps>([&]<int kStep>() INLINED { of[kStep].load(reader.step<is_ragged_step(kStep)>(kStep * kStepK)); });
    pin_schedule();
  }
};

// The same as operands. Weights that must be widened are widened once for all rows.
class HeldWeights {
 public:
  METHOD explicit HeldWeights(const RequestedWeights& weights) {
    repeat<kSteps>([&]<int kStep>() INLINED {
      UNROLL for (int n = 0; n < kFragmentsN; ++n) {
        of_[kStep][n] = to_operand<kWeightFormat>(
            weights.of[kStep].template chunk<is_ragged_step(kStep), kNative>(n, own_k(kStep)));
      }
    });
    pin_schedule();
  }

  // With the fragment of A that starts at `first_row`.
  METHOD Sums times(const SweepMemory& memory, u32 first_row, float global_scale) const {
    Sums sums = {};
    repeat<kSteps>([&]<int kStep>() INLINED {
      constexpr u32 kRound = kStep / kWaveSteps;
      Slab<Activations> slab;
      slab.load(
          Staged<Activations>::Step{memory.rounds[kRound], first_row, kRound * kTileK, kStep % kWaveSteps * kStepK});
      const auto a = to_operand<kAFormat>(slab.chunk<is_ragged_step(kStep), kNative>(0, own_k(kStep)), global_scale);
      repeat<kFragmentsN>([&]<int kN>()
                              INLINED { sums.of[0][kN] = multiply<0, kN>(a, of_[kStep][kN], sums.of[0][kN]); });
    });
    complete(sums);
    return sums;
  }

 private:
  DEVICE int own_k(int step) { return step * kStepK + lane_group() * kChunkK; }

  decltype(to_operand<kWeightFormat>(PackedChunk{})) of_[kSteps][kFragmentsN];
};

// Brings what all waves share into LDS.
DEVICE void hold_rows(const KernelArguments& args, const Epilogue& epilogue, SweepMemory& memory) {
  const Tile& tile = epilogue.tile;
  const Staged<Activations> rows(args, tile);
  const u32 first = lds_address(memory.rounds[0]);
  repeat<kRounds>([&]<int kRound>() INLINED {
    repeat<Staged<Activations>::kCopies>([&]<int kCopy>() INLINED {
      rows.issue<kCopy, is_ragged(kRound)>(kRound * kTileK, first + kRound * kRoundBytes);
    });
  });
  if (epilogue.transform.has_bias()) post_bias(epilogue, memory.bias);
  if constexpr (kHasRowFactors) {
    for (int row = thread_id(); row < kTileM; row += kThreads) memory.row_factors[row] = row_factor(tile, row);
  }
  await_copies<0>();
  barrier();
}

// Calls store(this lane's row, its sums) for each fragment of rows that the tile has.
template <typename Store>
DEVICE void pass_rows(const Tile& tile, const SweepMemory& memory, const HeldWeights& weights, float global_scale,
                      Store store) {
  _Pragma("nounroll") for (int first_row = 0; first_row < tile.rows(); first_row += kFragmentRows) {
    Sums sums = weights.times(memory, first_row, global_scale);
    const int row = first_row + lane_row();
    if constexpr (kHasRowFactors) {
      UNROLL for (int n = 0; n < kFragmentsN; ++n) sums.of[0][n] *= memory.row_factors[row];
    }
    store(row, sums.of[0]);
  }
}

KERNEL(kThreads) fp4jit_multiply(KERNEL_PARAMETERS) {
  SHARED SweepMemory memory;
  const KernelArguments args = KERNEL_ARGUMENTS;
  const Scheduler scheduler(args);
  if (scheduler.is_idle()) return;
  const Tile tile = scheduler.tile();

  int column = Weights::first_row(own_wave());
  RequestedWeights next;
  next.request(args, tile, column);
  const Epilogue epilogue(args, tile);
  const float global_scale = a_global_scale(args);
  hold_rows(args, epilogue, memory);

  const int end = lesser(tile.n_end - tile.n, kTileN);
  _Pragma("nounroll") for (; column < end; column += kTurnColumns) {
    const HeldWeights weights(next);
    if (kTurns > 1 && column + kTurnColumns < end) next.request(args, tile, column + kTurnColumns);
    if (stores_wide(epilogue)) {
      const WideStore output(epilogue, column, memory.bias);
      pass_rows(tile, memory, weights, global_scale,
                [&](int row, const auto& sums) INLINED { output.store(row, sums); });
      continue;
    }
    pass_rows(tile, memory, weights, global_scale, [&](int row, const auto& sums) INLINED {
      UNROLL for (int n = 0; n < kFragmentsN; ++n) {
        store_quad(epilogue, row, column + n * kFragmentRows + lane_group() * 4, bits_as<Quad>(sums[n]));
      }
    });
  }
}
