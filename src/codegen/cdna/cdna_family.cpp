#include "codegen/cdna/cdna_family.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/error.hpp"
#include "codegen/cdna/cost.hpp"
#include "codegen/spans.hpp"
#include "core/layouts.hpp"
#include "core/problem.hpp"

namespace fp4jit::cdna {
namespace {

constexpr int kXcds = 8;
constexpr int kPrepareWaves = 4;
constexpr int kMaxSplit = 16;
constexpr int kMaxTileRows = 512;
constexpr int kMaxTileK = 8192;
constexpr int kMaxStages = 16;

std::optional<std::string> why_partition_illegal(const Variant& variant) {
  const auto& [problem, config, target] = variant;
  if (std::max(config.tile_m, columns_of_turn(config)) > kMaxTileRows || config.tile_k > kMaxTileK ||
      config.stages > kMaxStages) {
    return fmt::format("a tile is at most {0}x{0}x{1}, in at most {2} stages", kMaxTileRows, kMaxTileK, kMaxStages);
  }
  const bool low = config.tile_m < kFragmentRows && config.waves_m == 1;
  if (low && config.separate) return fmt::format("A is prepared {} rows at a time; use quant=fused", kFragmentRows);
  if ((!low && config.tile_m % (config.waves_m * kFragmentRows) != 0) ||
      config.tile_n % (config.waves_n * kFragmentRows) != 0 || config.tile_k % (config.waves_k * kStepK) != 0) {
    return fmt::format("each wave's part of the tile must be a multiple of {0}x{0}x{1}", kFragmentRows, kStepK);
  }
  if (config.tile_n % (std::max(turns_of(config), 1) * config.waves_n * kFragmentRows) != 0)
    return fmt::format("each wave's part of a turn must be a multiple of {} columns", kFragmentRows);
  if (const auto most = std::min<std::int64_t>(ceil_div(problem.k, config.tile_k), kMaxSplit); config.split_k > most) {
    return fmt::format("split is at most {} here: each slice needs a tile of K, and there are at most {}", most,
                       kMaxSplit);
  }
  if (config.separate && a_encoding_of(problem) != AEncoding::quantised) {
    return "this problem does not quantise A; use quant=fused";
  }
  if (config.extra(kThroughKnob.name) != 0 && problem.activation != Activation::none) {
    return "activated outputs are not written through; use through=0";
  }
  if (problem.activation != Activation::none &&
      config.tile_n > 4 * config.waves() * target.wave_size * (is_gated(problem.activation) ? 2 : 1))
    return "a thread activates four outputs of a row at most; use more waves";
  if (is_grouped(problem) && (config.split_k != 1 || config.extra(kXcdKnob.name) != 0)) {
    return "the tiles of a grouped product are listed on the device; use split=1 and xcd=0";
  }
  if (breaks_scale_tiles(problem) && config.tile_n / config.waves_n % (2 * kFragmentRows) == 0) {
    return fmt::format("these aiter scales are not in whole tiles, so a wave takes an odd multiple of {} rows",
                       kFragmentRows);
  }
  if (config.extra(kXcdKnob.name) != 0 && config.split_k % kXcds == 0) {
    return fmt::format("with this split each of the {} XCDs already has its own part of K; use xcd=0", kXcds);
  }
  return std::nullopt;
}

std::optional<std::string> why_too_large(const Variant& variant, const Partition& partition, const Pipeline& pipeline) {
  const std::int64_t lds = std::max(pipeline.lds_bytes, finish_bytes(partition));
  if (lds > variant.target.shared_bytes) {
    return fmt::format("it needs {} bytes of LDS, and there are {}", lds, variant.target.shared_bytes);
  }
  // A SIMD's 512 registers are shared by its waves, and at most 256 of a wave's can hold anything but sums.
  // The compiler moves all sums into those at once when a tile is done.
  constexpr int kPerKind = 256;
  constexpr int kMaxSums = 192;
  const int sums = partition.sum_registers();
  if (sums > kMaxSums)
    return fmt::format("it would spill: a lane holds {} sums, and at most {} fit; use more waves", sums, kMaxSums);
  const int needed = registers_of(variant, partition, pipeline);
  const int share = 2 * kPerKind / static_cast<int>(ceil_div(pipeline.teams * partition.waves, kSimds)) / 8 * 8;
  if (const int available = std::min(share, kPerKind + (pipeline.loads_conditionally ? 0 : sums)); needed > available) {
    return fmt::format("it would spill: a lane needs about {} registers, and has {}", needed, available);
  }
  constexpr int kMaxInstructions = 5000;
  const Conversion conversion = conversion_of(variant, partition);
  const int per_step =
      (partition.slots() * conversion.mfmas_per_slot) + conversion.instructions + pipeline.instructions_per_step;
  const int shared =
      (shares(variant.config) ? 1 : pipeline.held_chunks) * quantisation_of(variant.problem).instructions;
  if (const int instructions = (pipeline.unrolled_rounds * partition.steps * per_step) + shared;
      instructions > kMaxInstructions) {
    return fmt::format("its {} or so instructions overflow the instruction cache; use fewer stages or a smaller tile",
                       instructions);
  }
  return std::nullopt;
}

Config with(Config config, const ExtraKnob& knob) {
  config.set_extra(knob.name, 1);
  return config;
}

// Splits that fill the chip without leaving a slice mostly idle.
std::vector<int> splits_for(const Variant& unsplit) {
  const std::int64_t tiles_k = ceil_div(unsplit.problem.k, unsplit.config.tile_k);
  std::vector<int> splits{1};
  for (const int split : {2, 3, 4, 7, 8, 14, 16}) {
    const bool fills = unsplit.workgroups() * split <= std::int64_t{2} * unsplit.target.compute_units;
    if (fills && round_up(tiles_k, split) * 4 <= tiles_k * 5) splits.push_back(split);
  }
  return splits;
}

// Every setting of the knobs that the families share.
std::vector<Config> settings_of(Config config, const Problem& problem, const Target& target) {
  std::vector<Config> settings;
  for (const int split : shares(config) ? std::vector{1} : splits_for({problem, config, target})) {
    for (const int stages : {1, 2, 3, 4, 6}) {
      for (const bool separate : {false, true}) {
        if (separate && (shares(config) || a_encoding_of(problem) != AEncoding::quantised)) continue;
        config.split_k = split;
        config.stages = stages;
        config.separate = separate;
        settings.push_back(config);
      }
    }
  }
  return settings;
}

// Along K, for one fragment of rows.
std::int64_t prepare_groups(const Problem& problem) {
  return ceil_div(problem.k, std::int64_t{kPrepareWaves} * kStepK);
}

// A row tile's codes, then its scales.
std::int64_t prepared_tile_bytes(const Variant& variant) {
  const auto& [problem, config, target] = variant;
  return (config.tile_m * round_up(problem.k, 32) / 2) +
         scale_bytes_read(Layout::aiter, config.tile_m, problem.k / block_size(a_format_of(problem.op)));
}

}  // namespace

bool CdnaFamily::reads(Layout layout) const {
  return layout == Layout::plain || layout == Layout::aiter || layout == Layout::blocked;
}

std::optional<std::string> CdnaFamily::why_illegal(const Variant& variant) const {
  if (auto why = why_partition_illegal(variant)) return why;
  const Partition partition(variant);
  if (auto why = why_pipeline_illegal(variant, partition)) return why;
  return why_too_large(variant, partition, pipeline(variant, partition));
}

std::vector<Config> CdnaFamily::propose(const Problem& problem, const Target& target) const {
  // A few settings of many tilings, because the cost is too rough to choose among tilings.
  constexpr std::size_t kPerTiling = 3;
  constexpr std::size_t kPerFamily = 80;
  using Ranked = std::vector<std::pair<double, Config>>;
  const auto keep_cheapest = [](Ranked& ranked, std::size_t count) {
    std::ranges::sort(ranked);
    ranked.resize(std::min(ranked.size(), count));
  };

  Ranked best;
  for (const Config& tiling : tilings(problem)) {
    if (!holds_whole_spans(problem, tiling.tile_n)) continue;
    Ranked ranked;
    for (const Config& config : settings_of(tiling, problem, target)) {
      if (why_illegal({problem, config, target})) continue;
      const double cost = cost_us({problem, config, target});
      ranked.emplace_back(
          is_grouped(problem) ? cost : std::min(cost, cost_us({problem, with(config, kXcdKnob), target})), config);
    }
    keep_cheapest(ranked, kPerTiling);
    best.insert(best.end(), ranked.begin(), ranked.end());
  }
  keep_cheapest(best, kPerFamily);

  std::vector<Config> configs;
  for (auto& [cost, config] : best) {
    const Config patched = with(config, kXcdKnob);
    configs.insert(configs.end(), {config, patched});
    const bool patches_pay = !why_illegal({problem, patched, target}) && cost < cost_us({problem, config, target});
    for (const ExtraKnob& knob : kHintKnobs) {
      if (std::ranges::count(extra_knobs(), knob.name, &ExtraKnob::name) != 0)
        configs.push_back(with(patches_pay ? patched : config, knob));
    }
  }
  return configs;
}

double CdnaFamily::priced_us(const Variant& variant, const Prices& prices) const {
  const Partition partition(variant);
  if (is_grouped(variant.problem) || turns_of(variant.config) != 0)
    return rounds_us(variant, partition, pipeline(variant, partition), prices);
  return dense_us(variant, partition, pipeline(variant, partition));
}

Program CdnaFamily::program(const Variant& variant) const {
  const auto& [problem, config, target] = variant;
  Program program;
  if (config.separate) {
    program.steps.push_back({.kernel = "fp4jit_prepare",
                             .threads = kPrepareWaves * target.wave_size,
                             .groups = {.per_row_tile = config.tile_m / kFragmentRows * prepare_groups(problem)}});
    program.bytes_of(Region::prepared).per_row_tile = prepared_tile_bytes(variant);
  }
  const int teams = pipeline(variant, Partition(variant)).teams;
  program.steps.push_back(product_step(config, teams * config.waves() * target.wave_size));
  if (config.split_k > 1) split_through_workspace(config, program);
  return program;
}

// Workgroups are dealt to the XCDs in turn, and each XCD has its own L2. A tile's slices take some of them.
Schedule CdnaFamily::schedule(const Variant& variant) const {
  if (variant.config.extra(kXcdKnob.name) == 0) return {};
  return {.band = 4, .patches = kXcds / std::gcd(variant.config.split_k, kXcds)};
}

void CdnaFamily::emit(const Variant& variant, SourceBuilder& source) const {
  const Partition partition(variant);
  // Registers are counted at one M, since the source must not depend on that.
  const Problem one_row = at_m(variant.problem, 1);
  const Variant counted{one_row, variant.config, variant.target};
  source.constant("kSumsApart", keeps_sums_apart(counted, partition, pipeline(counted, partition)))
      .constant("kFragmentsM", partition.a.fragments)
      .constant("kFragmentsN", partition.b.fragments)
      .constant("kWaveSteps", partition.steps)
      .constant("kRounds", partition.rounds)
      .constant("kRagged", partition.ragged)
      .constant("kTurns", turns_of(variant.config))
      .constant("kHeldRowBytes", held_row_bytes(variant, partition))
      .constant("kShares", shares(variant.config))
      .constant("kWritesThrough", variant.config.extra(kThroughKnob.name) != 0)
      .constant("kPassFragments", pass_fragments(partition))
      .constant("kFinishBytes", static_cast<int>(finish_bytes(partition)))
      .constant("kPreparedTileBytes", prepared_tile_bytes(variant));
  emit_pipeline(variant, partition, source);
  if (!variant.config.separate) return;
  source.constant("kPrepareWaves", kPrepareWaves)
      .constant("kPrepareGroups", static_cast<int>(prepare_groups(variant.problem)))
      .include("cdna/prepare.hip");
}

}  // namespace fp4jit::cdna
