#include "codegen/cdna/cost.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/problem.hpp"

namespace fp4jit::cdna {
namespace {

// Cycles and bytes per cycle, rounded from the simulator's timing model.
constexpr double kCyclesPerUs = 2400;
constexpr double kLaunch = 5400;  // and the arguments
constexpr double kLatency = 1300;
constexpr double kHandOff = 5200;
constexpr double kBytesInFlight = 32 * 1024;  // the most that one compute unit sustains
constexpr double kMemoryRate = 2200;
constexpr double kFabricRate = 3000;  // into the L2 caches, and out of them
constexpr double kL1Bytes = 32 * 1024;
constexpr double kPerInstruction = 4;
constexpr double kPerMfma = 16;
constexpr double kPerColdInstruction = 1.6;

double real(std::int64_t value) { return static_cast<double>(value); }

// Of a tile, without those that it only repeats.
double rows_in_tile(const Variant& variant) {
  if (is_grouped(variant.problem)) return expected_rows(variant.problem) / real(variant.tiles_m());
  return real(std::min<std::int64_t>(variant.problem.m, variant.config.tile_m));
}

// The bytes of one round of one workgroup, as its compute unit fetches them.
struct Traffic {
  double a;
  double b;
};

Traffic traffic_of(const Variant& variant, const Partition& partition, const Pipeline& pipeline) {
  const Config& config = variant.config;
  const auto bytes = [&](const Side& side, double rows, bool plain) {
    // Half a cache line per row is fetched whole, and its other half is gone by the next round.
    const bool halves = side.packed && plain && config.tile_k == kStepK;
    return rows * config.tile_k * side.bytes_per_value() * (!halves ? 1 : pipeline.into_registers ? 1.5 : 2.5);
  };
  const double rows = rows_in_tile(variant);
  Traffic traffic{bytes(partition.a, rows, !config.separate),
                  bytes(partition.b, config.tile_n, variant.problem.b_layout == Layout::plain)};
  // Waves that load into registers touch a line several times, which works while the L1 holds all their fragments.
  if (pipeline.into_registers && partition.a.pieces_per_chunk() == 4 &&
      256 * std::min(rows, 16.0) * partition.waves > kL1Bytes)
    traffic.a *= 4;
  if (pipeline.into_registers) traffic.a *= (config.waves_n + 1) / 2.0;
  return traffic;
}

// How many XCDs fetch each weight, and each activation.
Traffic fetches_of(const Variant& variant) {
  constexpr double kXcds = 8;
  const double per_slice = kXcds / std::gcd(variant.config.split_k, 8);
  const double rows = is_grouped(variant.problem) ? real(variant.tiles_m()) / expected_matrices(variant.problem)
                                                  : real(variant.tiles_m());
  const double columns = real(variant.tiles_n());
  if (variant.config.extra(kXcdKnob.name) != 0) {
    const double bands = std::ceil(rows / 4);
    return {std::min(columns, std::max(1.0, per_slice / bands)), bands};
  }
  const double apart = kXcds / real(std::gcd(variant.tiles_n() * variant.config.split_k, 8));
  const double passes = real(ceil_div(variant.workgroups() / variant.problem.l, variant.target.compute_units));
  return {std::min(columns, per_slice), std::min(rows, apart * passes)};
}

// What the whole chip's memory system needs for the operands.
double memory_cycles(const Variant& variant, const Partition& partition) {
  const Problem& problem = variant.problem;
  const double a = expected_rows(problem) * real(problem.l * problem.k) * partition.a.bytes_per_value();
  const double b = expected_matrices(problem) * real(problem.n * problem.k) * partition.b.bytes_per_value();
  const Traffic fetches = fetches_of(variant);
  const double padding =
      real(round_up(variant.workgroups(), variant.target.compute_units)) / real(variant.workgroups());
  return std::max((a + b) / kMemoryRate, ((a * fetches.a) + (b * fetches.b)) / kFabricRate) *
         (variant.workgroups() > variant.target.compute_units ? std::sqrt(padding) : 1);
}

// From a workgroup's last MFMA to its end.
double finish_cycles(const Variant& variant, const Partition& partition) {
  const Config& config = variant.config;
  const double slots = real(std::int64_t{partition.slots()} * partition.waves);
  const bool from_registers =
      config.waves_k == 1 && config.split_k == 1 && variant.problem.activation == Activation::none;
  const double exchange = from_registers ? 12 * slots : 300 + (14 * slots) + (40 * slots / config.waves_k);
  const double rows = rows_in_tile(variant);
  return exchange + (config.split_k == 1 ? 0 : kHandOff + (0.3 * rows * config.tile_n * config.split_k));
}

}  // namespace

int registers_of(const Variant& variant, const Partition& partition, const Pipeline& pipeline) {
  constexpr int kIndicesAndTemporaries = 24;
  const int masked = partition.ragged ? 8 + (2 * partition.b.fragments) : 0;
  return partition.sum_registers() + conversion_of(variant, partition).registers + pipeline.registers + masked +
         kIndicesAndTemporaries;
}

double rough_us(const Variant& variant, const Partition& partition, const Pipeline& pipeline) {
  const auto& [problem, config, target] = variant;
  const double groups = real(ceil_div(variant.workgroups(), target.compute_units));  // per compute unit
  const std::int64_t by_registers = 512 / registers_of(variant, partition, pipeline) * kSimds / partition.waves;
  const std::int64_t by_lds = target.shared_bytes / std::max(pipeline.lds_bytes, finish_bytes(partition));
  const double resident = std::clamp(real(std::min(by_registers, by_lds)), 1.0, groups);
  const double turns = std::ceil(groups / resident);

  // A wave issues one instruction at a time, so a SIMD with one wave overlaps little.
  const Conversion conversion = conversion_of(variant, partition);
  const double mfmas = partition.slots() * conversion.mfmas_per_slot;
  const double others = conversion.instructions + pipeline.instructions_per_step;
  const double waves_per_simd = std::ceil(resident * partition.waves / kSimds);
  const double alone = (kPerMfma * mfmas) + (kPerInstruction * others * 0.8);
  const double shared =
      std::max(kPerMfma * mfmas * 1.1, kPerInstruction * (mfmas + conversion.instructions + (others / 8)));
  const double round = partition.steps * std::max(alone, waves_per_simd * shared);
  const double compute = turns * partition.rounds * round;

  const Traffic traffic = traffic_of(variant, partition, pipeline);
  const double per_round = traffic.a + traffic.b;
  // A wave requests nothing while it waits, so a pipeline needs some depth to spare.
  const double shortage = kBytesInFlight / (resident * pipeline.rounds_in_flight * per_round);
  const double in_flight =
      kBytesInFlight / (std::max(shortage, 1.0) + (config.stages < partition.rounds ? 0.3 * shortage : 0));
  const double gaps = pipeline.drains && resident < 2 ? turns * (partition.rounds - 1) * kLatency * 0.6 : 0;
  // The first loads are all under way during the latency that every workgroup starts with.
  const double windows = groups * partition.rounds * per_round / in_flight;
  const double fetch = ((windows - (0.6 * std::min(windows, 1.0))) * kLatency) + gaps;
  const double memory = memory_cycles(variant, partition);

  // The last round's arithmetic, and whatever else cannot hide behind the slowest resource.
  const double longest = std::max({compute, fetch, memory});
  const double body = longest + (0.12 * (compute + fetch + memory - longest));
  const double ends = turns * (kLatency + (round / 2) + (resident * finish_cycles(variant, partition)));
  const double output =
      expected_rows(problem) * real(bytes_of(problem.out_dtype, problem.l * output_columns(problem))) / kFabricRate;
  const double code = kPerColdInstruction * pipeline.unrolled_rounds * partition.steps * (2 * mfmas + others);
  const double prepare =
      config.separate ? kLaunch + (2 * kLatency) + (real(problem.l * problem.m * problem.k) * 2.5 / kMemoryRate) : 0;
  // Nothing is known of the cache hints' worth, so plain variants go first.
  const double doubt = 1 + (0.005 * config.extra(kXcdKnob.name)) + (0.04 * config.extra(kStreamKnob.name));
  return (prepare + kLaunch + body + ends + output + code) * doubt / kCyclesPerUs;
}

}  // namespace fp4jit::cdna
