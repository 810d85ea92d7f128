// Each wave loads its own fragments straight into registers, kStages rounds ahead.
// The generator also defines kStreamWeights, kInterleaves and kLoopedRounds.
#pragma once
#include "cdna/global_reader.hip"
#include "cdna/product.hip"

// The loop takes kStages rounds at a time, for as long as it requests no last round. The rest is unrolled.
static_assert(kLoopedRounds % kStages == 0 && (kLoopedRounds == 0 || kLoopedRounds + kStages < kRounds));

// Where kHeld, A comes from an array of HeldStep in LDS.
template <typename HeldStep, bool kHeld>
class RegisterPipeline {
 public:
  METHOD RegisterPipeline(const KernelArguments& args, const Tile& tile, const Wave& wave, const HeldStep* held)
      : weights_(args, tile, Weights::first_row(wave)),
        activations_(args, tile, Activations::first_row(wave)),
        tile_(tile),
        held_(held),
        wave_k_(wave.first_k()) {}

  METHOD void fill() {
    repeat<kStages>([&]<int kRound>() INLINED { request<is_ragged(kRound)>(kRound, round_k(tile_, kRound)); });
  }

  METHOD void run(float global_scale, Sums& sums) {
    _Pragma("nounroll") for (int round = 0; round < kLoopedRounds; round += kStages) {
      UNROLL for (int stage = 0; stage < kStages; ++stage) {
        replace<false>(stage, inner_round_k(tile_, round + stage), inner_round_k(tile_, round + stage + kStages),
                       global_scale, sums);
      }
    }

    repeat<kRounds - kLoopedRounds>([&]<int kIndex>() INLINED {
      constexpr int kRound = kLoopedRounds + kIndex, kAhead = kRound + kStages, kStage = kIndex % kStages;
      if constexpr (kAhead < kRounds) {
        replace<is_ragged(kAhead)>(kStage, round_k(tile_, kRound), round_k(tile_, kAhead), global_scale, sums);
      } else {
        multiply<is_ragged(kRound)>(kStage, round_k(tile_, kRound), global_scale, sums);
      }
    });
    complete(sums);
  }

 private:
  // Loads arrive in order. Activations go first, so that they are converted while the weights are under way.
  template <bool kMayOverrun>
  METHOD void request(int stage, int round_k) {
    UNROLL for (int i = 0; i < kWaveSteps; ++i) {
      if constexpr (!kHeld) stages_[stage][i].a.load(activations_.step<kMayOverrun>(step_k(round_k, i)));
      pin_schedule();
      stages_[stage][i].b.load(weights_.step<kMayOverrun>(step_k(round_k, i)));
    }
    pin_schedule();
  }

  template <bool kMayOverrun>
  METHOD void multiply(int stage, int round_k, float global_scale, Sums& sums) {
    UNROLL for (int i = 0; i < kWaveSteps; ++i) {
      multiply_one<kMayOverrun>(stages_[stage][i], step_k(round_k, i), global_scale, sums, []<int>() {});
    }
  }

  // Multiplies a round that lies within K, and requests the one at `later_k` into its stage.
  template <bool kLaterMayOverrun>
  METHOD void replace(int stage, int round_k, int later_k, float global_scale, Sums& sums) {
    if constexpr (!kInterleaves) {
      multiply<false>(stage, round_k, global_scale, sums);
      return request<kLaterMayOverrun>(stage, later_k);
    }
    UNROLL for (int i = 0; i < kWaveSteps; ++i) {
      Slabs later;
      const auto chore = [&]<int kSlot>() INLINED {
        if constexpr (kSlot > 0) request_freed<kSlot - 1, kLaterMayOverrun>(later, step_k(later_k, i));
      };
      multiply_one<false>(stages_[stage][i], step_k(round_k, i), global_scale, sums, chore);
      chore.template operator()<kSlots>();
      stages_[stage][i] = later;
    }
  }

  METHOD int step_k(int round_k, int step) const { return round_k + wave_k_ + step * kStepK; }

  template <bool kMayOverrun, typename Chore>
  METHOD void multiply_one(Slabs& slabs, int k, float global_scale, Sums& sums, Chore chore) const {
    if constexpr (kHeld) {
      slabs.a.load(held_[static_cast<u32>(k) / kStepK]);
      pin_schedule();
    }
    multiply_step<kMayOverrun>(slabs, k, global_scale, sums, chore);
    pin_schedule();
  }

  // Requests the fragments whose registers this slot was the last to use.
  template <int kSlot, bool kMayOverrun>
  METHOD void request_freed(Slabs& later, int k) const {
    constexpr int kM = kSlot / kFragmentsN, kN = kSlot % kFragmentsN;
    constexpr bool kFreesA = !kHeld && kN == kFragmentsN - 1, kFreesB = kM == kFragmentsM - 1;
    if constexpr (!kFreesA && !kFreesB) return;
    pin_schedule();
    if constexpr (kFreesA) later.a.load(activations_.step<kMayOverrun>(k), kM);
    if constexpr (kFreesB) later.b.load(weights_.step<kMayOverrun>(k), kN);
    pin_schedule();
  }

  GlobalReader<Weights, kStreamWeights> weights_;
  GlobalReader<Activations> activations_;
  const Tile& tile_;
  const HeldStep* held_;
  int wave_k_;
  Slabs stages_[kStages][kWaveSteps];
};
