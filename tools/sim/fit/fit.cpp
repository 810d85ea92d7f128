#include "sim/fit/fit.hpp"

#include <algorithm>
#include <cmath>

#include "lib/least_squares.hpp"

namespace fp4jit::sim {
namespace {

#define FITTED(name) \
  FittedConstant { #name, &Constants::name }
constexpr std::array kFitted{
    FITTED(launch_us),       FITTED(miss_latency_cycles),  FITTED(queue_cycles), FITTED(write_bytes_per_cycle),
    FITTED(bytes_in_flight), FITTED(cycles_per_code_byte), FITTED(clock_droop),
};
#undef FITTED

constexpr double kRotatedCopies = 101;
// The Infinity Cache's latency over HBM's, from a third party's measurements.
constexpr double kCachedLatencyShare = 283.0 / 433;

Constants with_values(Constants constants, const std::vector<double>& values) {
  for (std::size_t i = 0; i < kFitted.size(); ++i) constants.*kFitted.at(i).member = values[i];
  return constants;
}

}  // namespace

std::span<const FittedConstant> fitted_constants() { return kFitted; }

Observation observed(Profile profile, double us, double operand_bytes) {
  const bool cached = kRotatedCopies * operand_bytes < chip::kInfinityCacheBytes;
  if (cached) {
    for (Kind& kind : profile.kinds) kind.hbm_lines = 0;
  }
  return {std::move(profile), us, cached};
}

std::vector<double> log_errors(std::span<const Observation> observations, const Constants& constants) {
  std::vector<double> errors;
  for (const Observation& observation : observations) {
    Counters counters;
    Constants own = constants;
    if (observation.cached) own.miss_latency_cycles *= kCachedLatencyShare;
    estimate(observation.profile, own, counters);
    errors.push_back(std::log(counters.us / observation.us));
  }
  return errors;
}

Constants fit(const std::vector<Observation>& observations, Constants start, int iterations) {
  std::vector<double> values(kFitted.size());
  std::ranges::transform(kFitted, values.begin(), [&](const FittedConstant& fitted) { return start.*fitted.member; });
  const auto errors_of = [&](const std::vector<double>& trial) {
    return log_errors(observations, with_values(start, trial));
  };
  return with_values(start, fit_constants(values, errors_of, iterations));
}

}  // namespace fp4jit::sim
