// FP8 activations on the host.
#pragma once

#include <cstdint>
#include <span>

#include "core/numbers.hpp"
#include "fp4jit/tensors.hpp"

namespace fp4jit {

// Throws for what is wrong with a call of quantize_fp8. Returns the stride of the values' rows.
std::int64_t check_quantise_fp8(std::int64_t rows, std::int64_t k, const void* values, const void* codes,
                                const void* scales, const Fp8Options& options);

struct Fp8Rows {
  Bytes codes;
  Bytes scales;
};

Fp8Rows quantised_fp8(std::int64_t rows, std::int64_t k, const void* values, const Fp8Options& options);

// What one row's codes and scales stand for, without a static scale.
void widen_fp8(Rule rule, const std::uint8_t* codes, const std::uint8_t* scales, std::span<double> values);

}  // namespace fp4jit
