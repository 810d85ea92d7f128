// A grouped or an activated product in double precision on the host, a few outputs at a time.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/grouped_operands.hpp"
#include "core/reference.hpp"

namespace fp4jit {

// A value before it is rounded or quantised, and how far the error bound of its sums lets a kernel's stray.
struct Bounded {
  double value = 0;
  double error = 0;
};

// The row of A that this row of C takes, as the product sees it.
WideRow input_of(const GroupedOperands& operands, const GroupedRow& row);

std::vector<Bounded> outputs_of(const GroupedOperands& operands, const WideRow& input, std::int64_t expert,
                                std::int64_t first, std::int64_t count);

// Whether `got` can be the value, rounded to this type.
bool is_within(DType dtype, const Bounded& want, double got);

enum class BlockMatch {
  exact,  // it is what quantising the reference gives
  near,   // a step from that at most, as where a value lies at a tie
  wrong,
};

// For one block that a layer's first product has quantised. `got` leaves out the global scale.
BlockMatch match_block(const GroupedOperands& operands, std::span<const Bounded> want, std::span<const double> got);

}  // namespace fp4jit
