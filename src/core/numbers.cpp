#include "core/numbers.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

namespace fp4jit {
namespace {

struct Encoding {
  int mantissa_bits;
  int least_exponent;  // of a normal number
};

constexpr Encoding kE4m3{3, -6};
constexpr Encoding kFp16{10, -14};
constexpr Encoding kBf16{7, -126};
constexpr Encoding kFp32{23, -126};
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
constexpr float kInfinity = std::numeric_limits<float>::infinity();

int exponent_of(double value) { return static_cast<int>(std::bit_cast<std::uint64_t>(value) >> 52 & 0x7FF) - 1023; }
double power_of_two(int exponent) { return std::bit_cast<double>(static_cast<std::uint64_t>(exponent + 1023) << 52); }

// Both work on finite magnitudes. A mantissa that rounds up to the next power of two carries into the exponent.
std::uint32_t encode(Encoding encoding, float magnitude) {
  const int exponent = std::max(exponent_of(magnitude), encoding.least_exponent);
  const double steps = std::rint(magnitude * power_of_two(encoding.mantissa_bits - exponent));
  return ((exponent - encoding.least_exponent) << encoding.mantissa_bits) + static_cast<std::uint32_t>(steps);
}

float decode(Encoding encoding, std::uint32_t code) {
  const int binade = std::max(static_cast<int>(code >> encoding.mantissa_bits) - 1, 0);
  const std::uint32_t steps = code - (binade << encoding.mantissa_bits);
  return static_cast<float>(steps * power_of_two(binade + encoding.least_exponent - encoding.mantissa_bits));
}

float fp16_value(std::uint16_t bits) {
  const std::uint32_t code = bits & 0x7FFFU;
  const float magnitude = code < 0x7C00 ? decode(kFp16, code) : code == 0x7C00 ? kInfinity : kNan;
  return std::bit_cast<float>(std::bit_cast<std::uint32_t>(magnitude) | (bits & 0x8000U) << 16);
}

std::uint16_t round_to_16_bits(Encoding encoding, std::uint32_t infinity_code, float value) {
  if (std::isnan(value)) return infinity_code | 1U << (encoding.mantissa_bits - 1);
  const std::uint32_t code = std::isinf(value) ? infinity_code : encode(encoding, std::abs(value));
  return std::min(code, infinity_code) | (std::signbit(value) ? 0x8000 : 0);
}

}  // namespace

float e8m0_value(std::uint8_t byte) { return byte == 0xFF ? kNan : static_cast<float>(power_of_two(byte - 127)); }

float e4m3_value(std::uint8_t byte) {
  const float magnitude = (byte & 0x7F) == 0x7F ? kNan : decode(kE4m3, byte & 0x7F);
  return byte < 0x80 ? magnitude : -magnitude;
}

float scale_value(Format format, std::uint8_t byte) {
  return format == Format::mxfp4 ? e8m0_value(byte) : e4m3_value(byte);
}

std::uint8_t e2m1_code(float value) {
  // Counts the midpoints passed. A tie passes where the code above it is even.
  const float size = std::abs(value);
  const int code = static_cast<int>(size > 0.25F) + (size >= 0.75F) + (size > 1.25F) + (size >= 1.75F) + (size > 2.5F) +
                   (size >= 3.5F) + (size > 5.0F);
  return code | static_cast<int>(std::signbit(value)) << 3;
}

std::uint8_t e4m3_code(float value) {
  if (std::isnan(value)) return 0x7F;
  return encode(kE4m3, std::min(std::abs(value), 448.0F)) | (std::signbit(value) ? 0x80 : 0);
}

float load_value(DType dtype, const void* values, std::int64_t index) {
  const auto* bytes = static_cast<const std::uint8_t*>(values);
  if (dtype == DType::fp32) {
    float value = 0;
    std::memcpy(&value, bytes + 4 * index, 4);
    return value;
  }
  std::uint16_t bits = 0;
  std::memcpy(&bits, bytes + 2 * index, 2);
  return dtype == DType::fp16 ? fp16_value(bits) : std::bit_cast<float>(std::uint32_t{bits} << 16);
}

void store_value(DType dtype, void* values, std::int64_t index, float value) {
  auto* bytes = static_cast<std::uint8_t*>(values);
  if (dtype == DType::fp32) {
    std::memcpy(bytes + 4 * index, &value, 4);
    return;
  }
  const std::uint16_t bits =
      dtype == DType::fp16 ? round_to_16_bits(kFp16, 0x7C00, value) : round_to_16_bits(kBf16, 0x7F80, value);
  std::memcpy(bytes + 2 * index, &bits, 2);
}

double ulp(DType dtype, double value) {
  const Encoding encoding = dtype == DType::fp32 ? kFp32 : dtype == DType::fp16 ? kFp16 : kBf16;
  return power_of_two(std::max(exponent_of(value), encoding.least_exponent) - encoding.mantissa_bits);
}

double overflow_limit(DType dtype) { return dtype == DType::fp16 ? 0x1p16 : 0x1p128; }

}  // namespace fp4jit
