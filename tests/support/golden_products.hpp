#pragma once

#include <string>
#include <vector>

#include "core/operands.hpp"

namespace fp4jit::test {

// A golden product in one of the layouts that it has.
struct GoldenProduct {
  std::string name;
  Operands operands;  // every batch has only the rows that count
  Bytes c;
  std::vector<double> exact;  // before rounding to the output type
  double tolerance = 0;       // absolute and relative
  Operands padded;            // the same, with B's rows as the case has them: the GEMV task's B has 128
};

std::vector<GoldenProduct> golden_products(std::string_view kind);

// How many outputs miss the tasks' rule |got - want| <= tolerance * (1 + |want|).
std::int64_t count_beyond_tolerance(DType dtype, const Bytes& got, const Bytes& want, double tolerance);

}  // namespace fp4jit::test
