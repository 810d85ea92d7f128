// The family `tiled`, for many rows of A. Rounds are copied straight into a ring of kStages stages in LDS, and a wave
// reads each step's fragments while it multiplies the step before. A round costs one barrier, ahead of its last step:
//
//   steps but the last    multiply; read the next step
//   barrier               the next round has landed, and every wave has read all of this one
//   last step             multiply; read the next round's first step; copy a later round into this one's stage
#pragma once
#include "cdna/finish.hip"
#include "cdna/images.hip"

constexpr int kCopies = Staged<Weights>::kCopies + Staged<Activations>::kCopies;
constexpr int kStageBytes = Staged<Weights>::kBytes + Staged<Activations>::kBytes;

// The rounds after this one that a round takes care of.
struct Duties {
  bool multiplies_ragged;
  bool reads_next;
  int later_rounds_in_flight;
  bool copies;
  bool copies_ragged;
};

CONSTEXPR Duties duties_of(int round) {
  return {is_ragged(round), round + 1 < kRounds, lesser(kStages - 2, kRounds - 2 - round), round + kStages < kRounds,
          is_ragged(round + kStages)};
}

class LdsPipeline {
 public:
  METHOD LdsPipeline(const KernelArguments& args, const Tile& tile, const Wave& wave, const u8* lds)
      : weights_(args, tile), activations_(args, tile), tile_(tile), wave_(wave), lds_(lds) {}

  METHOD void fill() const {
    repeat<kFilledRounds>([&]<int kRound>() INLINED {
      repeat<kCopies>([&]<int kCopy>() INLINED { copy<kCopy, is_ragged(kRound)>(kRound, kRound); });
    });
  }

  METHOD void read_first_step() {
    await_copies<(kFilledRounds - 1) * kCopies>();
    barrier();
    repeat<kSlots>([&]<int kSlot>() INLINED { read_share<kSlot>(slabs_, 0, 0, 0); });
  }

  template <Duties kDuties>
  METHOD void run_round(int round, u32 stage, float global_scale, Sums& sums) {
    repeat<kSteps>([&]<int kStep>() INLINED {
      constexpr bool kLast = kStep == kSteps - 1;
      if constexpr (kLast && kDuties.reads_next) {
        pin_schedule();
        await_copies<kDuties.later_rounds_in_flight * kCopies>();
        barrier();
      }
      Slabs next;
      const auto chore = [&]<int kSlot>() INLINED {
        pin_schedule();
        if constexpr (!kLast) read_share<kSlot>(next, round, stage, kStep + 1);
        if constexpr (kLast && kDuties.reads_next) read_share<kSlot>(next, round + 1, following(stage), 0);
        if constexpr (kLast && kDuties.copies) copy_share<kSlot, kDuties.copies_ragged>(round + kStages, stage);
      };
      const int k = round_k(tile_, round) + wave_.first_k() + kStep * kStepK;
      multiply_step<kDuties.multiplies_ragged>(slabs_, k, global_scale, sums, chore);
      if constexpr (!kLast || kDuties.reads_next) slabs_ = next;
    });
  }

  DEVICE u32 following(u32 stage) { return stage + 1 == kStages ? 0 : stage + 1; }

 private:
  static constexpr int kFilledRounds = lesser(kStages, kRounds);

  template <int kCopy, bool kMayOverrun>
  METHOD void copy(int round, u32 stage) const {
    const u32 weights = lds_address(lds_) + stage * kStageBytes;
    if constexpr (kCopy < Staged<Weights>::kCopies) {
      weights_.issue<kCopy, kMayOverrun>(round_k(tile_, round), weights);
    } else {
      activations_.issue<kCopy - Staged<Weights>::kCopies, kMayOverrun>(round_k(tile_, round),
                                                                        weights + Staged<Weights>::kBytes);
    }
  }

  template <int kSlot, bool kMayOverrun>
  METHOD void copy_share(int round, u32 stage) const {
    constexpr int kFirst = ceil_div(kSlot * kCopies, kSlots), kEnd = ceil_div((kSlot + 1) * kCopies, kSlots);
    repeat<kEnd - kFirst>([&]<int kIndex>() INLINED { copy<kFirst + kIndex, kMayOverrun>(round, stage); });
  }

  // A fragment of A is read once its predecessor's registers are free; the last cannot wait for that. All weights are
  // needed when the next step starts, so they are read in the first half of this one.
  template <int kSlot>
  METHOD void read_share(Slabs& slabs, int round, u32 stage, int step) const {
    const u8* const weights = lds_ + stage * kStageBytes;
    if constexpr (kSlot % kFragmentsN == 0) {
      constexpr int kM = kSlot / kFragmentsN;
      const auto activations = source<Activations>(weights + Staged<Weights>::kBytes, round, step);
      if constexpr (kM > 0) slabs.a.load(activations, kM - 1);
      if constexpr (kM == kFragmentsM - 1) slabs.a.load(activations, kM);
    }
    constexpr int kPeriod = ceil_div(kFragmentsM, 2);
    if constexpr (kSlot % kPeriod == kPeriod / 2 && kSlot / kPeriod < kFragmentsN) {
      slabs.b.load(source<Weights>(weights, round, step), kSlot / kPeriod);
    }
  }

  template <typename Side>
  METHOD typename Staged<Side>::Step source(const u8* part, int round, int step) const {
    return {part, static_cast<u32>(Side::first_row(wave_)), static_cast<u32>(round_k(tile_, round)),
            static_cast<u32>(wave_.first_k() + step * kStepK)};
  }

  Staged<Weights> weights_;
  Staged<Activations> activations_;
  Tile tile_;
  Wave wave_;
  const u8* lds_;
  Slabs slabs_;
};

// The loop runs for as long as rounds have the same duties. The rest is unrolled.
constexpr int kLoopedRounds = greater(kRounds - kStages - kRagged, 0);

KERNEL(kThreads) fp4jit_multiply(KERNEL_PARAMETERS) {
  SHARED u8 lds[greater(kStages * kStageBytes, kFinishBytes)];
  const KernelArguments args = at_own_batch(KERNEL_ARGUMENTS);
  const Tile tile = scheduled_tile(args);
  const Wave wave = own_wave();

  LdsPipeline pipeline(args, tile, wave, lds);
  pipeline.fill();
  const Epilogue epilogue(args, tile.batch);
  const float global_scale = quantiser_global_scale(args);
  Sums sums = {};
  pipeline.read_first_step();

  if constexpr (kLoopedRounds > 0) {
    u32 stage = 0;
    _Pragma("nounroll") for (int round = 0; round < kLoopedRounds; ++round) {
      pipeline.run_round<duties_of(0)>(round, stage, global_scale, sums);
      stage = LdsPipeline::following(stage);
    }
  }
  repeat<kRounds - kLoopedRounds>([&]<int kIndex>() INLINED {
    constexpr int kRound = kLoopedRounds + kIndex;
    pipeline.run_round<duties_of(kRound)>(kRound, kRound % kStages, global_scale, sums);
  });

  barrier();
  finish(args, tile, wave, epilogue, sums, lds);
}
