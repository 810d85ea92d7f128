// One step of a wave's product: slabs become MFMA operands, and are multiplied into the wave's sums.
// MXFP4 by MXFP4 or FP8 uses the scaled MFMA. Everything else is widened exactly and uses the 16-bit MFMA.
#pragma once
#include "cdna/slab.hip"

constexpr bool kNative = kWeightFormat == Format::mxfp4 && kAEncoding != AEncoding::wide;
static_assert(kAEncoding == AEncoding::wide || kAFormat == kWeightFormat);

// MXFP4 weights need the range of bf16, so fp16 activations meet them as two bf16 terms.
constexpr DType kWideType = kWeightFormat == Format::mxfp4  ? DType::bf16
                            : kAEncoding == AEncoding::wide ? kAType
                                                            : DType::fp16;
constexpr int kTerms = kAEncoding == AEncoding::wide && kAType != kWideType ? 2 : 1;

// Weights are the MFMA's first operand, so a lane holds four adjacent columns of output row lane_row().
struct Sums {
  Floats of[kFragmentsM][kFragmentsN];
};

struct Slabs {
  Slab<Activations> a;
  Slab<Weights> b;
};

template <DType kType = kAType>
DEVICE PackedChunk quantise(const WideChunk& values, float global_scale) {
  if constexpr (kAFormat == Format::mxfp4) {
    return quantise_mx<kType, kFp4Rule>(values);
  } else {
    return quantise_nv<kType>(values, global_scale);
  }
}

// For the step ahead of a grouped product.
template <DType kType>
DEVICE PackedChunk quantise_pairs(const Words<kChunkK / 2>& pairs) {
  return quantise_mx<kType, kFp4Rule>(bits_as<WideChunk>(pairs));
}

struct Terms {
  WideChunk term[kTerms];
};

template <Format kFormat>
DEVICE auto to_operand(const PackedChunk& packed, float = 1.0f) {
  if constexpr (kNative) {
    return packed;
  } else {
    return Terms{{kFormat == Format::mxfp4 ? widen_mx(packed) : widen_nv<kWideType>(packed)}};
  }
}

template <Format kFormat>
DEVICE Fp8Chunk to_operand(const Fp8Chunk& chunk, float) {
  return chunk;
}

template <Format kFormat>
DEVICE auto to_operand(const WideChunk& values, float global_scale) {
  if constexpr (kAEncoding != AEncoding::wide) {
    return to_operand<kFormat>(quantise(values, global_scale));
  } else {
    Terms terms = {{values}};
    if constexpr (kTerms == 2) split_into_bf16(values, terms.term[0], terms.term[kTerms - 1]);
    return terms;
  }
}

template <int kM, int kN>
DEVICE Floats multiply(const PackedChunk& a, const PackedChunk& b, Floats sums) {
  return mfma_fp4<Slab<Weights>::scale_byte(kN), Slab<Activations>::scale_byte(kM)>(b.codes, b.scales, a.codes,
                                                                                    a.scales, sums);
}

template <int kM, int kN>
DEVICE Floats multiply(const Fp8Chunk& a, const PackedChunk& b, Floats sums) {
  return mfma_fp4_by_fp8<Slab<Weights>::scale_byte(kN)>(b.codes, b.scales, a.piece[0], a.piece[1], a.scale, sums);
}

template <int kM, int kN>
DEVICE Floats multiply(const Terms& a, const Terms& b, Floats sums) {
  UNROLL for (int i = 0; i < 4 * kTerms; ++i) {
    sums = mfma_wide<kWideType>(b.term[0].piece[i % 4], a.term[i / 4].piece[i % 4], sums);
  }
  return sums;
}

// Ends the MFMAs of these sums. It must come before the branches of an epilogue.
DEVICE void complete(const Sums& sums) {
  pin_schedule();
  UNROLL for (const auto& row : sums.of) { UNROLL for (const Floats& fragment : row) compute_here(fragment); }
  idle_states(Activations::kFp8 ? 11 : 7);
  pin_schedule();
}

// A slot is one pair of fragments.
constexpr int kSlots = kFragmentsM * kFragmentsN;

// Adds the step that starts at `k`. chore(slot) runs ahead of each slot, to spread other work among the MFMAs.
template <bool kMayOverrun, typename Chore>
DEVICE void multiply_step(const Slabs& slabs, int k, float global_scale, Sums& sums, Chore chore) {
  const int own_k = k + lane_group() * kChunkK;
  decltype(to_operand<kAFormat>(slabs.a.chunk<kMayOverrun>(0, 0), 1.0f)) a;
  decltype(to_operand<kWeightFormat>(PackedChunk{})) b[kFragmentsN];
  repeat<kSlots>([&]<int kSlot>() INLINED {
    constexpr int kM = kSlot / kFragmentsN, kN = kSlot % kFragmentsN;
    chore.template operator()<kSlot>();
    if constexpr (kN == 0) a = to_operand<kAFormat>(slabs.a.chunk<kMayOverrun, kNative>(kM, own_k), global_scale);
    if constexpr (kM == 0) b[kN] = to_operand<kWeightFormat>(slabs.b.chunk<kMayOverrun, kNative>(kN, own_k));
    sums.of[kM][kN] = multiply<kM, kN>(a, b[kN], sums.of[kM][kN]);
  });
}
