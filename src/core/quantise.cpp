// The host quantisers. They are written apart from the device's, so that each checks the other.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <span>

#include "base/error.hpp"
#include "core/tensors.hpp"

namespace fp4jit {
namespace {

// Whether a largest magnitude of fraction * 2^p, with the fraction in [1, 2), takes the next scale up.
bool takes_next_scale(Rule rule, float fraction) {
  switch (rule) {
    case Rule::even: return fraction >= 1.75F;
    case Rule::rceil: return fraction > 1.5F;
    case Rule::ceil: return fraction > 1.0F;
    case Rule::floor:
    case Rule::modelopt:
    case Rule::vllm:
    case Rule::token:
    case Rule::static_scale: break;
  }
  return false;
}

// Each of these returns the block's scale byte and leaves its values in units of that scale.
std::uint8_t scale_mx(std::span<float> values, float largest, Rule rule) {
  int exponent = 0;
  const float fraction = 2 * std::frexp(largest, &exponent);
  const int byte = largest == 0 ? 0 : std::max(0, exponent - 1 + 125 + (takes_next_scale(rule, fraction) ? 1 : 0));
  const float reciprocal = e8m0_value(254 - byte);
  for (float& value : values) value *= reciprocal;
  return byte;
}

// These two keep their authors' order of operations, which decides ties. Adding zero turns -0 into +0, as they do.
std::uint8_t scale_modelopt(std::span<float> values, float largest, float global_scale) {
  const float wanted = largest / (6.0F * global_scale);
  const std::uint8_t byte = e4m3_code(wanted == 0 ? 1.0F : std::max(wanted, 0x1p-9F));
  const float step = e4m3_value(byte) * global_scale;
  for (float& value : values) value = value / step + 0.0F;
  return byte;
}

std::uint8_t scale_vllm(std::span<float> values, float largest, float global_scale) {
  const float inverse = 1.0F / global_scale;
  const std::uint8_t byte = e4m3_code(inverse * (largest * (1.0F / 6.0F)));
  // Under a zero scale the factor is tiny rather than zero, so negative values keep their sign.
  const float factor = byte == 0 ? 1e-8F : 1.0F / (e4m3_value(byte) * (1.0F / inverse));
  for (float& value : values) value = value * factor + 0.0F;
  return byte;
}

// Writes the codes and returns the scale byte.
std::uint8_t quantise_block(std::span<float> values, Format format, Rule rule, float global_scale,
                            std::uint8_t* codes) {
  float largest = 0;
  bool finite = true;
  for (const float value : values) {
    largest = std::max(largest, std::abs(value));
    finite &= std::isfinite(value);
  }
  if (!finite) {
    std::memset(codes, 0, values.size() / 2);
    return nan_scale(format);
  }
  const std::uint8_t scale = rule == Rule::modelopt ? scale_modelopt(values, largest, global_scale)
                             : rule == Rule::vllm   ? scale_vllm(values, largest, global_scale)
                                                    : scale_mx(values, largest, rule);
  for (std::size_t i = 0; i < values.size(); i += 2)
    codes[i / 2] = e2m1_code(values[i]) | e2m1_code(values[i + 1]) << 4;
  return scale;
}

}  // namespace

Fp4Shape quantise(const Fp4Shape& shape, const void* values, void* codes, void* scales,
                  const QuantiseOptions& options) {
  const auto [to, rule, row_stride] = check_quantise(shape, values, codes, scales, options);
  if (options.global_scale_device != nullptr) reject("the host quantiser takes global_scale, not global_scale_device");
  std::fill_n(static_cast<std::uint8_t*>(scales), scale_buffer_bytes(to), 0);

  std::array<float, 32> storage{};
  const int size = block_size(to.format);
  Fp4Row row(to);
  for (std::int64_t line = 0; line < to.l * to.rows; ++line) {
    const void* row_values = static_cast<const std::uint8_t*>(values) + line * row_stride;
    for (std::int64_t block = 0; block < blocks_per_row(to); ++block) {
      for (int i = 0; i < size; ++i) storage[i] = load_value(options.dtype, row_values, block * size + i);
      row.scales[block] = quantise_block(std::span(storage).first(size), to.format, rule, options.global_scale,
                                         &row.codes[block * size / 2]);
    }
    row.write(to, codes, scales, line);
  }
  return to;
}

}  // namespace fp4jit
