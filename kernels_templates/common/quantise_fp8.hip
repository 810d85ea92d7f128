// The rules for FP8 activations. Every quantiser on the device takes them from here.
// NaN or infinity makes the scale of its row or block NaN, or under a static scale its own code.
#pragma once
#include "common/quantise.hip"

constexpr float kLargestE4m3 = 448.0f;
constexpr u32 kInfinityBits = 0x7F800000;

CONSTEXPR bool is_mxfp8(Rule rule) { return is_one_of(rule, Rule::rceil, Rule::floor); }

// Of four values, the first in the low byte. They saturate, and NaN gives any code.
DEVICE u32 e4m3_codes(float first, float second, float third, float fourth) {
#ifdef __AMDGCN__
  const auto limited = [](float value) { return __builtin_amdgcn_fmed3f(value, -kLargestE4m3, kLargestE4m3); };
  const u32 low = __builtin_amdgcn_cvt_pk_fp8_f32(limited(first), limited(second), 0, false);
  return __builtin_amdgcn_cvt_pk_fp8_f32(limited(third), limited(fourth), low, true);
#elif __CUDA_ARCH__ >= 890
  u32 codes;
  asm("{.reg .b16 l, h; cvt.rn.satfinite.e4m3x2.f32 l, %2, %1; cvt.rn.satfinite.e4m3x2.f32 h, %4, %3; mov.b32 %0, {l, "
      "h};}"
      : "=r"(codes)
      : "f"(first), "f"(second), "f"(third), "f"(fourth));
  return codes;
#else
  const auto code = [](float value) { return e4m3_code(value) | as_bits(value) >> 31 << 7; };
  return code(first) | code(second) << 8 | code(third) << 16 | code(fourth) << 24;
#endif
}

// Of a row whose largest magnitude has these fp32 bits.
DEVICE float token_scale(u32 largest) {
  constexpr float kLeast = 1.0f / (kLargestE4m3 * 512.0f);
  const float scale = as_float(largest) / kLargestE4m3;
  return largest >= kInfinityBits ? as_float(kNanBits) : scale < kLeast ? kLeast : scale;
}

template <int kCount>
struct Fp8Block {
  Words<kCount / 4> codes;
  u32 scale;  // E8M0: 1 unless the rule is MXFP8's

  // Without the row's scale. bf16 holds it exactly.
  METHOD float value(int index) const { return e4m3_value_at(codes[index / 4], index % 4) * e8m0_value(scale); }
};

// Takes all of a block's values or some, the bits of the whole block's largest magnitude, and one over the row's scale.
template <Rule kScaleRule, int kCount>
DEVICE Fp8Block<kCount> quantise_fp8_block(const float (&values)[kCount], u32 largest, float reciprocal) {
  Fp8Block<kCount> block = {{}, 127};
  if constexpr (is_mxfp8(kScaleRule)) {
    constexpr u32 kBump = kScaleRule == Rule::rceil ? 0x1FFFFF : 0;  // carries above 1.75
    if (largest >= kInfinityBits) return {{}, 255};
    block.scale = greater(static_cast<int>((largest + kBump) >> 23) - 8, 0);
    reciprocal = as_float((254 - block.scale) << 23);
  }
  if (kScaleRule == Rule::token && reciprocal != reciprocal) return block;
  UNROLL for (int i = 0; i < kCount; i += 4) {
    block.codes[i / 4] = e4m3_codes(values[i] * reciprocal, values[i + 1] * reciprocal, values[i + 2] * reciprocal,
                                    values[i + 3] * reciprocal);
  }
  if (kScaleRule == Rule::static_scale && __builtin_expect(largest >= kInfinityBits, 0)) {
    UNROLL for (int i = 0; i < kCount; ++i) {
      if ((as_bits(values[i]) & kInfinityBits) != kInfinityBits) continue;
      block.codes[i / 4] = (block.codes[i / 4] & ~(0xFFu << i % 4 * 8)) | 0x7Fu << i % 4 * 8;
    }
  }
  return block;
}
