// The family `direct`, for few rows of A. No weight is used by two waves of a workgroup, so each wave loads its own
// fragments straight into registers, kStages rounds ahead, and waves meet only to add their sums.
// The generator also defines kStreamWeights and kLoopedRounds.
#pragma once
#include "cdna/finish.hip"
#include "cdna/global_reader.hip"
#include "cdna/row_factors.hip"

class RegisterPipeline {
 public:
  METHOD RegisterPipeline(const KernelArguments& args, const Tile& tile, const Wave& wave)
      : weights_(args, tile, Weights::first_row(wave)),
        activations_(args, tile, Activations::first_row(wave)),
        wave_k_(wave.first_k()) {}

  // Loads arrive in order. Activations go first, so that they are converted while the weights are under way.
  template <bool kMayOverrun>
  METHOD void request(int stage, int round_k) {
    UNROLL for (int i = 0; i < kWaveSteps; ++i) {
      stages_[stage][i].a.load(activations_.step<kMayOverrun>(step_k(round_k, i)));
      pin_schedule();
      stages_[stage][i].b.load(weights_.step<kMayOverrun>(step_k(round_k, i)));
    }
    pin_schedule();
  }

  template <bool kMayOverrun>
  METHOD void multiply(int stage, int round_k, float global_scale, Sums& sums) const {
    UNROLL for (int i = 0; i < kWaveSteps; ++i) {
      multiply_step<kMayOverrun>(stages_[stage][i], step_k(round_k, i), global_scale, sums, []<int>() {});
      pin_schedule();
    }
  }

 private:
  METHOD int step_k(int round_k, int step) const { return round_k + wave_k_ + step * kStepK; }

  GlobalReader<Weights, kStreamWeights> weights_;
  GlobalReader<Activations> activations_;
  int wave_k_;
  Slabs stages_[kStages][kWaveSteps];
};

// The loop takes kStages rounds at a time, for as long as it requests no last round. The rest is unrolled.
static_assert(kLoopedRounds % kStages == 0 && (kLoopedRounds == 0 || kLoopedRounds + kStages < kRounds));

KERNEL(kThreads) fp4jit_multiply(KERNEL_PARAMETERS) {
  SHARED u8 lds[kFinishBytes];
  const KernelArguments args = KERNEL_ARGUMENTS;
  const Scheduler scheduler(args);
  if (scheduler.is_idle()) return;
  const Tile tile = scheduler.tile();
  const Wave wave = own_wave();

  RegisterPipeline pipeline(args, tile, wave);
  repeat<kStages>([&]<int kRound>() INLINED { pipeline.request<is_ragged(kRound)>(kRound, round_k(tile, kRound)); });

  const Epilogue epilogue = prepare_finish(args, tile);
  const float global_scale = a_global_scale(args);
  const RowFactors factors(tile, wave);
  Sums sums = {};

  _Pragma("nounroll") for (int round = 0; round < kLoopedRounds; round += kStages) {
    UNROLL for (int stage = 0; stage < kStages; ++stage) {
      pipeline.multiply<false>(stage, inner_round_k(tile, round + stage), global_scale, sums);
      pipeline.request<false>(stage, inner_round_k(tile, round + stage + kStages));
    }
  }

  repeat<kRounds - kLoopedRounds>([&]<int kIndex>() INLINED {
    constexpr int kRound = kLoopedRounds + kIndex, kAhead = kRound + kStages, kStage = kIndex % kStages;
    pipeline.multiply<is_ragged(kRound)>(kStage, round_k(tile, kRound), global_scale, sums);
    if constexpr (kAhead < kRounds) pipeline.request<is_ragged(kAhead)>(kStage, round_k(tile, kAhead));
  });

  factors.apply(sums);
  finish(args, tile, wave, epilogue, sums, lds);
}
