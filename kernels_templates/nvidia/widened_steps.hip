// The main loop of the family `wgmma8` where the weights have been widened ahead. The ring then brings both operands,
// and the math warps only move sums.
#pragma once
#include "nvidia/folding.hip"
#include "nvidia/fp8_parts.hip"
#include "nvidia/ring.hip"
#include "nvidia/turns.hip"
#include "nvidia/unfolded_step.hip"

static_assert(kSpan == 2);

struct MathWarpsStream {
  METHOD MathWarpsStream(const KernelArguments&, const Tile&, int, int, u8*) {}
  METHOD u64 first_addresses() const { return 1; }
  METHOD void fill() {}
};

DEVICE void wgmma(PartSums& sums, u64 weights, u64 image, int part, int index) {
#define FROM_IMAGE(tokens) FP8_WGMMA(tokens, "l"(weights + index % 4 * 32 / 16))
  FOR_EACH_WGMMA(FROM_IMAGE)
}

// Two steps from an even one, or else one.
class WidenedSpan {
 public:
  METHOD WidenedSpan(const Tile& tile, const ActivationRing& ring, int step, Slot& slot)
      : tile_(tile),
        ring_(ring),
        step_(step),
        is_pair_((!kStreamK && kSteps % 2 == 0) || (step % 2 == 0 && step + 1 < tile.steps.end)),
        first_(slot) {
    if (is_pair_) slot.advance(1);
    last_ = slot;
    slot.advance(1);
  }

  METHOD int steps() const { return is_pair_ ? 2 : 1; }

  METHOD void add(const RowFactors& row_factors, bool may_fold, const Turns& turns, Accumulators& sums) const {
    ring_.wait_until_full(first_);
    const u32 scales = own_scales(ring_.widened(first_));
    float factors[2] = {factor_under(byte_of(scales, 0)), factor_under(byte_of(scales, 1))};
    if (__builtin_expect(!may_fold || __any_sync(kAllLanes, scales & kIsUnfolded), 0)) {
      add_unfolded(row_factors, sums);
      factors[0] = factors[1] = 0.0f;
    }
    turns.take();
    multiply(factors, turns, sums);
  }

 private:
  METHOD void add_unfolded(const RowFactors& factors, Accumulators& sums) const {
#pragma unroll 1
    for (int step = 0; step < steps(); ++step) {
      const Slot slot = step == 0 ? first_ : last_;
      ring_.wait_until_full(slot);
      Fp8Weights weights;
      UNROLL for (int i = 0; i < 16; ++i) {
        weights.word(i / 8, i % 8) = word_in_image(ring_.widened(slot), own_widened_row(i / 8), i % 8);
      }
      add_unfolded_step(tile_, step_ + step, weights, own_scales(ring_.widened(slot)), ring_.image(slot), factors,
                        sums);
    }
  }

  METHOD void multiply(const float (&factors)[2], const Turns& turns, Accumulators& sums) const {
    PartSums part_sums;
    UNROLL for (int part = 0; part < kParts; ++part) {
      start_step(part_sums, first_, part, 0);
      if (part == 0) ring_.wait_until_full(last_);
      if (is_pair_) start_step(part_sums, last_, part, 4);
      if (part == 0) turns.pass();
      if (part == kParts - 1) {
        wait_for_multiplies<1>();
        ring_.release(first_, is_pair_);
      }
      wait_for_multiplies<0>();
      if (part == kParts - 1) ring_.release(last_);
      add_part(part_sums, factors, part, sums);
    }
  }

  METHOD void start_step(PartSums& part_sums, Slot slot, int part, int first_index) const {
    const u64 weights = descriptor_of(ring_.widened(slot) + warp_id() / 4 * 64 * kStepK);
    begin_multiplies();
    UNROLL for (int i = 0; i < 4; ++i)
        wgmma(part_sums, weights, descriptor_of(ring_.image(slot)), part, first_index + i);
    commit_multiplies();
  }

  const Tile& tile_;
  const ActivationRing& ring_;
  int step_;
  bool is_pair_;
  Slot first_;
  Slot last_;
};

DEVICE void multiply(const Tile& tile, MathWarpsStream&, const ActivationRing& ring, Slot& slot, int,
                     const RowFactors& factors, Accumulators (&sums)[kRowGroups]) {
  const bool may_fold = factors.keep();
  const Turns turns;
#pragma unroll 1
  for (int step = tile.steps.begin; step < tile.steps.end;) {
    const WidenedSpan span(tile, ring, step, slot);
    span.add(factors, may_fold, turns, sums[0]);
    step += span.steps();
  }
}
