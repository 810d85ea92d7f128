#include "codegen/nvidia/wgmma_proposals.hpp"

#include <algorithm>

#include "codegen/nvidia/geometry.hpp"
#include "codegen/nvidia/shortlist.hpp"
#include "core/problem.hpp"

namespace fp4jit::nvidia {
namespace {

// With what the hardware reserves for a workgroup.
constexpr int kPrepareSharedBytes = kPrepareTokens * kStepK * 2 + 1024;

// For each useful number of row tiles, the least height that needs no more.
std::vector<int> tile_heights(const Problem& problem) {
  if (is_grouped(problem)) {
    // Registers allow only lower tiles where those are wide, so both kinds get their turn.
    std::vector<int> heights =
        grouped_heights(problem, {8, 16, 24, 32, 40, 48, 56, 64, 72, 80, 88, 96, 112, 128, 136, 144});
    if (rows_of_one_matrix(problem) <= 144) return heights;
    // Their empty parts cost little.
    if (problem.a_dtype == DType::fp8) {
      if (expected_rows(problem) >= 96 * expected_matrices(problem))
        heights.insert(heights.end(), {160, 192, 240, 256, 288});
      return heights;
    }
    std::ranges::copy(grouped_heights(problem, {152, 160, 176, 192, 208, 232, 256}), std::back_inserter(heights));
    return heights;
  }
  const std::int64_t m = problem.m;
  std::vector<int> heights;
  std::int64_t last_count = 0;
  for (const int least : {8, 16, 24, 32, 48, 56, 64, 88, 96, 104, 128, 160, 176, 192, 208, 232, 256}) {
    const int height = problem.a_dtype == DType::fp8 && least == 232 ? 240 : least;  // in three parts
    const std::int64_t count = ceil_div(m, height);
    const bool tall_enough =
        height * 4 >= std::min<std::int64_t>(m, 256) && height * 16 >= std::min<std::int64_t>(m, 2048);
    if (count != last_count && tall_enough) heights.push_back(height);
    last_count = count;
  }
  return heights;
}

// Gives the ring what shared memory the weights leave, and adds the result in its useful depths.
void add_depths(Config config, const Problem& problem, const Target& target, std::vector<Config>& configs) {
  const std::int64_t turns = ceil_div(ceil_div(ceil_div(problem.k, kStepK), config.split_k), config.waves_k);
  // Beyond this a ring hides no more latency.
  const std::int64_t longest_ring =
      std::min((problem.a_dtype == DType::fp8 ? 1536 : 1024) / config.tile_m, kMaxRingSteps);
  // The ring of a workgroup that takes many tiles runs on into the next.
  const std::int64_t ring_turns = is_persistent(config) ? std::max<std::int64_t>(turns, 4) : turns;
  const std::int64_t room = target.shared_bytes - (config.separate ? kPrepareSharedBytes : 0);
  for (const int stages : {2, 3, 4}) {
    if (stages > 2 && stages > turns) continue;
    config.stages = static_cast<int>(std::min<std::int64_t>(stages, turns));
    for (std::int64_t held = std::min(ring_turns, longest_ring / config.waves_k); held > 0; --held) {
      config.tile_k = static_cast<int>(held) * config.waves_k * kStepK;
      if (Geometry({problem, config, target}).shared_bytes <= room) break;
    }
    // Both operands share this ring, which must hold two spans.
    if (!widens_ahead(config) || config.tile_k >= 4 * kStepK) configs.push_back(config);
    if (widens_ahead(config)) return;
    // A shorter ring starts sooner, and can leave the sums a place of their own.
    Config shorter = config;
    shorter.tile_k = 512 / config.tile_m / config.waves_k * config.waves_k * kStepK;
    if (shorter.tile_k > 0 && shorter.tile_k < config.tile_k) configs.push_back(shorter);
  }
}

// Workgroups that take many tiles, where one each would not fill the chip evenly.
void add_schedules(Config config, const Problem& problem, const Target& target, std::vector<Config>& configs) {
  // With more row tiles a part-filled last round costs little, and workgroups that share a row come in too large sets.
  constexpr int kMostStreamedRows = 16;
  // One workgroup adds all parts of a tile, so a cluster does better beyond this.
  constexpr int kMostSharers = 4;
  // Up to here, a tile's start and its stores are a large share of its time.
  constexpr int kShortK = 1024;
  add_depths(config, problem, target, configs);
  if (config.split_k != 1 || config.waves_k != 1) return;
  const Variant variant{problem, config, target};
  const std::int64_t rows = variant.tiles_m() * problem.l;
  const std::int64_t sharing = std::min(target.compute_units / rows, kMostSharers * variant.tiles_n());
  if (!is_grouped(problem) && rows <= kMostStreamedRows && sharing > 1 && variant.tiles_n() % sharing != 0) {
    Config streamed = config;
    streamed.set_extra(kStreamKKnob.name, static_cast<int>(sharing));
    add_depths(streamed, problem, target, configs);
  }
  if (variant.workgroups() <= target.compute_units * problem.l) return;
  config.set_extra(kPersistentKnob.name, 1);
  const bool has_short_tiles = is_grouped(problem) && problem.k <= kShortK;
  const bool may_stage = problem.a_dtype == DType::fp8 ? config.tile_m >= 64 : has_short_tiles && config.tile_m >= 32;
  for (int storers = 0; storers <= (may_stage ? 1 : 0); ++storers) {
    for (int prefetch = 0; prefetch <= (has_short_tiles ? 1 : 0); ++prefetch) {
      config.set_extra(kStorersKnob.name, storers);
      config.set_extra(kPrefetchKnob.name, prefetch);
      add_depths(config, problem, target, configs);
    }
  }
}

Config with(Config config, const ExtraKnob& knob, int value = 1) {
  config.set_extra(knob.name, value);
  return config;
}

Config with_copied_a(const Config& config, const Problem& problem) {
  return with(config, problem.grouping == Grouping::moe_up ? kGatherKnob : kTmaKnob);
}

void add_fp8_loops(const Config& config, const Problem& problem, const Target& target, std::vector<Config>& configs) {
  // With fewer, widening all weights takes longer than it saves.
  constexpr int kLeastRowsForAhead = 768;
  for (const int parts : {1, 2, 3, 4}) {
    if (parts > 1 && config.tile_m < 48 * parts) continue;
    const Config fed = with(with_copied_a(config, problem), kPartsKnob, parts == 1 ? 0 : parts);
    // Low tiles have few sums to move, and tall ones always gain.
    if (config.tile_m <= 128) add_schedules(fed, problem, target, configs);
    if (config.tile_m >= 48) add_schedules(with(fed, kPairsKnob), problem, target, configs);
    // Each part reads the weights' image anew.
    if (problem.m >= kLeastRowsForAhead && config.tile_m >= 112 * parts)
      add_schedules(with(with(fed, kPairsKnob), kAheadKnob), problem, target, configs);
  }
}

void add_feeders(const Config& config, const Problem& problem, const Target& target, std::vector<Config>& configs) {
  constexpr int kMostParts = 6;
  if (problem.a_dtype == DType::fp8) return add_fp8_loops(config, problem, target, configs);
  add_depths(config, problem, target, configs);
  if (takes_a_as_it_is(problem)) {
    const Config fed = with_copied_a(config, problem);
    add_schedules(fed, problem, target, configs);
    if (const int parts = std::min(config.tile_m / 16, kMostParts); is_grouped(problem) && parts > 1)
      add_schedules(with(fed, kPartsKnob, parts), problem, target, configs);
    // This layout needs no other order of A, so there is nothing to convert.
    if (problem.b_layout == Layout::sm90_v1) return;
  }
  add_depths(with(config, kFeedersKnob), problem, target, configs);
  if (is_converted_beforehand(problem)) return;
  Config separate = config;
  separate.separate = true;
  add_schedules(separate, problem, target, configs);
}

// Pairs lose on a part-filled chip, and sets of four leave a tenth of it empty. Neither helps a tile that is low, or
// whose FP8 weights are widened in registers beside many others.
int useful_neighbours(const Variant& variant) {
  const auto& [problem, config, target] = variant;
  if (is_grouped(problem) || !is_copied(config) || config.split_k != 1 || config.tile_m < 128) return 1;
  if (takes_many_tiles(config)) return problem.a_dtype != DType::fp8 || widens_ahead(config) ? 2 : 1;
  return config.tile_n == 64 && variant.workgroups() <= 4 * std::int64_t{target.clusters_that_fit.at(4)} ? 4 : 1;
}

void add_multicasts(const Problem& problem, const Target& target, std::vector<Config>& configs) {
  for (std::size_t index = configs.size(); index-- > 0;) {
    if (const int count = useful_neighbours({problem, configs[index], target}); count > 1)
      configs.push_back(with(configs[index], kMulticastKnob, count));
  }
}

}  // namespace

std::vector<Config> wgmma_proposals(const Problem& problem, const Target& target) {
  std::vector<Config> configs;
  if (problem.m < 8 && !is_grouped(problem)) return configs;
  const std::int64_t steps = ceil_div(problem.k, kStepK);
  const bool fp8 = problem.a_dtype == DType::fp8;
  Config config{.family = fp8 ? "wgmma8" : "wgmma", .tile_k = kStepK};
  for (const int tile_m : tile_heights(problem)) {
    config.tile_m = tile_m;
    for (const int waves_n : {4, 8, 12, 16}) {
      config.waves_n = waves_n;
      for (const int row_groups : {1, 2}) {
        config.tile_n = 16 * row_groups * waves_n;
        if (config.tile_n >= 2 * round_up(problem.n, 64) || (fp8 && row_groups > 1)) continue;
        for (const int waves_k : {1, 2, 3, 4}) {
          config.waves_k = waves_k;
          if (config.waves() > 16) continue;
          for (const int split : {1, 2, 3, 4, 5, 6, 8, 12}) {
            set_split(config, split, target);
            const bool floods_chip = Variant{problem, config, target}.workgroups() > 3 * target.compute_units;
            if (waves_k * split > steps || (split > 1 && floods_chip)) continue;
            add_feeders(config, problem, target, configs);
          }
        }
      }
    }
  }
  add_multicasts(problem, target, configs);
  return configs;
}

}  // namespace fp4jit::nvidia
