// The main loop of the family `wgmma8` where the math warps widen their own weights.
#pragma once
#include "nvidia/folding.hip"
#include "nvidia/fp8_parts.hip"
#include "nvidia/ring.hip"
#include "nvidia/turns.hip"
#include "nvidia/unfolded_step.hip"

using MathWarpsStream = WeightStream;

DEVICE void wgmma(PartSums& sums, const Words<4>& weights, u64 image, int part, int index) {
#define FROM_REGISTERS(tokens) FP8_WGMMA(tokens, "r"(weights[0]), "r"(weights[1]), "r"(weights[2]), "r"(weights[3]))
  FOR_EACH_WGMMA(FROM_REGISTERS)
}

// What one warp holds of kCount steps.
template <int kCount>
class Span {
 public:
  METHOD Span(WeightStream& stream, Slot& slot) {
    stream.next(codes_);
    UNROLL for (int step = 0; step < kCount; ++step, slot.advance(kWavesK)) slots_[step] = slot;
  }

  METHOD void add(const Tile& tile, int first_step, const ActivationRing& ring, const RowFactors& factors,
                  Folding& folding, const Turns& turns, Accumulators& sums) {
    widen(folding.depths_of(codes_, [&] { add_unfolded(tile, first_step, ring, factors, sums); }));
    multiply(tile, ring, turns, folding.factors(), sums);
  }

 private:
  static_assert(kCount <= 2);

  // The warpgroup's multiplies still need this warp afterwards, though its share of them counts for nothing.
  METHOD void add_unfolded(const Tile& tile, int first_step, const ActivationRing& ring, const RowFactors& factors,
                           Accumulators& sums) {
    Slot slot = slots_[0];
#pragma unroll 1
    for (int step = 0; step < kCount; ++step, slot.advance(kWavesK)) {
      ring.wait_until_full(slot);
      add_unfolded_step(tile, first_step + step * kWavesK, widen_step(codes_[0][0], 0, 0), both_scales(codes_[0][0]),
                        ring.image(slot), factors, sums);
      codes_[0][0] = codes_[kCount - 1][0];
    }
  }

  METHOD void widen(u32 depths) {
    UNROLL for (int step = 0; step < kCount; ++step) {
      weights_[step] = widen_step(codes_[step][0], depths, 2 * step);
      UNROLL for (int i = 0; i < 16; ++i) pin(weights_[step].operand[i / 4][i % 4]);
    }
  }

  // An expert's last tile leaves out the parts that it has no rows for.
  METHOD void multiply(const Tile& tile, const ActivationRing& ring, const Turns& turns, const float (&factors)[2],
                       Accumulators& sums) const {
    ring.wait_until_full(slots_);
    turns.take();
    PartSums part_sums;
    UNROLL for (int part = 0; part < kParts; ++part) {
      const bool is_last = part == kParts - 1 || (kGrouped && tile.rows() <= (part + 1) * (kTileM / kParts));
      start_part(part_sums, ring, part);
      if (is_last) turns.pass();
      wait_for_multiplies<0>();
      add_part(part_sums, factors, part, sums);
      if (is_last) break;
    }
    UNROLL for (int step = 0; step < kCount; ++step) ring.release(slots_[step]);
  }

  METHOD void start_part(PartSums& part_sums, const ActivationRing& ring, int part) const {
    begin_multiplies();
    UNROLL for (int i = 0; i < 4 * kCount; ++i) {
      wgmma(part_sums, weights_[i / 4].operand[i % 4], descriptor_of(ring.image(slots_[i / 4])), part, i);
    }
    commit_multiplies();
  }

  LaneWeights codes_[kCount][1];
  Slot slots_[kCount];
  Fp8Weights weights_[kCount];
};

DEVICE void multiply(const Tile& tile, WeightStream& stream, const ActivationRing& ring, Slot& slot, int wave_k,
                     const RowFactors& factors, Accumulators (&sums)[kRowGroups]) {
  Folding folding(factors.keep());
  const Turns turns;
  int step = tile.steps.begin + wave_k;
#pragma unroll 1
  for (; step + (kSpan - 1) * kWavesK < tile.steps.end; step += kSpan * kWavesK) {
    Span<kSpan>(stream, slot).add(tile, step, ring, factors, folding, turns, sums[0]);
  }
  constexpr bool kMayLeaveOne = kSpan > 1 && (kStreamK || kSteps % (kSpan * kWavesK * kSplitK) != 0);
  if (kMayLeaveOne && step < tile.steps.end)
    Span<1>(stream, slot).add(tile, step, ring, factors, folding, turns, sums[0]);
}
