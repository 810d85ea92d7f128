#include "codegen/cdna/cost.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "codegen/cdna/rates.hpp"

namespace fp4jit::cdna {
namespace {

// Chosen so that the cost ranks variants as the simulator does. These are cycles.
constexpr double kStart = 560;  // up to the first load, and for the last store
constexpr double kStartPerWave = 56;
constexpr double kHandOff = 4700;
constexpr double kPerPartialSum = 0.36;
constexpr double kPerColdInstruction = 4.5;
constexpr double kPerStoredSlot = 8;
constexpr double kExchange = 270;
constexpr double kPerExchangedSlot = 8.3;
constexpr double kPerCollectedSlot = 34;
constexpr double kSharing = 200;
constexpr double kPerSharedStep = 39;
constexpr double kPerRound = 270;  // of tiled, at its barrier
constexpr double kPrepare = 4400;
// And these are shares.
constexpr double kIssuedAlone = 0.47;   // of other instructions, not hidden by a lone wave's MFMAs
constexpr double kSpareDepth = 0.12;    // of what is in flight, lost while a wave waits
constexpr double kDrained = 0.76;       // of a latency, where nothing is in flight
constexpr double kUnhidden = 0.07;      // of the time that the faster resource needs
constexpr double kRefilledEnds = 0.44;  // of starts and ends, where other workgroups' loops could cover them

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
  if (shares(config)) return {0, traffic.b};
  // Waves that load into registers touch a line several times, which works while the L1 holds all their fragments.
  if (pipeline.into_registers && partition.a.pieces_per_chunk() == 4 &&
      256 * std::min(rows, 16.0) * partition.waves > kL1Bytes)
    traffic.a *= 4;
  // The same holds for a line of FP4 that one wave takes in two steps.
  if (pipeline.into_registers && partition.a.packed && !config.separate && partition.steps > 1 &&
      ((128 * rows) + (1024 * partition.b.fragments)) * partition.waves > kL1Bytes)
    traffic.a *= 2;
  if (pipeline.into_registers) traffic.a *= (config.waves_n + 1) / 2.0;
  return traffic;
}

// How many XCDs fetch each weight, and each activation.
Traffic fetches_of(const Variant& variant) {
  constexpr double kXcds = 8;
  const double per_slice = kXcds / std::gcd(variant.config.split_k, 8);
  const double rows = real(variant.tiles_m());
  const double columns = real(variant.tiles_n());
  if (variant.config.extra(kXcdKnob.name) != 0) {
    const double bands = std::ceil(rows / 4);
    return {std::min(columns, std::max(1.0, per_slice / bands)), bands};
  }
  const double apart = kXcds / real(std::gcd(variant.tiles_n() * variant.config.split_k, 8));
  const double passes = real(ceil_div(variant.workgroups() / variant.problem.l, variant.target.compute_units));
  return {std::min(columns, per_slice), std::min(rows, apart * passes)};
}

// What the whole chip's memory system needs for the operands, at its peak rate.
double memory_cycles(const Variant& variant, const Partition& partition) {
  const Problem& problem = variant.problem;
  const double a = expected_rows(problem) * real(problem.l * problem.k) *
                   (shares(variant.config) ? 2 : partition.a.bytes_per_value());
  const double b = expected_matrices(problem) * real(problem.n * problem.k) * partition.b.bytes_per_value();
  const Traffic fetches = fetches_of(variant);
  const double padding =
      real(round_up(variant.workgroups(), variant.target.compute_units)) / real(variant.workgroups());
  return std::max((a + b) / kMemoryRate, ((a * fetches.a) + (b * fetches.b)) / kFabricRate) *
         (variant.workgroups() > variant.target.compute_units ? std::sqrt(padding) : 1);
}

// What share=1 does ahead of the loop, for one workgroup.
struct Sharing {
  double bytes = 0;
  double cycles = 0;
  double instructions = 0;
};

Sharing sharing_of(const Variant& variant, const Partition& partition) {
  if (!shares(variant.config)) return {};
  constexpr int kAround = 16;  // instructions of the loop that quantises
  const double instructions = quantisation_of(variant.problem).instructions + kAround;
  const std::int64_t turns = ceil_div(ceil_div(variant.problem.k, kStepK) * partition.a.fragments, partition.waves);
  return {2 * rows_in_tile(variant) * real(variant.problem.k),
          real(turns * ceil_div(partition.waves, kSimds)) * instructions * kPerInstruction, 2 * instructions};
}

// From a workgroup's last MFMA to its end.
double finish_cycles(const Variant& variant, const Partition& partition) {
  const Config& config = variant.config;
  const double slots = real(std::int64_t{partition.slots()} * partition.waves);
  const bool from_registers =
      config.waves_k == 1 && config.split_k == 1 && variant.problem.activation == Activation::none;
  const double exchange = from_registers
                              ? kPerStoredSlot * slots
                              : kExchange + (kPerExchangedSlot * slots) + (kPerCollectedSlot * slots / config.waves_k);
  const double rows = rows_in_tile(variant);
  return exchange + (config.split_k == 1 ? 0 : kHandOff + (kPerPartialSum * rows * config.tile_n * config.split_k));
}

}  // namespace

int registers_of(const Variant& variant, const Partition& partition, const Pipeline& pipeline) {
  constexpr int kIndicesAndTemporaries = 24;
  const int masked = partition.ragged ? 8 + (2 * partition.b.fragments) : 0;
  return partition.sum_registers() + conversion_of(variant, partition).registers + pipeline.registers + masked +
         kIndicesAndTemporaries;
}

bool keeps_sums_apart(const Variant& variant, const Partition& partition, const Pipeline& pipeline) {
  // Two waves would have 256 each, but the count is rough.
  return !pipeline.loads_conditionally && pipeline.teams * partition.waves <= kSimds &&
         registers_of(variant, partition, pipeline) > 224;
}

double prepare_cycles(const Variant& variant) {
  const Problem& problem = variant.problem;
  return variant.config.separate ? kLaunch + kPrepare + (real(problem.l * problem.m * problem.k) * 2.5 / kWriteRate)
                                 : 0;
}

double dense_us(const Variant& variant, const Partition& partition, const Pipeline& pipeline) {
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
  const double alone = (kPerMfma * mfmas) + (kPerInstruction * others * kIssuedAlone);
  const double shared = std::max(kPerMfma * mfmas, kPerInstruction * (mfmas + conversion.instructions + (others / 8)));
  const double round = partition.steps * std::max(alone, waves_per_simd * shared);
  const Sharing sharing = sharing_of(variant, partition);
  const double meeting = pipeline.into_registers ? 0 : kPerRound / resident;
  const double compute = turns * ((partition.rounds * (round + meeting)) + (resident * sharing.cycles));

  const Traffic traffic = traffic_of(variant, partition, pipeline);
  const double per_round = traffic.a + traffic.b;
  // A wave requests nothing while it waits, so a pipeline needs some depth to spare.
  const double shortage = kBytesInFlight / (resident * pipeline.rounds_in_flight * per_round);
  const double in_flight =
      kBytesInFlight / (std::max(shortage, 1.0) + (config.stages < partition.rounds ? kSpareDepth * shortage : 0));
  const double gaps = pipeline.drains && resident < 2 ? turns * (partition.rounds - 1) * kLatency * kDrained : 0;
  // The first loads are all under way during the latency that every workgroup starts with.
  const double windows = groups * ((partition.rounds * per_round / in_flight) + (sharing.bytes / kBytesInFlight));
  const double fetch = queued((std::max(windows - 1, 0.0) * kLatency) + gaps, memory_cycles(variant, partition));

  // What cannot hide behind the slower resource. While A is being shared, only the first weights are under way.
  const double early_weights = std::min(config.stages, partition.rounds) * per_round / kBytesInFlight * kLatency;
  const double reading = kSharing + (kPerSharedStep * partition.rounds * partition.steps);
  const double waiting = shares(config) ? turns * (reading + std::max(sharing.cycles - early_weights, 0.0)) : 0;
  const double body = std::max(compute, fetch) + (kUnhidden * std::min(compute, fetch)) + waiting;
  // A workgroup that takes another's place waits for its arguments too.
  const double end =
      kStart + (kStartPerWave * partition.waves) + kLatency + round + (resident * finish_cycles(variant, partition));
  const double ends = end + ((turns - 1) * (end + kLatency) * (resident > 1 ? kRefilledEnds : 1));
  const double output =
      expected_rows(problem) * real(bytes_of(problem.out_dtype, problem.l * output_columns(problem))) / kWriteRate;
  const double busy = real(variant.workgroups()) * partition.waves * partition.rounds * partition.steps * mfmas *
                      kPerMfma / (target.compute_units * kSimds) / (body + ends + output);
  const double running = (body + ends + output) * (1 + (kClockDroop * busy * busy));

  const double code = kPerColdInstruction *
                      ((pipeline.unrolled_rounds * partition.steps * (2 * mfmas + others)) + sharing.instructions);
  return (prepare_cycles(variant) + kLaunch + running + code) * doubt_of(config) / kCyclesPerUs;
}

}  // namespace fp4jit::cdna
