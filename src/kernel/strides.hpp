#pragma once

#include <bit>
#include <cstdint>

#include "core/layouts.hpp"
#include "core/problem.hpp"

namespace fp4jit {

struct OperandStrides {
  Strides a;
  Strides b;
  Strides c;
};

// Block sizes are powers of two, so a warm call need not divide.
constexpr std::int64_t scales_per_row(const Problem& problem, Format format) {
  return problem.k >> std::countr_zero(static_cast<unsigned>(block_size(format)));
}

// The call's strides with each kDense replaced by its value.
inline OperandStrides resolve_strides(const Problem& problem, std::int64_t m, const Arguments& arguments) {
  const auto resolve = [](Strides strides, std::int64_t rows, std::int64_t row_bytes, std::int64_t scale_bytes) {
    if (strides.row == kDense) strides.row = row_bytes;
    // Unsigned, because an absurd stride is refused only after this.
    if (strides.batch == kDense)
      strides.batch = static_cast<std::int64_t>(static_cast<std::uint64_t>(strides.row) * rows);
    if (strides.scale_batch == kDense) strides.scale_batch = scale_bytes;
    return strides;
  };
  // A lone batch never steps to the next one's scales, so most calls skip their padding rules.
  std::int64_t a_scale_bytes = 0;
  std::int64_t b_scale_bytes = 0;
  if (problem.l > 1) [[unlikely]] {
    if (problem.a_dtype == DType::fp8) a_scale_bytes = m * fp8_scale_bytes(rule_of(problem), problem.k);
    if (problem.a_dtype == DType::fp4) {
      a_scale_bytes = scale_bytes(problem.a_scale_layout, m, scales_per_row(problem, a_format_of(problem.op)));
    }
    b_scale_bytes = scale_bytes(problem.b_scale_layout, problem.n, scales_per_row(problem, format_of(problem.op)));
  }
  return {resolve(arguments.a_strides, m, bytes_of(problem.a_dtype, problem.k), a_scale_bytes),
          resolve(arguments.b_strides, problem.n, problem.k / 2, b_scale_bytes),
          resolve(arguments.c_strides, m, bytes_of(problem.out_dtype, output_columns(problem)), 0)};
}

}  // namespace fp4jit
