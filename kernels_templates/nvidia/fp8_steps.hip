// The main loop of the family `wgmma8`. The FP8 tensor cores keep 13 bits below a sum's first, so each step starts from
// zero and is added to the sums in fp32, which also applies the weights' scales. To leave registers for that, a tile's
// tokens go in kParts parts. The next step's weights are widened while the tensor cores work.
#pragma once
#include "nvidia/ring.hip"
#include "nvidia/unfolded_step.hip"
#include "nvidia/warpgroup.hip"

static_assert(kRowGroups == 1 && kTokenGroups % kParts == 0 && !kNaturalOrder);

constexpr int kPartSums = 4 * kTokenGroups / kParts;

#define WGMMA(type, use, adds)                                                                                    \
  asm volatile("wgmma.mma_async.sync.aligned." WGMMA_SHAPE ".f32.e5m2." type " " WGMMA_OPERANDS ", " adds ", 1, 1;" \
               : WGMMA_SUMS(use, sums)                                                                            \
               : "r"(weights[0]), "r"(weights[1]), "r"(weights[2]), "r"(weights[3]), "l"(descriptor))

DEVICE void wgmma(float (&sums)[kPartSums], const Words<4>& weights, u64 descriptor, bool is_first) {
  if constexpr (kFoldsMxfp4) {
    if (is_first) WGMMA("e5m2", "=f", "0");
    if (!is_first) WGMMA("e5m2", "+f", "1");
  } else {
    if (is_first) WGMMA("e4m3", "=f", "0");
    if (!is_first) WGMMA("e4m3", "+f", "1");
  }
}

DEVICE void start_part(float (&sums)[kPartSums], const Fp8Weights& weights, u64 image, int part) {
  begin_multiplies();
  UNROLL for (int i = 0; i < 4; ++i) {
    wgmma(sums, weights.operand[i], image + (part * (kAtomBytes / kParts) + 32 * i) / 16, i == 0);
  }
  commit_multiplies();
}

// A step that was not folded has been added already.
DEVICE void add_part(float (&part_sums)[kPartSums], const Fp8Weights& weights, int part, Accumulators& sums) {
  constexpr float kShortfall = kFoldsMxfp4 ? kUnfold * kUnfold : kUnfold;
  const float factors[2] = {as_float(weights.top_scales << 23) * kShortfall,
                            as_float(weights.top_scales >> 16 << 23) * kShortfall};
  pin(part_sums);
  UNROLL for (int i = 0; i < kPartSums; ++i) {
    float& sum = sums[part * kPartSums + i];
    sum = fmaf(part_sums[i], factors[i / 2 % 2], sum);
    asm volatile("" : "+f"(sum));
  }
}

DEVICE void multiply(const Tile& tile, WeightStream& stream, const ActivationRing& ring, Slot& slot,
                     int wave_k, const RowFactors& factors, Accumulators (&sums)[kRowGroups]) {
  const bool may_fold = factors.keep();
  LaneWeights codes[1];
  Fp8Weights weights;
  stream.next(codes);
  u32 depths = fold_scales(codes[0], may_fold, weights);
  UNROLL for (int quarter = 0; quarter < 4; ++quarter) widen_quarter(codes[0], depths, quarter, weights);
#pragma unroll 1
  for (int step = tile.steps.begin + wave_k; step < tile.steps.end; step += kWavesK) {
    ring.wait_until_full(slot);
    if (__builtin_expect(!weights.is_folded, 0)) {
      add_unfolded_step(tile, step, weights, ring.image(slot), factors, sums[0]);
      weights.top_scales = 0;
    }
    UNROLL for (int i = 0; i < 16; ++i) pin(weights.word(i / 8, i % 8));
    const u64 image = descriptor_of(ring.image(slot));
    Fp8Weights next;
    UNROLL for (int part = 0; part < kParts; ++part) {
      float part_sums[kPartSums];
      start_part(part_sums, weights, image, part);
      // Beyond the last step this finds stale codes, which nothing uses.
      if (part == 0) stream.next(codes);
      if (part == 0) depths = fold_scales(codes[0], may_fold, next);
      UNROLL for (int quarter = 0; quarter < 4; ++quarter) {
        if (((quarter + 1) * kParts + kParts / 2) / 5 != part) continue;
        widen_quarter(codes[0], depths, quarter, next);
        UNROLL for (int i = 0; i < 4; ++i) pin(next.word(quarter / 2, quarter % 2 * 4 + i));
      }
      wait_for_multiplies<0>();
      if (part == kParts - 1) ring.release(slot);
      add_part(part_sums, weights, part, sums[0]);
    }
    weights = next;
    slot.advance(kWavesK);
  }
}
