// The main loop of the family `wgmma`: it widens the next 64 values while the tensor cores multiply the last.
#pragma once
#include "nvidia/ring.hip"
#include "nvidia/row_factors.hip"
#include "nvidia/warpgroup.hip"

using MathWarpsStream = WeightStream;

#define WGMMA(tokens, type)                                                                                     \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #tokens "k16.f32." type "." type " " WGMMA_OPERANDS_##tokens \
               ", 1, 1, 1, 0;"                                                                                  \
               : WGMMA_SUMS_##tokens("+f", sums)                                                                \
               : "r"(weights[0]), "r"(weights[1]), "r"(weights[2]), "r"(weights[3]), "l"(descriptor))

#define WGMMA_IF_FITTING(tokens)                                                         \
  if constexpr (tokens == kTokens && kOperandType == DType::bf16) WGMMA(tokens, "bf16"); \
  if constexpr (tokens == kTokens && kOperandType == DType::fp16) WGMMA(tokens, "f16");

template <int kTokens>
DEVICE void wgmma(Accumulators& sums, const Words<4>& weights, u64 descriptor) {
#define IS_FITTING(tokens) tokens == kTokens ||
  static_assert(FOR_EACH_WGMMA(IS_FITTING) false, "the generator has spelled out no wgmma of this height");
  FOR_EACH_WGMMA(WGMMA_IF_FITTING);
}

DEVICE void pin(Accumulators (&sums)[kRowGroups]) {
  UNROLL for (int group = 0; group < kRowGroups; ++group) pin(sums[group]);
}

// Two batches a step at least: a lone one would be widened into the registers that the tensor cores are reading.
constexpr int kBatchWords = 2;

CONSTEXPR int tokens_of_parts(int parts) { return 8 * ceil_div(kTokenGroups * parts, kParts); }

// A tile leaves out the parts that it has no rows for. With a whole loop for each height, the assembler would make
// every wgmma wait for the one before.
template <int kOwnParts = kParts>
DEVICE void start_batch(Accumulators& sums, const WideWord (&wide)[kBatchWords], u64 image, int first_word, int rows) {
  if constexpr (kOwnParts > 1) {
    if (rows <= tokens_of_parts(kOwnParts - 1)) return start_batch<kOwnParts - 1>(sums, wide, image, first_word, rows);
  }
  begin_multiplies();
  UNROLL for (int word = 0; word < kBatchWords; ++word) {
    UNROLL for (int atom = 0; atom < 2 * kPlanes; ++atom) {
      const int block = first_word + word;
      const int offset = kNaturalOrder
                             ? atom / 2 * kPlaneBytes + block / 2 * kAtomBytes + block % 2 * 64 + atom % 2 * 32
                             : atom * kAtomBytes + block * 32;
      wgmma<tokens_of_parts(kOwnParts)>(sums, wide[word].operand[atom % 2], image + offset / 16);
    }
  }
  commit_multiplies();
}

DEVICE void multiply(const Tile& tile, WeightStream& stream, const ActivationRing& ring, Slot& slot, int wave_k,
                     const RowFactors& factors, Accumulators (&sums)[kRowGroups]) {
  const int steps = tile.steps.end - tile.steps.begin;
  factors.keep();
  Slot previous = slot;
  pin(sums);
#pragma unroll 1
  for (int step = wave_k; step < steps; step += kWavesK) {
    LaneWeights weights[kRowGroups];
    stream.next(weights);
    const bool excess = has_excess(weights);
    const u64 image = descriptor_of(ring.image(slot));
    UNROLL for (int batch = 0; batch < 4 / kBatchWords * kRowGroups; ++batch) {
      const int group = batch % kRowGroups;
      const int first_word = batch / kRowGroups * kBatchWords;
      WideWord wide[1][kBatchWords];
      // Warps can differ here, but all four must come to the same wgmma.
      if (__builtin_expect(excess, 0)) {
        widen<true>(&weights[group], first_word, wide);
      } else {
        widen<false>(&weights[group], first_word, wide);
      }
      if (batch == 0) ring.wait_until_full(slot);
      UNROLL for (int i = 0; i < 8 * kBatchWords; ++i) pin(wide[0][i / 8].operand[i / 4 % 2][i % 4]);
      start_batch(sums[group], wide[0], image, first_word, tile.rows());
      wait_for_multiplies<1>();
      if (batch == 0) ring.release(previous, step >= kWavesK);
    }
    previous = slot;
    slot.advance(kWavesK);
  }
  wait_for_multiplies<0>();
  if constexpr (kManyTiles || kNeighbours > 1) ring.release(previous);
  pin(sums);
}
