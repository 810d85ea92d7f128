#include "codegen/hopper/geometry.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "core/problem.hpp"

namespace fp4jit::hopper {
namespace {

// Sums up to this size get a place of their own, which saves a barrier.
constexpr std::int64_t kSmallSumsBytes = 32 * 1024;

// One step of one row group, as in weight_stream.hip: 1 KiB of codes, and each lane's copies of its scales.
int group_bytes(const Problem& problem) {
  const bool two_columns = format_of(problem.op) == Format::nvfp4;
  const bool columns_adjacent = problem.b_scale_layout != Layout::aiter && problem.k % 32 == 0;
  return 1024 + (two_columns && !columns_adjacent ? 512 : 256);
}

int divide_up(std::int64_t value, std::int64_t step) { return static_cast<int>(ceil_div(value, step)); }

}  // namespace

Geometry::Geometry(const Variant& variant)
    : steps(divide_up(variant.problem.k, kStepK)),
      slice_steps(divide_up(steps, variant.config.split_k)),
      held_steps(variant.config.tile_k / kStepK),
      row_groups(variant.config.tile_n / (16 * variant.config.waves_n)),
      token_groups(divide_up(variant.config.tile_m, 8)),
      planes(variant.problem.op == Op::mxfp4_w4a16 && variant.problem.a_dtype == DType::fp16 ? 2 : 1),
      cluster_size(variant.config.extra(kClusterKnob.name) != 0 ? variant.config.split_k : 1),
      image_bytes(std::int64_t{planes} * variant.config.tile_m * kStepK * 2) {
  const Config& config = variant.config;
  const std::int64_t rings = std::int64_t{config.waves()} * config.stages * row_groups * group_bytes(variant.problem);
  const std::int64_t operands = held_steps * image_bytes + rings;
  const std::int64_t owned_fragments = ceil_div(std::int64_t{config.tile_n} / 16 * token_groups, cluster_size);
  const std::int64_t sums =
      config.extra(kPersistentKnob.name) != 0 ? 0 : owned_fragments * cluster_size * config.waves_k * 512;
  const std::int64_t control = 16 + 16 * held_steps;

  const bool own_place = sums <= kSmallSumsBytes && operands + sums + control <= variant.target.shared_bytes;
  sums_offset = own_place ? operands : 0;
  control_offset = std::max(operands, sums_offset + sums);
  shared_bytes = control_offset + control;
}

std::optional<std::string> why_geometry_illegal(const Variant& variant) {
  const Config& config = variant.config;
  if (config.waves_m != 1) return "waves along M must be 1, or they would widen the same weights twice";
  if (config.tile_n % (16 * config.waves_n) != 0) return "tile N must be a multiple of 16 rows for each wave along N";
  if (config.tile_k % (kStepK * config.waves_k) != 0) {
    return fmt::format("tile K must be a multiple of {} for each wave along K", kStepK);
  }
  if (config.stages > kMaxStages) return fmt::format("stages must be at most {}", kMaxStages);

  const bool cluster = config.extra(kClusterKnob.name) != 0;
  if ((cluster || config.extra(kOverlapKnob.name) != 0) && variant.target.version < 90) {
    return "cluster and overlap need sm_90 or later";
  }
  if (cluster && (config.split_k < 2 || config.split_k > kMaxCluster)) {
    return fmt::format("a cluster holds the slices of one tile, so split must be from 2 to {}", kMaxCluster);
  }

  const Geometry geometry(variant);
  if (config.split_k > geometry.steps) {
    return fmt::format("K has {} steps of {}, too few for split={}", geometry.steps, kStepK, config.split_k);
  }
  if (geometry.shared_bytes > variant.target.shared_bytes) {
    return fmt::format("it needs {} bytes of shared memory, and a workgroup has {}; lower tile K or stages",
                       geometry.shared_bytes, variant.target.shared_bytes);
  }
  return std::nullopt;
}

Resources common_resources(const Variant& variant) {
  const Geometry geometry(variant);
  return {.threads = 32 * variant.config.waves(),
          .dynamic_shared_bytes = static_cast<int>(geometry.shared_bytes),
          .splits_through_workspace = variant.config.split_k > geometry.cluster_size,
          .dependent = variant.config.extra(kOverlapKnob.name) != 0};
}

void emit_geometry(const Variant& variant, SourceBuilder& source) {
  const Geometry geometry(variant);
  source.macro("CLUSTER_SIZE", std::to_string(geometry.cluster_size))
      .constant("kOverlap", variant.config.extra(kOverlapKnob.name))
      .constant("kPersistent", variant.config.extra(kPersistentKnob.name) != 0)
      .constant("kSumsOffset", static_cast<int>(geometry.sums_offset))
      .constant("kControlOffset", static_cast<int>(geometry.control_offset));
}

void set_split(Config& config, int split, const Target& target) {
  config.split_k = split;
  config.set_extra(kClusterKnob.name, target.version >= 90 && split > 1 && split <= kMaxCluster ? 1 : 0);
}

void add_launch_modes(Config config, const Target& target, std::vector<Config>& configs) {
  for (int overlap = 0; overlap <= (target.version >= 90 ? kOverlapKnob.most : 0); ++overlap) {
    // Waiting for the exit pays only where the successor is small, as fp4jit_prepare is.
    if (overlap == (config.separate ? 0 : 3)) continue;
    config.set_extra(kOverlapKnob.name, overlap);
    configs.push_back(config);
  }
}

std::vector<Config> shortlist(const Family& family, const Problem& problem, const Target& target,
                              std::vector<Config> configs) {
  constexpr std::size_t kShortlist = 200;
  std::vector<std::pair<double, std::size_t>> ranked;
  for (std::size_t index = 0; index < configs.size(); ++index) {
    const Variant variant{problem, configs[index], target};
    if (!family.why_illegal(variant)) ranked.emplace_back(family.cost_us(variant), index);
  }
  std::ranges::sort(ranked);
  ranked.resize(std::min(ranked.size(), kShortlist));
  std::vector<Config> kept;
  kept.reserve(ranked.size());
  for (const auto& [cost, index] : ranked) kept.push_back(std::move(configs[index]));
  return kept;
}

}  // namespace fp4jit::hopper
