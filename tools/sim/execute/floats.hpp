// Narrow floating-point formats, written from the instruction set manual. They share nothing with the library's host
// reference, so that one mistake cannot pass on both sides of a test.
#pragma once

#include <algorithm>
#include <cmath>

#include "sim/execute/basics.hpp"

namespace fp4jit::sim {

inline float to_float(u32 bits) { return std::bit_cast<float>(bits); }
inline u32 to_bits(float value) { return std::bit_cast<u32>(value); }
inline double power_of_two(int exponent) { return std::bit_cast<double>(static_cast<u64>(exponent + 1023) << 52); }

// Magnitudes of a format with these mantissa bits and this exponent bias, as if it had no largest value.
template <int kMantissa, int kBias>
struct Magnitude {
  static float decode(u32 code) {
    const u32 exponent = code >> kMantissa;
    const u32 significand = (code & ((1 << kMantissa) - 1)) | (exponent != 0 ? 1 << kMantissa : 0);
    return static_cast<float>(static_cast<i32>(significand)) *
           to_float((std::max(exponent, 1U) + 127 - kBias - kMantissa) << 23);
  }
  // To nearest even: adding a large power of two leaves the rounded significand in the sum's low bits.
  static u32 encode(double value) {
    const double finite = value < 0x1p20 ? value : 0x1p20;
    const int exponent = std::max(static_cast<int>(std::bit_cast<u64>(finite) >> 52) - 1023, 1 - kBias);
    const auto steps = static_cast<u32>(std::bit_cast<u64>(finite + power_of_two(exponent - kMantissa + 52)));
    return steps + (static_cast<u32>(exponent + kBias - 1) << kMantissa);
  }
};

inline float with_sign(float magnitude, u32 sign) { return to_float(to_bits(magnitude) | sign << 31); }
inline u32 sign_of(double value) { return static_cast<u32>(std::bit_cast<u64>(value) >> 63); }

inline float from_f16(u32 bits) {
  const u32 code = bits & 0x7fff;
  return with_sign(code >= 0x7c00 ? to_float(0x7f800000 | code << 13) : Magnitude<10, 15>::decode(code), bits >> 15);
}
inline u32 to_f16(double value) {
  const u32 code = std::isnan(value) ? 0x7e00 : std::min(Magnitude<10, 15>::encode(std::abs(value)), 0x7c00U);
  return code | sign_of(value) << 15;
}

inline float from_bf16(u32 bits) { return to_float(bits << 16); }
inline u32 to_bf16(float value) {
  const u32 bits = to_bits(value);
  return std::isnan(value) ? bits >> 16 | 0x40 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

// E4M3 of the OCP kind. What overflows becomes NaN, as it does while MODE.FP16_OVFL is clear.
inline float from_fp8(u32 bits) {
  return with_sign((bits & 0x7f) == 0x7f ? NAN : Magnitude<3, 7>::decode(bits & 0x7f), bits >> 7);
}
inline u32 to_fp8(double value) {
  return std::min(Magnitude<3, 7>::encode(std::abs(value)), 0x7fU) | sign_of(value) << 7;
}

// E2M1, which saturates and has no NaN.
inline float from_fp4(u32 bits) { return with_sign(Magnitude<1, 1>::decode(bits & 7), bits >> 3); }
inline u32 to_fp4(double value) {
  return std::isnan(value) ? 0 : std::min(Magnitude<1, 1>::encode(std::abs(value)), 7U) | sign_of(value) << 3;
}

inline double from_e8m0(u32 bits) { return (bits & 0xff) == 0xff ? NAN : power_of_two(static_cast<u8>(bits) - 127); }

// An fp16 operand or result. A double holds sums and products of such values well enough to round them once.
struct Half {
  double value;
  Half(double from) : value(from) {}
  operator double() const { return value; }
};

}  // namespace fp4jit::sim
