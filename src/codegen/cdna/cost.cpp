#include "codegen/cdna/cost.hpp"

#include <algorithm>
#include <cmath>

namespace fp4jit::cdna {
namespace {

constexpr double kCyclesPerUs = 2400;
constexpr double kLaunchUs = 2.4;
constexpr double kMemoryLatencyUs = 0.45;
constexpr double kCacheLatencyUs = 0.2;
constexpr double kBytesInFlight = 32 * 1024;  // the most that one compute unit sustains
constexpr double kHandOffUs = 1.5;

double real(std::int64_t value) { return static_cast<double>(value); }

}  // namespace

int registers_of(const Variant& variant, const Partition& partition, const Pipeline& pipeline) {
  constexpr int kIndicesAndTemporaries = 24;
  const int masked = partition.ragged ? 8 + (2 * partition.b.fragments) : 0;
  return partition.sum_registers() + conversion_of(variant, partition).registers + pipeline.registers + masked +
         kIndicesAndTemporaries;
}

double rough_us(const Variant& variant, const Partition& partition, const Pipeline& pipeline) {
  const auto& [problem, config, target] = variant;
  const double groups_per_unit = real(ceil_div(variant.workgroups(), target.compute_units));
  const std::int64_t by_registers = 512 / registers_of(variant, partition, pipeline) * kSimds / partition.waves;
  const std::int64_t by_lds = target.shared_bytes / std::max(pipeline.lds_bytes, finish_bytes(config, partition));
  const double resident = std::clamp(real(std::min(by_registers, by_lds)), 1.0, groups_per_unit);

  const Conversion conversion = conversion_of(variant, partition);
  const double mfmas = partition.slots() * conversion.mfmas_per_slot;
  const double issue_cycles = 4 * (mfmas + conversion.instructions + pipeline.instructions_per_step);
  const double waves_per_simd = std::ceil(groups_per_unit * partition.waves / kSimds);
  const double compute_us =
      waves_per_simd * partition.rounds * partition.steps * ((16 * mfmas) + (issue_cycles / 2)) / kCyclesPerUs;

  const double rows = real(std::min<std::int64_t>(problem.m, config.tile_m));
  const double a_round =
      std::max(rows, 4.0) * config.tile_k * partition.bytes_per_value(partition.a) * pipeline.loads_of_a;
  const double b_round = real(config.tile_n) * config.tile_k * partition.bytes_per_value(partition.b);
  const double b_latency = kCacheLatencyUs + ((kMemoryLatencyUs - kCacheLatencyUs) / real(variant.tiles_m()));
  const double in_flight = std::min(kBytesInFlight, resident * pipeline.rounds_in_flight * (a_round + b_round));
  const double load_us =
      groups_per_unit * partition.rounds * ((a_round * kCacheLatencyUs) + (b_round * b_latency)) / in_flight;
  const double memory_us =
      real(problem.l * problem.n * problem.k) * partition.bytes_per_value(partition.b) / target.bytes_per_us;

  const double tile_us = rows * config.tile_n * (config.waves_k + (2 * (config.split_k - 1))) / 40000;
  const double ends_us =
      std::ceil(groups_per_unit / resident) * (kMemoryLatencyUs + tile_us + (config.split_k > 1 ? kHandOffUs : 0));
  const double prepare_us =
      config.separate ? kLaunchUs + (real(problem.l * problem.m * problem.k) * 2.5 / target.bytes_per_us) : 0;
  const double longest = std::max({compute_us, load_us, memory_us});
  return kLaunchUs + prepare_us + ends_us + longest + (0.2 * (compute_us + load_us + memory_us - longest));
}

}  // namespace fp4jit::cdna
