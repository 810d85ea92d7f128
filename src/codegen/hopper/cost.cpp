#include "codegen/hopper/cost.hpp"

#include <algorithm>
#include <cmath>

#include "codegen/hopper/geometry.hpp"
#include "core/problem.hpp"

namespace fp4jit::hopper {

double cost_us(const Variant& variant, const Engine& engine) {
  const Config& config = variant.config;
  const Target& target = variant.target;
  const Problem& problem = variant.problem;
  const Geometry geometry(variant);
  constexpr double kClock = 1750;
  const int warps = config.waves() + engine.feeder_warps;
  const double groups = static_cast<double>(variant.workgroups());
  const double fit =
      std::max<double>(1, std::min<std::int64_t>({(target.shared_bytes + 1024) / (geometry.shared_bytes + 1024),
                                                  64 / warps, 2048 / (warps * engine.registers)}));
  const double units = target.compute_units * (geometry.cluster_size > 2 ? 0.92 : 1.0);
  const double per_unit = std::ceil(groups / units);
  const double resident = std::min(fit, per_unit);
  const double rounds = std::ceil(per_unit / resident);
  const double steps = static_cast<double>(round_up(geometry.slice_steps, config.waves_k));
  const double fragments = steps * config.tile_n / 16;
  const double jobs = config.separate ? 0 : geometry.slice_steps * std::max(config.tile_m / 8.0, 0.125);
  const double convert = activation_of(problem) == Activation::wide ? 70 : 170;
  const double issue = (fragments * (170 + (engine.warpgroup ? 0 : 12 * geometry.token_groups)) + jobs * convert) / 4;
  const double tensor = fragments * geometry.token_groups * geometry.planes * (engine.warpgroup ? 8 : 13);
  const double busy = 1 + 3 / (config.waves() * resident);
  const double compute = per_unit * std::hypot(issue * busy, tensor) / kClock;
  const double weight_bytes = fragments * 1100;
  const double memory = static_cast<double>(problem.n * problem.k * problem.l) * 0.54 / target.bytes_per_us;
  const double through_l2 =
      per_unit * (weight_bytes + geometry.slice_steps * static_cast<double>(geometry.image_bytes)) / 40 / kClock;
  const double latency = rounds * 0.6 * std::ceil(steps / config.waves_k / config.stages);
  const double reloads =
      engine.warpgroup ? 0 : rounds * 0.8 * (ceil_div(geometry.slice_steps, geometry.held_steps) - 1);
  const double split = config.split_k == 1 ? 0 : geometry.cluster_size > 1 ? 0.4 : 1.5;
  const double finish = per_unit * config.tile_m * config.tile_n * config.waves_k / 12.0 / kClock;
  const double body =
      std::pow(std::pow(compute, 4) + std::pow(memory, 4) + std::pow(through_l2, 4) + std::pow(latency, 4), 0.25);
  return 1.0 + body + reloads / resident + rounds * (0.6 + split) + finish + (config.separate ? 1.0 : 0) +
         0.01 * config.stages - 0.02 * (config.extra("overlap") == 2);
}

}  // namespace fp4jit::hopper
