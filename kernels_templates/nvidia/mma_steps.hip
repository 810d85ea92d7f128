// The main loop of the family `mma`: activations that are held in shared memory, and weights that stream past them.
#pragma once
#include "nvidia/activations.hip"
#include "nvidia/mma_sync.hip"

constexpr bool kHoldsWholeSlice = kHeldSteps >= ceil_div(kSteps, kSplitK);
static_assert(!kManyTiles);

// The warps take the held rows of activations in turn, eight at a time.
constexpr int kRowsPerTurn = 8 * kMathWarps;

struct HeldRows {
  const KernelArguments& args;
  const Tile& tile;
  u32 warp;
  Range steps;

  METHOD u32 count() const { return (steps.end - steps.begin) * kTileM; }
  METHOD u32 first(u32 turn) const { return turn * kRowsPerTurn + warp * 8; }
  METHOD bool has(u32 turn) const {
    return turn < ceil_div(kHeldSteps * kTileM, kRowsPerTurn) && first(turn) < count();
  }
  METHOD EightRows<> at(u32 turn) const { return {args, tile, steps.begin, first(turn), count()}; }

  // The first turn stands apart so that its addresses can be ready early.
  METHOD void request(u8* images) const {
    if (has(0)) at(0).request(images);
#pragma unroll 1
    for (u32 turn = 1; has(turn); ++turn) at(turn).request(images);
    commit_copies();
  }

  METHOD void convert(u8* images) const {
    if constexpr (kUsedAsItIs) return;
    const float global_scale = a_global_scale(args);
#pragma unroll 1
    for (u32 turn = 0; has(turn); ++turn) at(turn).convert(images, images, global_scale);
  }
};

// A lane's view of a step's image. A tile of fewer than eight tokens repeats them.
class TokenReader {
 public:
  METHOD explicit TokenReader(u8* image) {
    UNROLL for (int half = 0; half < 2; ++half) {
      places_[half] = kept(shared_address(image) + image_offset(lane_id() % 8 % kTileM, 0, 4 * half + lane_id() / 8));
    }
  }

  // Chunks 4 * half to 4 * half + 3 of eight tokens. Atoms are counted on through the planes.
  METHOD Words<4> load(int token_group, int atom, int half) const {
    Words<4> chunks;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(chunks[0]), "=r"(chunks[1]), "=r"(chunks[2]), "=r"(chunks[3])
                 : "r"(places_[half] + atom * kAtomBytes + token_group * 8 * 128)
                 : "memory");
    return chunks;
  }

  METHOD void advance(int steps) { UNROLL for (int half = 0; half < 2; ++half) places_[half] += steps * kImageBytes; }

 private:
  u32 places_[2];
};

template <bool kExcess>
DEVICE void multiply_step(const LaneWeights (&weights)[kRowGroups], const TokenReader& image,
                          Accumulators (&sums)[kRowGroups]) {
  UNROLL for (int half = 0; half < 2; ++half) {
    WideWord wide[kRowGroups][2];
    widen<kExcess>(weights, 2 * half, wide);
    // A load serves two of the four operands: one word's in natural order, and else one of each word.
    UNROLL for (int load = 0; load < 2 * kPlanes; ++load) {
      UNROLL for (int tokens = 0; tokens < kTokenGroups; ++tokens) {
        const Words<4> chunks =
            kNaturalOrder ? image.load(tokens, load / 2 * 2 + half, load % 2) : image.load(tokens, load, half);
        UNROLL for (int i = 0; i < 2; ++i) {
          UNROLL for (int group = 0; group < kRowGroups; ++group) {
            const Words<4>& operand =
                kNaturalOrder ? wide[group][load % 2].operand[i] : wide[group][i].operand[load % 2];
            mma(sums[group] + 4 * tokens, operand, chunks[2 * i], chunks[2 * i + 1]);
          }
        }
      }
    }
  }
}

// This warp's share of the steps that the images hold.
DEVICE void multiply_held(WeightStream& stream, u8* images, Range steps, int wave_k, Accumulators (&sums)[kRowGroups]) {
  TokenReader image(images + wave_k * kImageBytes);
#pragma unroll 1
  for (int step = steps.begin + wave_k; step < steps.end; step += kWavesK) {
    LaneWeights weights[kRowGroups];
    stream.next(weights);
    if (__builtin_expect(has_excess(weights), 0)) {
      multiply_step<true>(weights, image, sums);
    } else {
      multiply_step<false>(weights, image, sums);
    }
    if constexpr (kMostTurns == 1) break;
    image.advance(kWavesK);
  }
}
