#include "db/entry.hpp"

#include <tuple>

#include "core/problem.hpp"

namespace fp4jit {

std::strong_ordering operator<=>(const Key& left, const Key& right) {
  const auto order = [](const Key& key) {
    const Problem& p = key.problem;
    return std::tie(key.arch, key.device, key.compute_units, p.op, p.a_dtype, p.out_dtype, p.b_layout, p.b_scale_layout,
                    p.a_scale_layout, p.rule, p.n, p.k, p.l, p.m);
  };
  return order(left) <=> order(right);
}

Key key_of(const Problem& problem, const DeviceInfo& device) {
  return {device.target.arch, device.name, device.target.compute_units, canonical(problem)};
}

TimeSource time_source_of(const DeviceInfo& device) {
  return device.simulated ? TimeSource::estimated : TimeSource::measured;
}

std::string_view name_of(TimeSource source) { return source == TimeSource::measured ? "measured" : "estimated"; }

}  // namespace fp4jit
