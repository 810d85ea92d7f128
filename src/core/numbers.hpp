// The number formats, one value at a time. All rounding is to nearest, ties to even.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "fp4jit/types.hpp"

namespace fp4jit {

using Bytes = std::vector<std::uint8_t>;

inline constexpr std::array<float, 16> kE2m1Values{0.0F,  0.5F,  1.0F,  1.5F,  2.0F,  3.0F,  4.0F,  6.0F,
                                                   -0.0F, -0.5F, -1.0F, -1.5F, -2.0F, -3.0F, -4.0F, -6.0F};

float e8m0_value(std::uint8_t byte);
float e4m3_value(std::uint8_t byte);
float scale_value(Format format, std::uint8_t byte);
constexpr std::uint8_t nan_scale(Format format) { return format == Format::mxfp4 ? 0xFF : 0x7F; }

// Both saturate, and keep the sign of what rounds to zero.
std::uint8_t e2m1_code(float value);
std::uint8_t e4m3_code(float value);

// Element `index` of an array of bf16, fp16 or fp32 values, which need not be aligned.
float load_value(DType dtype, const void* values, std::int64_t index);
void store_value(DType dtype, void* values, std::int64_t index, float value);

// The spacing of bf16, fp16 or fp32 numbers around `value`.
double ulp(DType dtype, double value);

// The power of two just above the type's largest finite number.
double overflow_limit(DType dtype);

}  // namespace fp4jit
