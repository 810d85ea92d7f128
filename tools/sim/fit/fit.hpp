// Least squares for the timing model's constants.
#pragma once

#include "sim/timing/model.hpp"

namespace fp4jit::sim {

struct Observation {
  Profile profile;
  double us = 0;  // measured
};

struct FittedConstant {
  const char* name;
  double Constants::* member;
};
std::span<const FittedConstant> fitted_constants();

// log(estimate / measurement) for each.
std::vector<double> log_errors(const std::vector<Observation>& observations, const Constants& constants);

// Minimises the log errors, with less weight on outliers.
Constants fit(const std::vector<Observation>& observations, Constants start, int iterations);

}  // namespace fp4jit::sim
