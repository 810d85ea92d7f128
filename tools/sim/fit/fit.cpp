#include "sim/fit/fit.hpp"

#include <cmath>
#include <numeric>

namespace fp4jit::sim {
namespace {

#define FITTED(name) \
  FittedConstant { #name, &Constants::name }
constexpr std::array kFitted{
    FITTED(launch_us),
    FITTED(miss_latency_cycles),
    FITTED(hbm_bytes_per_cycle),
    FITTED(fabric_bytes_per_cycle),
    FITTED(write_bytes_per_cycle),
    FITTED(bytes_in_flight),
    FITTED(cycles_per_code_byte),
    FITTED(clock_droop),
};
#undef FITTED
constexpr std::size_t kCount = kFitted.size();
using Vector = std::array<double, kCount>;
using Matrix = std::array<Vector, kCount>;

constexpr double kOutlier = 0.1;   // beyond this log error, the loss grows linearly
constexpr double kLogStep = 0.04;  // wide enough to see past the steps that whole events make

double loss(const std::vector<double>& errors) {
  return std::accumulate(errors.begin(), errors.end(), 0.0,
                         [](double sum, double error) { return sum + std::hypot(error, kOutlier); });
}

// Constants move by factors, which keeps them positive.
Constants moved(Constants constants, const Vector& log_factors) {
  for (std::size_t i = 0; i < kCount; ++i) constants.*kFitted[i].member *= std::exp(log_factors[i]);
  return constants;
}

// For a positive definite matrix, which needs no pivoting.
Vector solve(Matrix matrix, Vector values, double damping) {
  for (std::size_t i = 0; i < kCount; ++i) matrix[i][i] += damping;
  for (std::size_t pivot = 0; pivot < kCount; ++pivot) {
    for (std::size_t row = 0; row < kCount; ++row) {
      if (row == pivot) continue;
      const double factor = matrix[row][pivot] / matrix[pivot][pivot];
      for (std::size_t column = 0; column < kCount; ++column) matrix[row][column] -= factor * matrix[pivot][column];
      values[row] -= factor * values[pivot];
    }
  }
  for (std::size_t i = 0; i < kCount; ++i) values[i] /= matrix[i][i];
  return values;
}

std::pair<Matrix, Vector> normal_equations(const std::vector<Observation>& observations, const Constants& constants,
                                           const std::vector<double>& errors) {
  std::vector<Vector> slopes(errors.size());
  for (std::size_t i = 0; i < kCount; ++i) {
    Vector step{};
    step[i] = kLogStep;
    const std::vector<double> nearby = log_errors(observations, moved(constants, step));
    for (std::size_t row = 0; row < errors.size(); ++row) slopes[row][i] = (nearby[row] - errors[row]) / kLogStep;
  }
  Matrix matrix{};
  Vector values{};
  for (std::size_t row = 0; row < errors.size(); ++row) {
    const double weight = kOutlier / std::hypot(errors[row], kOutlier) / static_cast<double>(errors.size());
    for (std::size_t i = 0; i < kCount; ++i) {
      values[i] -= weight * slopes[row][i] * errors[row];
      for (std::size_t j = 0; j < kCount; ++j) matrix[i][j] += weight * slopes[row][i] * slopes[row][j];
    }
  }
  return {matrix, values};
}

}  // namespace

std::span<const FittedConstant> fitted_constants() { return kFitted; }

std::vector<double> log_errors(const std::vector<Observation>& observations, const Constants& constants) {
  std::vector<double> errors;
  for (const Observation& observation : observations) {
    Counters counters;
    estimate(observation.profile, constants, counters);
    errors.push_back(std::log(counters.us / observation.us));
  }
  return errors;
}

// Levenberg and Marquardt's method.
Constants fit(const std::vector<Observation>& observations, Constants start, int iterations) {
  Constants best = start;
  std::vector<double> errors = log_errors(observations, best);
  double damping = 1e-3;
  for (int iteration = 0; iteration < iterations && damping < 1; ++iteration) {
    const auto [matrix, values] = normal_equations(observations, best, errors);
    while (damping < 1) {
      const Constants trial = moved(best, solve(matrix, values, damping));
      std::vector<double> trial_errors = log_errors(observations, trial);
      const bool better = loss(trial_errors) < loss(errors);
      damping *= better ? 0.4 : 6;
      if (!better) continue;
      best = trial;
      errors = std::move(trial_errors);
      break;
    }
  }
  return best;
}

}  // namespace fp4jit::sim
