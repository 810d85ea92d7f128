// The product in double precision on the host, and the error bound that kernels are held to.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/operands.hpp"

namespace fp4jit {

struct Expected {
  double value = 0;      // alpha * sum of a * b, plus the bias
  double magnitude = 0;  // |alpha| * sum of |a * b|
};

// Outputs are numbered as in a dense C[l, m, n].
std::vector<Expected> reference(const Operands& operands);
std::vector<Expected> reference(const Operands& operands, std::span<const std::int64_t> outputs);

// Its parts: a row of an FP4 tensor, a row of A as the product sees it, and their sums. Global scales are left out.
using WideRow = std::vector<double>;
void widen_fp4(const Fp4Shape& shape, const Bytes& codes, const Bytes& scales, std::int64_t batch, std::int64_t index,
               WideRow& row);
void widen_a(const Operands& operands, std::int64_t batch, std::int64_t index, WideRow& row);
Expected dot(const WideRow& a, const WideRow& b);

// The c of the error bound. It grows with K because matrix units truncate as they accumulate.
constexpr double error_factor(std::int64_t k) { return 16 + static_cast<double>(k) / 8; }

// Hopper's FP8 tensor cores cut each of a span's 256 products and 16 partial sums to 13 bits below the largest. That
// much would hide faults, so data without outliers is held to less.
constexpr double error_factor(const Problem& problem, Spread spread) {
  const double fp8 = spread == Spread::ordinary ? 0x1p15 : (256 + 16) * 0x1p11;
  return error_factor(problem.k) + (has_fp8_bound(problem) ? fp8 : 0);
}

// The least c at which |got - want| <= one output ulp + 2^-24 * (c * magnitude + |want|); infinite if there is none.
// The last term is the rounding of adding the bias. NaN must be met by NaN and an infinite sum by any non-finite
// value. A result may overflow to infinity where the bound reaches beyond the output type.
double needed_error_factor(DType out_dtype, const Expected& want, float got);

// Outputs are filled with this before a run. It makes a NaN in fp16 and 3.4e38 in the other types, and unlike 0xFF it
// is not what a NaN from poisoned scratch turns into.
inline constexpr std::uint8_t kOutputPoison = 0x7F;
bool is_poison(DType out_dtype, const void* c, std::int64_t index);

struct Comparison {
  std::optional<std::string> fault;  // how many outputs break the bound, and the first few
  double largest_factor = 0;         // the largest needed_error_factor
};

// `c` is the whole dense output. want[i] belongs to outputs[i], or to output i if none are listed.
Comparison compare(const Operands& operands, const void* c, std::span<const Expected> want,
                   std::span<const std::int64_t> outputs = {});

}  // namespace fp4jit
