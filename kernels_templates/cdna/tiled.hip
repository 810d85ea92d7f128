// The family `tiled`, for many rows of A. Rounds are copied straight into a ring of kStages stages in LDS, and a wave
// reads each step's fragments while it multiplies the step before. A round costs one barrier, ahead of its last step:
//
//   steps but the last    multiply; read the next step
//   barrier               the next round has landed, and every wave has read all of this one
//   last step             multiply; read the next round's first step; copy a later round into this one's stage
//
// With two stages, no copy is in flight at that barrier. kStaggered closes the gap:
// A is read only just ahead of its use and changes stage at a second barrier, while the weights' copies are under way.
// The generator also defines kStaggered, kLoopedRounds, and a round's kCopies for each wave and kStageBytes.
#pragma once
#include "cdna/finish.hip"
#include "cdna/held_scales.hip"
#include "cdna/images.hip"
#include "cdna/row_factors.hip"

constexpr int kRingBytes = kStages * kStageBytes;
constexpr int kWeightCopies = Staged<Weights>::kCopies;
static_assert(kCopies == kWeightCopies + Staged<Activations>::kCopies);
static_assert(kStageBytes == Staged<Weights>::kBytes + Staged<Activations>::kBytes);

// How many fragments of A a wave holds when a step starts, and the slot of a last step at which it leaves their stage.
constexpr int kReadAhead = kStaggered ? 2 : kFragmentsM;
constexpr int kActivationsTurn = (kFragmentsM - kReadAhead) * kFragmentsN;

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
    const HeldScales held(tile_);
    repeat<kFilledRounds>([&]<int kRound>() INLINED {
      repeat<kCopies>([&]<int kCopy>() INLINED { copy<kCopy, is_ragged(kRound)>(kRound, kRound); });
      if constexpr (Activations::kHeldScales && kRound == 0) held.request(lds_address(lds_) + kRingBytes);
    });
  }

  METHOD void read_first_step() {
    meet<(kFilledRounds - 1) * kCopies>();
    slabs_.b.load(source<Weights>({0, 0, 0}));
    UNROLL for (int m = 0; m < kReadAhead; ++m) slabs_.a.load(source<Activations>({0, 0, 0}), m);
  }

  template <Duties kDuties>
  METHOD void run_round(int round, u32 stage, float global_scale, Sums& sums) {
    repeat<kWaveSteps>([&]<int kStep>() INLINED {
      constexpr bool kLast = kStep == kWaveSteps - 1;
      constexpr bool kHasNext = !kLast || kDuties.reads_next;
      const Position now = {round, stage, kStep};
      const Position then = kLast ? Position{round + 1, following(stage), 0} : Position{round, stage, kStep + 1};
      Slabs next;
      const auto chore = [&]<int kSlot>() INLINED {
        pin_schedule();
        if constexpr (kLast && kHasNext) turn_over<kSlot, kDuties>();
        if constexpr (kSlot % kFragmentsN == 0) read_activations<kSlot / kFragmentsN, kHasNext>(next, now, then);
        if constexpr (kHasNext) read_weights<kSlot>(next, then);
        if constexpr (kLast && kDuties.copies) copy_share<kSlot, kDuties.copies_ragged>(round + kStages, stage);
      };
      const int k = round_k(tile_, round) + wave_.first_k() + kStep * kStepK;
      multiply_step<kDuties.multiplies_ragged>(slabs_, k, global_scale, sums, chore);
      if constexpr (kHasNext) slabs_ = next;
    });
  }

  DEVICE u32 following(u32 stage) { return stage + 1 == kStages ? 0 : stage + 1; }

 private:
  static constexpr int kFilledRounds = lesser(kStages, kRounds);

  struct Position {
    int round;
    u32 stage;
    int step;
  };

  template <int kPending>
  DEVICE void meet() {
    await_copies<kPending>();
    barrier();
  }

  // In a round's last step, an operand moves on to the next round's stage. Weights are copied ahead of activations.
  template <int kSlot, Duties kDuties>
  DEVICE void turn_over() {
    constexpr int kLater = kDuties.later_rounds_in_flight * kCopies;
    if constexpr (kSlot == 0) meet<kLater + (kStaggered ? kCopies - kWeightCopies : 0)>();
    if constexpr (kStaggered && kSlot == kActivationsTurn) meet<kLater + (kDuties.copies ? kWeightCopies : 0)>();
  }

  template <int kCopy, bool kMayOverrun>
  METHOD void copy(int round, u32 stage) const {
    const u32 weights = lds_address(lds_) + stage * kStageBytes;
    if constexpr (kCopy < kWeightCopies) {
      weights_.issue<kCopy, kMayOverrun>(round_k(tile_, round), weights);
    } else {
      activations_.issue<kCopy - kWeightCopies, kMayOverrun>(round_k(tile_, round), weights + Staged<Weights>::kBytes);
    }
  }

  // Copies are spread evenly over the slots in which their stage is free.
  CONSTEXPR int copies_before(int slot) {
    if (!kStaggered) return ceil_div(slot * kCopies, kSlots);
    if (slot <= kActivationsTurn)
      return lesser(ceil_div(2 * slot * kWeightCopies, greater(kActivationsTurn, 1)), kWeightCopies);
    return kWeightCopies + ceil_div((slot - kActivationsTurn) * (kCopies - kWeightCopies), kSlots - kActivationsTurn);
  }

  template <int kSlot, bool kMayOverrun>
  METHOD void copy_share(int round, u32 stage) const {
    constexpr int kFirst = copies_before(kSlot);
    repeat<copies_before(kSlot + 1) - kFirst>([&]<int kIndex>()
                                                  INLINED { copy<kFirst + kIndex, kMayOverrun>(round, stage); });
  }

  // Runs ahead of the MFMAs of fragment kM. Without kStaggered, a fragment is read once its predecessor's registers
  // are free; the last cannot wait for that.
  template <int kM, bool kHasNext>
  METHOD void read_activations(Slabs& next, const Position& now, const Position& then) {
    if constexpr (kM + kReadAhead < kFragmentsM) {
      slabs_.a.load(source<Activations>(now), kM + kReadAhead);
    } else if constexpr (kHasNext && kStaggered) {
      next.a.load(source<Activations>(then), kM + kReadAhead - kFragmentsM);
    } else if constexpr (kHasNext) {
      if constexpr (kM > 0) next.a.load(source<Activations>(then), kM - 1);
      if constexpr (kM == kFragmentsM - 1) next.a.load(source<Activations>(then), kM);
    }
  }

  // All weights are needed when the next step starts, so they are read in the first half of this one.
  template <int kSlot>
  METHOD void read_weights(Slabs& next, const Position& then) const {
    constexpr int kPeriod = ceil_div(kFragmentsM, 2);
    if constexpr (kSlot % kPeriod == kPeriod / 2 && kSlot / kPeriod < kFragmentsN) {
      next.b.load(source<Weights>(then), kSlot / kPeriod);
    }
  }

  template <typename Side>
  METHOD typename Staged<Side>::Step source(const Position& at) const {
    const u8* const part = lds_ + at.stage * kStageBytes + (__is_same(Side, Weights) ? 0 : Staged<Weights>::kBytes);
    return {part, static_cast<u32>(Side::first_row(wave_)), static_cast<u32>(round_k(tile_, at.round)),
            static_cast<u32>(wave_.first_k() + at.step * kStepK), lds_ + kRingBytes};
  }

  Staged<Weights> weights_;
  Staged<Activations> activations_;
  Tile tile_;
  Wave wave_;
  const u8* lds_;
  Slabs slabs_;
};

// The loop runs for as long as rounds have the same duties. The rest is unrolled.
static_assert(kLoopedRounds == 0 || kLoopedRounds + kStages + kRagged <= kRounds);

KERNEL(kThreads) fp4jit_multiply(KERNEL_PARAMETERS) {
  SHARED u8 lds[greater(kRingBytes + kTileM * kHeldRowBytes, kFinishBytes)];
  const KernelArguments args = KERNEL_ARGUMENTS;
  const Scheduler scheduler(args);
  if (scheduler.is_idle()) return;
  const Tile tile = scheduler.tile();
  const Wave wave = own_wave();

  LdsPipeline pipeline(args, tile, wave, lds);
  pipeline.fill();
  const Epilogue epilogue = prepare_finish(args, tile);
  const PlainOutput plain(epilogue);
  const float global_scale = a_global_scale(args);
  const RowFactors factors(tile, wave);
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
  complete(sums);

  factors.apply(sums);
  barrier();
  finish(args, tile, wave, epilogue, plain, sums, lds);
}
