// From the warps' accumulators to the output, where the token groups divide among the warps that share a sum. Each
// keeps its share in registers, adds the others' in a fixed order, and stores it. A warp that sums all of K only
// stores.
#pragma once
#include "nvidia/store.hip"
#include "nvidia/sum_buffer.hip"

class RegisterExchange {
  static constexpr u32 kParts = SumBuffer::kParts;
  static constexpr u32 kShare = kTokenGroups / kParts;
  static constexpr u32 kShareQuads = kRowGroups * kShare * 32;
  static constexpr u32 kQuads = kMathWarps * (kParts - 1) * kShareQuads;
  static_assert(kQuads <= SumBuffer::kRoom);

  using Share = float[kRowGroups][4 * kShare];

 public:
  // Every math thread makes one, at the start.
  METHOD explicit RegisterExchange(u8* shared) : buffer_(shared) {}

  METHOD void finish(const KernelArguments&, const Accumulators (&sums)[kRowGroups], int wave_n, int wave_k,
                     const WarpEpilogue& epilogue) const {
    const u32 part = kParts == 1 ? 0 : SumBuffer::rank_of(epilogue.tile) * kWavesK + wave_k;
    Share own;
    if constexpr (kParts > 1) SumBuffer::wait_for_room();
    hand_out(sums, wave_n, part, own);
    if constexpr (kParts > 1) buffer_.wait_for(kQuads);
    if constexpr (kParts > 1) add_others(inbox(wave_n, wave_k), own);
    store_directly(epilogue, own, part * kShare * 8);
  }

 private:
  // Where a warp finds the others' sums: kShareQuads from each, starting with the part after its own.
  METHOD Quad* inbox(int wave_n, int wave_k) const {
    return buffer_.quads() + (wave_k * kWavesN + wave_n) * (kParts - 1) * kShareQuads + lane_id();
  }

  // Registers are indexed by constants, so each part has code of its own.
  template <u32 kPart = 0>
  METHOD void hand_out(const Accumulators (&sums)[kRowGroups], int wave_n, u32 part, Share& own) const {
    if constexpr (kPart + 1 < kParts) {
      if (part != kPart) return hand_out<kPart + 1>(sums, wave_n, part, own);
    }
    UNROLL for (u32 others = 1; others < kParts; ++others) {
      const u32 owner = (kPart + kParts - others) % kParts;
      Quad* const place = inbox(wave_n, owner % kWavesK) + (others - 1) * kShareQuads;
      UNROLL for (u32 i = 0; i < kRowGroups * kShare; ++i) {
        const float* const from = sums[i / kShare] + 4 * (owner * kShare + i % kShare);
        buffer_.leave(owner / kWavesK, place + 32 * i, {{from[0], from[1], from[2], from[3]}});
      }
    }
    UNROLL for (int group = 0; group < kRowGroups; ++group) {
      UNROLL for (u32 i = 0; i < 4 * kShare; ++i) own[group][i] = sums[group][4 * kPart * kShare + i];
    }
  }

  DEVICE void add_others(const Quad* others, Share& own) {
    UNROLL for (u32 i = 0; i < (kParts - 1) * kShareQuads / 32; ++i) {
      const Quad quad = others[32 * i];
      UNROLL for (int j = 0; j < 4; ++j) own[i / kShare % kRowGroups][i % kShare * 4 + j] += quad.value[j];
    }
  }

  SumBuffer buffer_;
};
