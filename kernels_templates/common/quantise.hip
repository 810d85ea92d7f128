// The quantisation rules. Fused, separate and stand-alone quantisers all take their scales from here.
// A block that holds a NaN or an infinity gets a NaN scale, which turns its row of the product into NaN.
#pragma once
#include "common/numbers.hip"

// Added to the fp32 bits of a magnitude f * 2^p, this carries into the exponent at f >= 1.75, f > 1.5 or f > 1.
CONSTEXPR u32 mx_exponent_bump(Rule rule) {
  switch (rule) {
    case Rule::even: return 0x200000;
    case Rule::rceil: return 0x3FFFFF;
    case Rule::ceil: return 0x7FFFFF;
    case Rule::floor: return 0;
    default: __builtin_unreachable();  // no constant, so it does not compile
  }
}

// The E8M0 byte of a block whose largest magnitude has these fp32 bits.
template <Rule kScaleRule>
DEVICE u32 mx_scale_byte(u32 largest) {
  constexpr u32 kBump = mx_exponent_bump(kScaleRule);
  return largest >= 0x7F800000 ? 255 : greater(static_cast<int>((largest + kBump) >> 23) - 2, 0);
}

// Rounds a magnitude to nearest even in a small format, and returns the code. Adding a large power of two makes
// the fp32 adder do the rounding.
template <int kMantissaBits, int kLeastExponent>
DEVICE u32 round_to_code(float magnitude) {
  constexpr int kLeastField = 127 + kLeastExponent;
  const int field = greater(static_cast<int>(as_bits(magnitude) >> 23), kLeastField);
  const u32 steps = as_bits(magnitude + as_float((field + 23 - kMantissaBits) << 23)) & 0xFF;
  return ((field - kLeastField) << kMantissaBits) + steps;
}

DEVICE float clamped_magnitude(float value, float limit) {
  const float magnitude = as_float(as_bits(value) & 0x7FFFFFFF);
  return magnitude < limit ? magnitude : limit;
}

// Both saturate. The sign survives rounding to zero.
DEVICE u32 e2m1_code(float value) {
  return round_to_code<1, 0>(clamped_magnitude(value, 6.0f)) | as_bits(value) >> 31 << 3;
}
DEVICE u32 e4m3_code(float magnitude) { return round_to_code<3, -6>(clamped_magnitude(magnitude, 448.0f)); }

template <int kCount>
DEVICE u32 largest_magnitude_bits(const float (&values)[kCount]) {
  int largest = 0;
  UNROLL for (int i = 0; i < kCount; ++i) largest = greater(largest, as_bits(values[i]) & 0x7FFFFFFF);
  return largest;
}

template <int kCount>
struct QuantisedBlock {
  Words<ceil_div(kCount, 8)> codes;
  u32 scale;

  // What the code stands for, without a global scale. bf16 holds that exactly.
  template <Format kFormat>
  METHOD float value(int index) const {
    return e2m1_value(codes[index / 8] >> (index % 8 * 4)) * scale_value<kFormat>(scale);
  }
};

// These take all of a block's values or some, and the bits of the whole block's largest magnitude.
template <Rule kScaleRule, int kCount>
DEVICE QuantisedBlock<kCount> quantise_mx_block(const float (&values)[kCount], u32 largest_bits) {
  QuantisedBlock<kCount> block = {{}, mx_scale_byte<kScaleRule>(largest_bits)};
  if (block.scale == 255) return block;
  const float reciprocal = as_float((254 - block.scale) << 23);
  UNROLL for (int i = 0; i < kCount; ++i) block.codes[i / 8] |= e2m1_code(values[i] * reciprocal) << (i % 8 * 4);
  return block;
}

// Each peer's order of operations is kept: bf16 data often lands on ties, where the order decides the code.
template <Rule kScaleRule, int kCount>
DEVICE QuantisedBlock<kCount> quantise_nv_block(const float (&values)[kCount], u32 largest_bits, float global_scale) {
  static_assert(is_one_of(kScaleRule, Rule::modelopt, Rule::vllm));
  if (largest_bits >= 0x7F800000) return {{}, 0x7F};
  const float largest = as_float(largest_bits);
  QuantisedBlock<kCount> block = {};
  float factor;
  if constexpr (kScaleRule == Rule::modelopt) {
    const float wanted = largest / (6.0f * global_scale);
    block.scale = wanted == 0.0f ? 0x38 : greater(e4m3_code(wanted), 1);
    factor = e4m3_value(block.scale) * global_scale;
  } else {
    const float inverse = 1.0f / global_scale;
    block.scale = e4m3_code(inverse * (largest * (1.0f / 6.0f)));
    // Under a zero scale the factor is tiny rather than zero, so negative values keep their sign.
    factor = block.scale == 0 ? 1e-8f : 1.0f / (e4m3_value(block.scale) * (1.0f / inverse));
  }
  UNROLL for (int i = 0; i < kCount; ++i) {
    const float scaled = kScaleRule == Rule::modelopt ? values[i] / factor : values[i] * factor;
    block.codes[i / 8] |= (scaled == 0.0f ? 0 : e2m1_code(scaled)) << (i % 8 * 4);
  }
  return block;
}

// MXFP4 has no global scale.
template <Format kFormat, Rule kScaleRule, int kCount>
DEVICE QuantisedBlock<kCount> quantise_block(const float (&values)[kCount], u32 largest_bits, float global_scale) {
  if constexpr (kFormat == Format::mxfp4) {
    return quantise_mx_block<kScaleRule>(values, largest_bits);
  } else {
    return quantise_nv_block<kScaleRule>(values, largest_bits, global_scale);
  }
}

// The rule for activations: the problem's under MXFP4.
CONSTEXPR Rule activation_rule(Format format, Rule rule) { return format == Format::mxfp4 ? rule : Rule::vllm; }
