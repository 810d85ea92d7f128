// Least squares for the timing model's constants.
#pragma once

#include "sim/timing/model.hpp"

namespace fp4jit::sim {

struct Observation {
  Profile profile;
  double us = 0;        // measured
  bool cached = false;  // the operands came from the Infinity Cache
};

// AMD times a kernel over at most 101 copies of its operands, so small ones never leave the Infinity Cache.
Observation observed(Profile profile, double us, double operand_bytes);

struct FittedConstant {
  const char* name;
  double Constants::* member;
};
std::span<const FittedConstant> fitted_constants();

// log(estimate / measurement) for each.
std::vector<double> log_errors(std::span<const Observation> observations, const Constants& constants);

// Minimises the log errors, with less weight on outliers.
Constants fit(const std::vector<Observation>& observations, Constants start, int iterations);

}  // namespace fp4jit::sim
