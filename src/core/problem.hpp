// The independent properties behind a Problem's op, and the rules that every Problem obeys.
#pragma once

#include <cstdint>
#include <string>

#include "fp4jit/types.hpp"

namespace fp4jit {

enum class Activation {
  wide,       // 16 bits, used as it is
  quantised,  // 16 bits, quantised inside the call
  packed,     // FP4 already
};

// Kernels index rows and K with 32 bits, and form byte offsets with 64.
inline constexpr std::int64_t kMaxRows = std::int64_t{1} << 30;
inline constexpr std::int64_t kMaxDepth = std::int64_t{1} << 22;
inline constexpr std::int64_t kMaxBatch = 65535;

constexpr Format format_of(Op op) { return op == Op::mxfp4 || op == Op::mxfp4_w4a16 ? Format::mxfp4 : Format::nvfp4; }

// Values per scale.
constexpr int block_size(Format format) { return format == Format::mxfp4 ? 32 : 16; }

constexpr Activation activation_of(const Problem& problem) {
  if (problem.op == Op::mxfp4_w4a16 || problem.op == Op::nvfp4_w4a16) return Activation::wide;
  return problem.a_dtype == DType::fp4 ? Activation::packed : Activation::quantised;
}

// Bytes that `count` values take. FP4 counts are even.
constexpr std::int64_t bytes_of(DType dtype, std::int64_t count) {
  if (dtype == DType::fp4) return count / 2;
  return count * (dtype == DType::fp32 ? 4 : 2);
}

inline Problem at_m(Problem problem, std::int64_t m) {
  problem.m = m;
  return problem;
}

// Throws unless the problem can be computed. `native` layouts must be resolved first.
void validate(const Problem& problem);

// Resets the fields that do not count, so that equal work has an equal key.
Problem canonical(Problem problem);

// Replaces each `native` layout by the concrete one for these sizes.
Problem resolve_layouts(Problem problem);

// "16x2112x7168", with "xL" for a batch.
std::string shape_text(const Problem& problem);

// "mxfp4 16x2112x7168"
std::string describe(const Problem& problem);

// What tells a problem from others of its op and shape, as in "bf16>bf16 aiter/aiter".
std::string fields_text(const Problem& problem);

}  // namespace fp4jit
