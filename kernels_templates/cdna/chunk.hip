// A chunk is the 32 values along K that one lane holds. This file converts chunks between FP4 and 16 bits, exactly.
// The hardware conversions are not documented for the E8M0 bytes 0 and 255, so a wave that meets one takes a detour.
#pragma once
#include "cdna/instructions.hip"
#include "common/quantise.hip"

constexpr int kChunkK = 32;

struct PackedChunk {
  Piece codes;
  u32 scales;  // one E8M0 byte, or two E4M3 bytes
};

// Its pieces lie half a step apart, as the MFMA takes them.
struct Fp8Chunk {
  Piece piece[2];
  u32 scale;
};

struct WideChunk {
  Piece piece[4];

  METHOD u32 pair(int index) const { return piece[index / 4][index % 4]; }
  METHOD void set_pair(int index, u32 bits) { piece[index / 4][index % 4] = bits; }
};

DEVICE Vector<u16, 2> magnitudes(u32 pair) { return bits_as<Vector<u16, 2>>(pair & 0x7FFF7FFF); }

// As fp32 bits. Integer order puts NaN above infinity.
template <DType kType>
DEVICE u32 largest_magnitude_bits(const WideChunk& values) {
  Vector<u16, 2> largest = magnitudes(values.pair(0));
  UNROLL for (int i = 1; i < 16; ++i) largest = __builtin_elementwise_max(largest, magnitudes(values.pair(i)));
  return as_bits(pair_value<kType>(greater(largest[0], largest[1]), 0));
}

// Returns a scale byte from 1 to 254 under which the changed values give the same codes.
// Under byte 0, fp16 values are all zero and bf16 values are doubled. Under a NaN scale any codes will do.
DEVICE u32 avoid_extreme_scale(WideChunk& values, u32 byte) {
  constexpr u32 kLeastNormalPair = 0x00800080;
  const auto limit = bits_as<Vector<u16, 2>>(byte == 0 ? kLeastNormalPair : 0);
  const u32 kept = byte == 255 ? 0 : ~0u;
  UNROLL for (int i = 0; i < 16; ++i) {
    const u32 increase = bits_as<u32>(__builtin_elementwise_min(magnitudes(values.pair(i)), limit));
    values.set_pair(i, (values.pair(i) + increase) & kept);
  }
  return lesser(greater(byte, 1), 254);
}

// The 16 bits of the largest magnitude, in half the instructions: bf16 values sort as their bits do when read as fp16.
// It holds if the result reads as a normal fp16 number.
DEVICE u32 quick_largest_magnitude(const WideChunk& values) {
  using Halves = Vector<_Float16, 2>;
  Halves most = bits_as<Halves>(values.pair(0)), least = most;
  UNROLL for (int i = 1; i < 16; ++i) {
    most = __builtin_elementwise_maximum(most, bits_as<Halves>(values.pair(i)));
    least = __builtin_elementwise_minimum(least, bits_as<Halves>(values.pair(i)));
  }
  const Vector<u16, 2> largest = magnitudes(bits_as<u32>(__builtin_elementwise_maximum(most, -least)));
  return greater(largest[0], largest[1]);
}

template <DType kType>
DEVICE Piece narrow(const WideChunk& values, u32 scale_byte) {
  Piece codes = {};
  // Word by word within each byte, since a conversion must not follow the one that wrote its register.
  repeat<16>([&]<int kIndex>() INLINED {
    constexpr int kWord = kIndex % 4, kByte = kIndex / 4;
    // Every byte is replaced, so the word may start as any register that is no longer needed.
    const u32 before = kByte == 0 ? values.piece[kWord][0] : codes[kWord];
    codes[kWord] = narrow_pair<kType, kByte>(before, values.piece[kWord][kByte], as_float(scale_byte << 23));
  });
  return codes;
}

template <DType kType, Rule kScaleRule>
DEVICE PackedChunk quantise_mx(WideChunk values) {
  constexpr u32 kLeastNormalHalf = 0x0400, kInfiniteHalf = 0x7C00;
  const u32 quick = quick_largest_magnitude(values);
  // Normal fp16 bits give a scale byte far from 0 and 255 in both types.
  if (__builtin_expect(any_lane(quick - kLeastNormalHalf >= kInfiniteHalf - kLeastNormalHalf), false)) {
    begin_detour();
    const u32 scale = mx_scale_byte<kScaleRule>(largest_magnitude_bits<kType>(values));
    const u32 divisor = avoid_extreme_scale(values, scale);
    const Piece codes = narrow<kType>(values, divisor);
    keep_branch();
    return {codes, scale};
  }
  const u32 largest = as_bits(pair_value<kType>(quick, 0));
  __builtin_assume(largest < 0x7F800000);
  const u32 scale = mx_scale_byte<kScaleRule>(largest);
  return {narrow<kType>(values, scale), scale};
}

template <DType kType>
DEVICE PackedChunk quantise_nv(const WideChunk& values, float global_scale) {
  PackedChunk packed = {};
  UNROLL for (int half = 0; half < 2; ++half) {
    float block[16];
    UNROLL for (int i = 0; i < 16; ++i) block[i] = pair_value<kType>(values.pair(half * 8 + i / 2), i % 2);
    const QuantisedBlock<16> quantised =
        quantise_nv_block<Rule::vllm>(block, largest_magnitude_bits(block), global_scale);
    packed.codes[2 * half] = quantised.codes[0];
    packed.codes[2 * half + 1] = quantised.codes[1];
    packed.scales |= quantised.scale << (8 * half);
  }
  return packed;
}

// To bf16, with any factor for each half. There is no bf16 multiply, so the products are formed in fp32.
DEVICE WideChunk widen_through_fp32(Piece codes, Vector<float, 2> factors) {
  WideChunk wide;
  repeat<16>([&]<int kPair>() INLINED {
    const auto values = widen_pair<DType::fp32, kPair % 4>(codes[kPair / 4], 1.0f) * factors[kPair / 8];
    wide.set_pair(kPair, round_pair<DType::bf16>(values[0], values[1]));
  });
  return wide;
}

// To bf16, which has the range of E8M0.
DEVICE WideChunk widen_mx(const PackedChunk& packed) {
  if (__builtin_expect(any_lane(packed.scales - 1 >= 254), false)) {
    begin_detour();
    return widen_through_fp32(packed.codes, e8m0_value(packed.scales));
  }
  WideChunk wide;
  repeat<16>([&]<int kPair>() INLINED {
    const float scale = as_float(packed.scales << 23);
    wide.set_pair(kPair, bits_as<u32>(widen_pair<DType::bf16, kPair % 4>(packed.codes[kPair / 4], scale)));
  });
  return wide;
}

// E2M1 times E4M3 has at most 6 significant bits and lies between 2^-10 and 2688, so both types hold it.
template <DType kType>
DEVICE WideChunk widen_nv(const PackedChunk& packed) {
  const Vector<float, 2> scales = e4m3_pair(packed.scales);
  if constexpr (kType == DType::bf16) return widen_through_fp32(packed.codes, scales);
  const auto factors = __builtin_convertvector(scales, Vector<_Float16, 2>);
  WideChunk wide;
  repeat<16>([&]<int kPair>() INLINED {
    const auto values = bits_as<Vector<_Float16, 2>>(widen_pair<DType::fp16, kPair % 4>(packed.codes[kPair / 4], 1.0f));
    wide.set_pair(kPair, bits_as<u32>(values * factors[kPair / 8]));
  });
  return wide;
}

// Writes fp16 values as the sums of two bf16 terms.
DEVICE void split_into_bf16(const WideChunk& values, WideChunk& high, WideChunk& low) {
  UNROLL for (int i = 0; i < 16; ++i) {
    const float first = pair_value<DType::fp16>(values.pair(i), 0), second = pair_value<DType::fp16>(values.pair(i), 1);
    const u32 rounded = round_pair<DType::bf16>(first, second);
    high.set_pair(i, rounded);
    low.set_pair(i, round_pair<DType::bf16>(first - pair_value<DType::bf16>(rounded, 0),
                                            second - pair_value<DType::bf16>(rounded, 1)));
  }
}
