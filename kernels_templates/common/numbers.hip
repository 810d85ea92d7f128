// Conversions among the number formats, one value or one pair at a time.
#pragma once
#include "common/prelude.hip"

CONSTEXPR bool is_16_bit(DType type) { return is_one_of(type, DType::bf16, DType::fp16); }

#ifdef __AMDGCN__
DEVICE float fp16_value(u32 bits) { return __builtin_bit_cast(_Float16, static_cast<u16>(bits)); }

// Rounds to nearest even; `low` lands in the low half.
template <DType kType>
DEVICE u32 round_pair(float low, float high) {
  static_assert(is_16_bit(kType));
  using Floats = float __attribute__((ext_vector_type(2)));
  using Halves = _Float16 __attribute__((ext_vector_type(2)));
  using Brains = __bf16 __attribute__((ext_vector_type(2)));
  if constexpr (kType == DType::bf16)
    return __builtin_bit_cast(u32, __builtin_convertvector(Floats{low, high}, Brains));
  return __builtin_bit_cast(u32, __builtin_convertvector(Floats{low, high}, Halves));
}
#else
DEVICE float fp16_value(u32 bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(static_cast<u16>(bits)));
  return value;
}

// Rounds to nearest even; `low` lands in the low half.
template <DType kType>
DEVICE u32 round_pair(float low, float high) {
  static_assert(is_16_bit(kType));
  u32 pair;
  if constexpr (kType == DType::bf16) {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
  return pair;
}
#endif

// The low (0) or high (1) half of a pair of bf16 or fp16 values.
template <DType kType>
DEVICE float pair_value(u32 pair, int half) {
  static_assert(is_16_bit(kType));
  if constexpr (kType == DType::bf16) return as_float(half == 0 ? pair << 16 : pair & 0xFFFF0000);
  return fp16_value(half == 0 ? pair : pair >> 16);
}

// Of an array whose DType is known only at run time. Nothing waits for a load until its bits become a value.
DEVICE u32 bits_at(const u8* values, int dtype, i64 index) {
  if (dtype == static_cast<int>(DType::fp32)) return reinterpret_cast<const u32*>(values)[index];
  return reinterpret_cast<const u16*>(values)[index];
}

DEVICE float value_of_bits(u32 bits, int dtype) {
  const float narrow = dtype == static_cast<int>(DType::bf16) ? as_float(bits << 16) : fp16_value(bits);
  return dtype == static_cast<int>(DType::fp32) ? as_float(bits) : narrow;
}

// All loads are under way at once.
template <int kCount, typename IndexOf>
DEVICE void values_at(const u8* values, int dtype, IndexOf index_of, float (&result)[kCount]) {
  u32 bits[kCount];
  if (dtype == static_cast<int>(DType::fp32)) {
    UNROLL for (int i = 0; i < kCount; ++i) bits[i] = reinterpret_cast<const u32*>(values)[index_of(i)];
  } else {
    UNROLL for (int i = 0; i < kCount; ++i) bits[i] = reinterpret_cast<const u16*>(values)[index_of(i)];
  }
  UNROLL for (int i = 0; i < kCount; ++i) result[i] = value_of_bits(bits[i], dtype);
}

constexpr u32 kNanBits = 0x7FC00000;

DEVICE float e2m1_value(u32 code) {
  // The code's bits, placed as an fp16, are its value times 2^-14.
  return fp16_value((code & 8) << 12 | (code & 7) << 9) * 0x1p14f;
}

// Byte 0 is an fp32 subnormal and byte 255 is NaN, so a bare shift is wrong at both ends.
DEVICE float e8m0_value(u32 byte) { return as_float(byte == 0 ? 0x00400000 : byte == 255 ? kNanBits : byte << 23); }

DEVICE float e4m3_value(u32 byte) {
  if ((byte & 0x7F) == 0x7F) return as_float(kNanBits);
  return fp16_value((byte & 0x80) << 8 | (byte & 0x7F) << 7) * 0x1p8f;
}

#if !defined(__AMDGCN__) && __CUDA_ARCH__ >= 890
// Of the two low bytes.
DEVICE u32 e4m3_pair_to_fp16(u32 bytes) {
  u32 pair;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(static_cast<u16>(bytes)));
  return pair;
}

// Of one of a word's four bytes.
DEVICE float e4m3_value_at(u32 word, int index) {
  return pair_value<DType::fp16>(e4m3_pair_to_fp16(word >> index / 2 * 16), index % 2);
}
#else
DEVICE float e4m3_value_at(u32 word, int index) { return e4m3_value(word >> index * 8 & 0xFF); }
DEVICE u32 e4m3_pair_to_fp16(u32 bytes) {
  return round_pair<DType::fp16>(e4m3_value_at(bytes, 0), e4m3_value_at(bytes, 1));
}
#endif

template <Format kScaleFormat>
DEVICE float scale_value(u32 byte) {
  static_assert(is_one_of(kScaleFormat, Format::mxfp4, Format::nvfp4));
  return kScaleFormat == Format::mxfp4 ? e8m0_value(byte) : e4m3_value(byte);
}

// The bits of kCount values in a type of 16 or 32 bits.
template <DType kType, int kCount>
DEVICE Words<kType == DType::fp32 ? kCount : kCount / 2> rounded(const float (&values)[kCount]) {
  Words<kType == DType::fp32 ? kCount : kCount / 2> words;
  if constexpr (kType == DType::fp32) {
    UNROLL for (int i = 0; i < kCount; ++i) words[i] = as_bits(values[i]);
  } else {
    UNROLL for (int i = 0; i < kCount / 2; ++i) words[i] = round_pair<kType>(values[2 * i], values[2 * i + 1]);
  }
  return words;
}
