#pragma once

#include <cstdint>

#include "core/layouts.hpp"
#include "core/problem.hpp"

namespace fp4jit {

struct OperandStrides {
  Strides a;
  Strides b;
  Strides c;
};

// The call's strides with each kDense replaced by its value.
constexpr OperandStrides resolve_strides(const Problem& problem, std::int64_t m, const Arguments& arguments) {
  const auto resolve = [](Strides strides, std::int64_t rows, std::int64_t row_bytes, std::int64_t scale_bytes) {
    if (strides.row == kDense) strides.row = row_bytes;
    // Unsigned, because an absurd stride is refused only after this.
    if (strides.batch == kDense)
      strides.batch = static_cast<std::int64_t>(static_cast<std::uint64_t>(strides.row) * rows);
    if (strides.scale_batch == kDense) strides.scale_batch = scale_bytes;
    return strides;
  };
  const std::int64_t columns = format_of(problem.op) == Format::mxfp4 ? problem.k / 32 : problem.k / 16;
  return {
      resolve(arguments.a_strides, m, bytes_of(problem.a_dtype, problem.k),
              scale_bytes(problem.a_scale_layout, m, columns)),
      resolve(arguments.b_strides, problem.n, problem.k / 2, scale_bytes(problem.b_scale_layout, problem.n, columns)),
      resolve(arguments.c_strides, m, bytes_of(problem.out_dtype, problem.n), 0)};
}

}  // namespace fp4jit
