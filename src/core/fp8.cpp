// The host's FP8 quantiser. It is written apart from the device's, so that each checks the other.
#include "core/fp8.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>

#include "base/error.hpp"
#include "core/conversion_checks.hpp"
#include "core/names.hpp"
#include "core/problem.hpp"

namespace fp4jit {
namespace {

constexpr int kBlock = block_size(Format::mxfp4);
constexpr float kLargestE4m3 = 448;

// None if any value is NaN or infinite.
std::optional<float> largest_magnitude(std::span<const float> values) {
  if (!std::ranges::all_of(values, [](float value) { return std::isfinite(value); })) return std::nullopt;
  return std::abs(std::ranges::max(values, {}, [](float value) { return std::abs(value); }));
}

void encode(std::span<const float> values, float factor, std::uint8_t* codes) {
  for (const float value : values) *codes++ = std::isfinite(value) ? e4m3_code(value * factor) : 0x7F;
}

// These two return the scale. Under a NaN scale the codes are zeros.
float quantise_token(std::span<const float> values, std::uint8_t* codes) {
  const auto largest = largest_magnitude(values);
  if (!largest) {
    std::fill_n(codes, values.size(), 0);
    return std::numeric_limits<float>::quiet_NaN();
  }
  const float scale = std::max(*largest / kLargestE4m3, 1 / (kLargestE4m3 * 512));
  encode(values, 1 / scale, codes);
  return scale;
}

std::uint8_t quantise_block(std::span<const float> values, Rule rule, std::uint8_t* codes) {
  const auto largest = largest_magnitude(values);
  if (!largest) {
    std::fill_n(codes, values.size(), 0);
    return nan_scale(Format::mxfp4);
  }
  int exponent = 0;
  const float fraction = 2 * std::frexp(*largest, &exponent);
  const int bump = rule == Rule::rceil && fraction > 1.75F ? 1 : 0;
  const int byte = *largest == 0 ? 0 : std::max(0, exponent - 1 + 119 + bump);
  encode(values, e8m0_value(254 - byte), codes);
  return byte;
}

}  // namespace

std::int64_t check_quantise_fp8(std::int64_t rows, std::int64_t k, const void* values, const void* codes,
                                const void* scales, const Fp8Options& options) {
  check_tensor_size("rows", rows, 0, kMaxRows);
  check_tensor_size("K", k, 1, kMaxDepth);
  if (k % kBlock != 0) reject("K = {} is no multiple of {}, which FP8 activations need; pad K with zeros", k, kBlock);
  check_value_type(options.dtype);
  const auto rule = name_of(options.rule);
  if (!is_for_fp8(options.rule)) reject("the rule {} is not for FP8; use token, static, rceil or floor", rule);
  if (options.rule == Rule::static_scale) {
    check_global_scale(options.global_scale);
    if (scales != nullptr) reject("the rule static writes no scales; leave that pointer null");
  } else if (options.global_scale != 1.0F || options.global_scale_device != nullptr) {
    reject("the rule {} chooses its own scales; leave the global scale out, or use the rule static", rule);
  }
  const ValueRows given = value_rows(rows, bytes_of(options.dtype, k), options.row_stride);
  check_regions({{"values", values, given.extent, false},
                 {"codes", codes, static_cast<std::size_t>(rows * k), true},
                 {"scales", scales, static_cast<std::size_t>(rows * fp8_scale_bytes(options.rule, k)), true}});
  return given.stride;
}

void quantize_fp8(std::int64_t rows, std::int64_t k, const void* values, void* codes, void* scales,
                  const Fp8Options& options) {
  const std::int64_t stride = check_quantise_fp8(rows, k, values, codes, scales, options);
  if (options.global_scale_device != nullptr) reject("the host quantiser takes global_scale, not global_scale_device");
  std::vector<float> row(k);
  for (std::int64_t line = 0; line < rows; ++line) {
    const void* const given = static_cast<const std::uint8_t*>(values) + line * stride;
    for (std::int64_t i = 0; i < k; ++i) row[i] = load_value(options.dtype, given, i);
    std::uint8_t* const row_codes = static_cast<std::uint8_t*>(codes) + line * k;
    if (options.rule == Rule::static_scale) {
      encode(row, 1 / options.global_scale, row_codes);
    } else if (options.rule == Rule::token) {
      store_value(DType::fp32, scales, line, quantise_token(row, row_codes));
    } else {
      for (std::int64_t first = 0; first < k; first += kBlock) {
        static_cast<std::uint8_t*>(scales)[(line * k + first) / kBlock] =
            quantise_block(std::span(row).subspan(first, kBlock), options.rule, row_codes + first);
      }
    }
  }
}

Fp8Rows quantised_fp8(std::int64_t rows, std::int64_t k, const void* values, const Fp8Options& options) {
  Fp8Rows result{Bytes(rows * k), Bytes(rows * fp8_scale_bytes(options.rule, k))};
  quantize_fp8(rows, k, values, result.codes.data(), result.scales.empty() ? nullptr : result.scales.data(), options);
  return result;
}

void widen_fp8(Rule rule, const std::uint8_t* codes, const std::uint8_t* scales, std::span<double> values) {
  const double row_scale = rule == Rule::token ? load_value(DType::fp32, scales, 0) : 1;
  for (std::size_t i = 0; i < values.size(); ++i) {
    values[i] = e4m3_value(codes[i]) * (is_mxfp8(rule) ? double{e8m0_value(scales[i / kBlock])} : row_scale);
  }
}

}  // namespace fp4jit
