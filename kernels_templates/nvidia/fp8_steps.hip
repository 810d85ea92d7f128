// The main loop of the family `wgmma8`. The FP8 tensor cores keep 13 bits below a sum's first, so each span of kSpan
// steps starts from zero and is added to the sums in fp32, which also applies the weights' scales. To leave registers
// for that, a tile's tokens go in kParts parts.
#pragma once
#include "nvidia/ring.hip"
#include "nvidia/turns.hip"
#include "nvidia/unfolded_step.hip"
#include "nvidia/warpgroup.hip"

static_assert(kRowGroups == 1 && kTokenGroups % kParts == 0 && !kNaturalOrder);

constexpr int kPartSums = 4 * kTokenGroups / kParts;

#define WGMMA(type, use, adds)                                                                                      \
  asm volatile("wgmma.mma_async.sync.aligned." WGMMA_SHAPE ".f32.e5m2." type " " WGMMA_OPERANDS ", " adds ", 1, 1;" \
               : WGMMA_SUMS(use, sums)                                                                              \
               : "r"(weights[0]), "r"(weights[1]), "r"(weights[2]), "r"(weights[3]), "l"(descriptor))

// Later parts claim to read the sums of the one before, or the assembler would give them further registers.
#define WGMMA_OF_PART(type) \
  if (index != 0)           \
    WGMMA(type, "+f", "1"); \
  else if (part != 0)       \
    WGMMA(type, "+f", "0"); \
  else                      \
    WGMMA(type, "=f", "0")

DEVICE void wgmma(float (&sums)[kPartSums], const Words<4>& weights, u64 descriptor, int part, int index) {
  if constexpr (kFoldsMxfp4) {
    WGMMA_OF_PART("e5m2");
  } else {
    WGMMA_OF_PART("e4m3");
  }
}

// What one warp holds of kCount steps.
template <int kCount>
class Span {
 public:
  METHOD Span(WeightStream& stream, Slot& slot) {
    UNROLL for (int step = 0; step < kCount; ++step, slot.advance(kWavesK)) {
      stream.next(codes_[step]);
      slots_[step] = slot;
    }
  }

  METHOD void add(const Tile& tile, int first_step, const ActivationRing& ring, const RowFactors& factors,
                  bool may_fold, const Turns& turns, Accumulators& sums) {
    fold(tile, first_step, ring, factors, may_fold, sums);
    widen();
    multiply(tile, ring, turns, sums);
  }

 private:
  static_assert(kCount <= 2);

  // Where the scales cannot be folded, this adds the span in bf16. The warpgroup's multiplies still need this warp,
  // so it then gives them zeros.
  METHOD void fold(const Tile& tile, int first_step, const ActivationRing& ring, const RowFactors& factors,
                   bool may_fold, Accumulators& sums) {
    const Fold fold = fold_scales(codes_, may_fold);
    top_scales_ = fold.top_scales;
    if (__builtin_expect(fold.holds, 1)) return;
    Slot slot = slots_[0];
#pragma unroll 1
    for (int step = 0; step < kCount; ++step, slot.advance(kWavesK)) {
      ring.wait_until_full(slot);
      add_unfolded_step(tile, first_step + step * kWavesK, codes_[0][0], ring.image(slot), factors, sums);
      codes_[0][0] = codes_[kCount - 1][0];
    }
    top_scales_ = 0;
    UNROLL for (int step = 0; step < kCount; ++step) codes_[step][0] = {};
  }

  METHOD void widen() {
    UNROLL for (int step = 0; step < kCount; ++step) {
      weights_[step] = widen_step(codes_[step][0], top_scales_ - both_scales(codes_[step][0]));
      UNROLL for (int i = 0; i < 16; ++i) pin(weights_[step].operand[i / 4][i % 4]);
    }
  }

  // An expert's last tile leaves out the parts that it has no rows for.
  METHOD void multiply(const Tile& tile, const ActivationRing& ring, const Turns& turns, Accumulators& sums) const {
    constexpr float kShortfall = kFoldsMxfp4 ? kUnfold * kUnfold : kUnfold;
    const float factors[2] = {as_float(top_scales_ << 23) * kShortfall, as_float(top_scales_ >> 16 << 23) * kShortfall};
    ring.wait_until_full(slots_);
    turns.take();
    float part_sums[kPartSums];
    UNROLL for (int part = 0; part < kParts; ++part) {
      const bool is_last = part == kParts - 1 || (kGrouped && tile.rows() <= (part + 1) * (kTileM / kParts));
      start_part(part_sums, ring, part);
      if (is_last) turns.pass();
      wait_for_multiplies<0>();
      add_part(part_sums, factors, sums + part * kPartSums);
      if (is_last) break;
    }
    UNROLL for (int step = 0; step < kCount; ++step) ring.release(slots_[step]);
  }

  METHOD void start_part(float (&part_sums)[kPartSums], const ActivationRing& ring, int part) const {
    begin_multiplies();
    UNROLL for (int i = 0; i < 4 * kCount; ++i) {
      const u64 image = descriptor_of(ring.image(slots_[i / 4]));
      wgmma(part_sums, weights_[i / 4].operand[i % 4], image + (part * (kAtomBytes / kParts) + i % 4 * 32) / 16, part,
            i);
    }
    commit_multiplies();
  }

  DEVICE void add_part(float (&part_sums)[kPartSums], const float (&factors)[2], float* sums) {
    pin(part_sums);
    UNROLL for (int i = 0; i < kPartSums; ++i) {
      sums[i] = fmaf(part_sums[i], factors[i / 2 % 2], sums[i]);
      asm volatile("" : "+f"(sums[i]));
    }
  }

  LaneWeights codes_[kCount][1];
  Slot slots_[kCount];
  u32 top_scales_;
  Fp8Weights weights_[kCount];
};

DEVICE void multiply(const Tile& tile, WeightStream& stream, const ActivationRing& ring, Slot& slot, int wave_k,
                     const RowFactors& factors, Accumulators (&sums)[kRowGroups]) {
  const bool may_fold = factors.keep();
  const Turns turns;
  int step = tile.steps.begin + wave_k;
#pragma unroll 1
  for (; step + (kSpan - 1) * kWavesK < tile.steps.end; step += kSpan * kWavesK) {
    Span<kSpan>(stream, slot).add(tile, step, ring, factors, may_fold, turns, sums[0]);
  }
  constexpr bool kMayLeaveOne = kSpan > 1 && (kStreamK || kSteps % (kSpan * kWavesK * kSplitK) != 0);
  if (kMayLeaveOne && step < tile.steps.end)
    Span<1>(stream, slot).add(tile, step, ring, factors, may_fold, turns, sums[0]);
}
