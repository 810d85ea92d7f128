#pragma once

#include <algorithm>
#include <cstddef>
#include <vector>

namespace fp4jit {

// `fraction` is from 0 to 1, and there is at least one sample.
inline double quantile(std::vector<double> samples, double fraction) {
  std::ranges::sort(samples);
  const double position = fraction * static_cast<double>(samples.size() - 1);
  const auto below = static_cast<std::size_t>(position);
  const double above = samples[std::min(below + 1, samples.size() - 1)];
  return samples[below] + (above - samples[below]) * (position - static_cast<double>(below));
}

inline double median(const std::vector<double>& samples) { return quantile(samples, 0.5); }

}  // namespace fp4jit
