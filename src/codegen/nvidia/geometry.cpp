#include "codegen/nvidia/geometry.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "codegen/spans.hpp"
#include "core/problem.hpp"

namespace fp4jit::nvidia {
namespace {

// Sums up to this size get a place of their own, which saves a barrier.
constexpr std::int64_t kSmallSumsBytes = 32 * 1024;
constexpr int kMaxStages = 16;
constexpr int kMostBoxRows = 256;

// One step of one row group, in a WeightStream: 1 KiB of codes, and its scales or each lane's copies of them.
int group_bytes_of(const Problem& problem) {
  if (problem.b_layout == Layout::sm90_v1) return 1024 + 16 * kStepK / block_size(format_of(problem.op));
  const bool two_columns = format_of(problem.op) == Format::nvfp4;
  const bool columns_adjacent = problem.b_scale_layout != Layout::aiter && problem.k % 32 == 0;
  return 1024 + (two_columns && !columns_adjacent ? 512 : 256);
}

// Each part of a sum keeps an equal share of the token groups. exchange.hip has a copy of its code for each part, so
// there must be few.
bool can_exchange(int token_groups, int parts) { return parts <= 8 && token_groups % parts == 0; }

// An activation that needs other lanes' sums takes them from shared memory.
bool can_store_from_registers(const Problem& problem) {
  if (problem.activation == Activation::none) return true;
  return is_gated(problem.activation) && problem.gate_layout == GateLayout::interleaved &&
         (!requantises(problem) || problem.rule == Rule::static_scale);
}

int planes_of(const Problem& problem) {
  return problem.op == Op::mxfp4_w4a16 && problem.a_dtype == DType::fp16 ? 2 : 1;
}

int divide_up(std::int64_t value, std::int64_t step) { return static_cast<int>(ceil_div(value, step)); }

// An image and a word for each thread. The next image must start where its swizzle does.
int widened_bytes_of(const Config& config) { return config.tile_n * kStepK + 1024 * divide_up(config.waves(), 8); }

// An image has an atom for each 128 bytes of a row, and at least one box for each neighbour.
int box_rows_of(const Variant& variant) {
  const int atoms = variant.problem.a_dtype == DType::fp8 ? 1 : 2;
  const int height = variant.config.tile_m;
  return height / std::max(divide_up(height, kMostBoxRows), neighbours(variant.config) / atoms);
}

}  // namespace

Geometry::Geometry(const Variant& variant)
    : steps(divide_up(variant.problem.k, kStepK)),
      slice_steps(divide_up(steps, variant.config.split_k)),
      held_steps(variant.config.tile_k / kStepK),
      row_groups(variant.config.tile_n / (16 * variant.config.waves_n)),
      token_groups(divide_up(variant.config.tile_m, 8)),
      planes(planes_of(variant.problem)),
      cluster_size(variant.config.extra(kClusterKnob.name) != 0 ? variant.config.split_k : 1),
      launched_together(cluster_size * neighbours(variant.config)),
      teams(has_teams(variant.config) ? static_cast<int>(variant.problem.topk) : 1),
      natural_order(variant.problem.a_dtype != DType::fp8 && (uses_tma(variant.config) || gathers(variant.config) ||
                                                              variant.problem.b_layout == Layout::sm90_v1)),
      exchanges(variant.config.split_k == cluster_size && can_store_from_registers(variant.problem) &&
                can_exchange(token_groups, cluster_size * variant.config.waves_k)),
      image_bytes(std::int64_t{planes} * variant.config.tile_m * kStepK *
                  (variant.problem.a_dtype == DType::fp8 ? 1 : 2)),
      widened_bytes(widens_ahead(variant.config) ? widened_bytes_of(variant.config) : 0),
      box_rows(box_rows_of(variant)),
      group_bytes(group_bytes_of(variant.problem)),
      rings_offset(held_steps * image_bytes),
      factors_offset(rings_offset +
                     (widened_bytes != 0 ? std::int64_t{held_steps} * widened_bytes : stream_bytes(variant.config))) {
  const Config& config = variant.config;
  const int factors = has_row_factors(variant.problem) ? config.waves() * 8 * token_groups : 0;
  std::int64_t operands = factors_offset + std::int64_t{sizeof(float)} * factors;
  if (has_storers(config)) {
    stage_offset = round_up(operands, 128);
    operands = stage_offset + std::int64_t{2} * config.tile_m * config.tile_n;
  }
  if (has_teams(config)) {
    sums_offset = operands;
    control_offset = round_up(operands + std::int64_t{sizeof(float)} * config.waves_k * config.tile_n, 128);
    shared_bytes = teams * control_offset;
    return;
  }
  const std::int64_t parts = std::int64_t{cluster_size} * config.waves_k;
  const std::int64_t fragments = std::int64_t{config.tile_n} / 16 * token_groups;
  const std::int64_t sums =
      512 * (exchanges ? fragments / cluster_size * (parts - 1) : ceil_div(fragments, cluster_size) * parts);
  const std::int64_t control = 16 + 16 * held_steps + (has_storers(config) ? 16 : 0);

  const bool own_place = sums <= kSmallSumsBytes && operands + sums + control <= variant.target.shared_bytes;
  sums_offset = own_place ? operands : 0;
  control_offset = std::max(operands, sums_offset + sums);
  shared_bytes = control_offset + control;
}

std::int64_t Geometry::stream_bytes(const Config& config) const {
  return std::int64_t{config.waves()} * config.stages * row_groups * group_bytes;
}

int Geometry::usable_units(const Target& target) const {
  return std::max(target.clusters_that_fit.at(launched_together) * launched_together, 1);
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
  const Features& features = variant.target.features;
  if ((cluster && !features.clusters) || (config.extra(kOverlapKnob.name) != 0 && !features.dependent_launch)) {
    return "cluster and overlap need sm_90 or later";
  }
  if (is_grouped(variant.problem) && config.split_k > 1 && !cluster)
    return "a grouped product splits K only in a cluster";
  if (cluster && (config.split_k < 2 || config.split_k > kMaxCluster)) {
    return fmt::format("a cluster holds the slices of one tile, so split must be from 2 to {}", kMaxCluster);
  }
  if (cluster && variant.target.clusters_that_fit.at(config.split_k) == 0) {
    return fmt::format("this card cannot run a cluster of {}; split less, or use cluster=0", config.split_k);
  }

  const Geometry geometry(variant);
  if (config.split_k > geometry.steps) {
    return fmt::format("K has {} steps of {}, too few for split={}", geometry.steps, kStepK, config.split_k);
  }
  if (variant.problem.activation != Activation::none && !geometry.exchanges) {
    if (takes_many_tiles(config)) return "this activation is applied in shared memory, so a workgroup takes one tile";
    if (config.tile_n / span_columns(variant.problem) * geometry.token_groups % geometry.cluster_size != 0) {
      return "its activation needs each workgroup of a cluster to finish whole blocks; split less";
    }
  }
  if (geometry.shared_bytes > variant.target.shared_bytes) {
    return fmt::format("it needs {} bytes of shared memory, and a workgroup has {}; lower tile K or stages",
                       geometry.shared_bytes, variant.target.shared_bytes);
  }
  return std::nullopt;
}

bool takes_a_as_it_is(const Problem& problem) {
  return problem.a_dtype == DType::fp8 || (a_encoding_of(problem) == AEncoding::wide && planes_of(problem) == 1);
}

// A last, part-filled turn is shared together with the one before it, so that a tile falls to two workgroups at most.
// Those before are taken whole: workgroups that walk K together find A in the cache.
int shared_tiles(const Variant& variant) {
  const int groups = stream_groups(variant.config);
  if (groups == 0 || variant.tiles_n() % groups == 0) return 0;
  return static_cast<int>(std::min(variant.tiles_n(), groups + variant.tiles_n() % groups));
}

Program product_program(const Variant& variant, int feeder_warps) {
  const Config& config = variant.config;
  const Geometry geometry(variant);
  Step step = product_step(config, 32 * (geometry.teams * config.waves() + feeder_warps));
  step.dynamic_shared_bytes = static_cast<int>(geometry.shared_bytes);
  step.dependent = config.extra(kOverlapKnob.name) != 0;
  if (is_persistent(config)) step.most_groups = geometry.usable_units(variant.target);
  if (uses_tma(config)) step.tma_rows = geometry.box_rows;
  const std::int64_t sharing = stream_groups(config);
  if (sharing != 0) step.groups = {.per_row_tile = sharing};
  Program program{.steps = {step}};
  if (shared_tiles(variant) != 0) {
    // As shared_tiles.hip lays them out.
    program.counters.per_row_tile = sharing * config.waves();
    program.bytes_of(Region::partials).per_row_tile =
        2 * sharing * config.tile_m * config.tile_n * std::int64_t{sizeof(float)};
  }
  if (config.split_k > geometry.cluster_size) split_through_workspace(config, program);
  return program;
}

void emit_geometry(const Variant& variant, SourceBuilder& source) {
  const Geometry geometry(variant);
  source.macro("CLUSTER_SIZE", std::to_string(geometry.launched_together))
      .macro("USES_TMA", uses_tma(variant.config) ? "1" : "0")
      .constant("kOverlap", variant.config.extra(kOverlapKnob.name))
      .constant("kRowGroups", geometry.row_groups)
      .constant("kTokenGroups", geometry.token_groups)
      .constant("kPlanes", geometry.planes)
      .constant("kNaturalOrder", geometry.natural_order)
      .constant("kCopiesRows", gathers(variant.config))
      .constant("kHeldSteps", geometry.held_steps)
      .constant("kImageBytes", static_cast<int>(geometry.image_bytes))
      .constant("kWidenedBytes", geometry.widened_bytes)
      .constant("kBoxRows", geometry.box_rows)
      .constant("kGroupBytes", geometry.group_bytes)
      .constant("kRingsOffset", static_cast<int>(geometry.rings_offset))
      .constant("kFactorsOffset", static_cast<int>(geometry.factors_offset))
      .constant("kSumsOffset", static_cast<int>(geometry.sums_offset))
      .constant("kControlOffset", static_cast<int>(geometry.control_offset));
  if (!has_teams(variant.config)) {
    source.include(geometry.exchanges ? "nvidia/exchange.hip" : "nvidia/reduce.hip")
        .alias("Reduction", geometry.exchanges ? "RegisterExchange" : "BufferedReduction");
  }
  source.include(variant.problem.b_layout == Layout::sm90_v1 ? "nvidia/sm90_stream.hip" : "nvidia/standard_stream.hip");
}

}  // namespace fp4jit::nvidia
