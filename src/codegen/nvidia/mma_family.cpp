// The rules and variants of kernels_templates/nvidia/mma.hip and mma_teams.hip.
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <bit>

#include "codegen/nvidia/geometry.hpp"
#include "codegen/nvidia/nvidia_family.hpp"
#include "codegen/nvidia/shortlist.hpp"
#include "core/problem.hpp"

namespace fp4jit::nvidia {
namespace {

constexpr int kMaxTileM = 64;
constexpr int kMaxRowGroups = 4;
constexpr int kSpareRegisters = 8;

// Accumulators, then each row group's codes, operands and addresses.
int registers_needed(const Geometry& geometry) { return geometry.row_groups * (4 * geometry.token_groups + 26) + 30; }

std::vector<int> tile_heights(const Problem& problem) {
  if (is_grouped(problem)) return grouped_heights(problem, {1, 2, 4, 8, 16, 24, 32, 40, 48, 64});
  const auto rows = static_cast<std::uint64_t>(std::min<std::int64_t>(problem.m, kMaxTileM));
  const int whole = static_cast<int>(rows <= 8 ? std::bit_ceil(rows) : round_up(static_cast<std::int64_t>(rows), 8));
  std::vector<int> heights{whole};
  for (const int parts : {2, 3, 4}) {
    if (whole % (8 * parts) == 0) heights.push_back(whole / parts);
  }
  return heights;
}

// Holds as much of the slice as fits, and adds the result in its useful depths.
void add_depths(Config config, const Problem& problem, const Target& target, std::vector<Config>& configs) {
  const std::int64_t turns = ceil_div(ceil_div(ceil_div(problem.k, kStepK), config.split_k), config.waves_k);
  for (const int stages : {1, 2, 3, 4}) {
    if (stages > turns || (stages == 1 && turns > 2)) continue;
    config.stages = stages;
    for (std::int64_t parts = 1; parts < 2 * turns; parts *= 2) {
      config.tile_k =
          static_cast<int>(std::min<std::int64_t>(ceil_div(turns, parts) * config.waves_k * kStepK, kMaxKnob));
      if (Geometry({problem, config, target}).shared_bytes <= target.shared_bytes) break;
    }
    configs.push_back(config);
  }
}

std::int64_t warps_of(const Variant& variant) { return std::int64_t{Geometry(variant).teams} * variant.config.waves(); }

// Each slot reads its expert's weights for itself, which pays only while few slots share an expert.
void add_teams(const Problem& problem, std::vector<Config>& configs) {
  if (problem.grouping != Grouping::moe_down || expected_rows(problem) > 2 * expected_matrices(problem)) return;
  const std::int64_t steps = ceil_div(problem.k, kStepK);
  Config config{.family = "mma", .tile_m = 1};
  config.set_extra(kTeamsKnob.name, 1);
  for (const int waves_n : {1, 2, 3, 4}) {
    config.waves_n = waves_n;
    for (const int row_groups : {1, 2}) {
      config.tile_n = 16 * row_groups * waves_n;
      for (const int waves_k : {1, 2, 3, 4, 6, 8, 16}) {
        config.waves_k = waves_k;
        const std::int64_t turns = ceil_div(steps, waves_k);
        config.tile_k = static_cast<int>(std::min<std::int64_t>(turns * waves_k * kStepK, kMaxKnob));
        for (const int stages : {1, 2, 3, 4, 6}) {
          config.stages = stages;
          if (waves_k <= steps && stages <= turns && (stages > 1 || turns <= 2)) configs.push_back(config);
        }
      }
    }
  }
}

std::optional<std::string> why_teams_illegal(const Variant& variant) {
  const auto& [problem, config, target] = variant;
  if (problem.grouping != Grouping::moe_down) return "teams are for a layer's second product";
  if (config.tile_m != 1 || config.split_k != 1 || config.tile_k < problem.k) {
    return "a team takes one row whole, so tile M and split must be 1, and tile K must hold K";
  }
  if (warps_of(variant) > 32) return fmt::format("{} teams of {} waves exceed 32 waves", problem.topk, config.waves());
  if (config.tile_n > 32 * config.waves()) return "a team needs a thread for each column; lower tile N";
  return std::nullopt;
}

// A grouped product's workgroups hide each other's starts, so there the compiler must leave room for several.
int groups_per_unit(const Variant& variant) {
  if (!is_grouped(variant.problem)) return 1;
  const std::int64_t warps = 4 * (512 / round_up(registers_needed(Geometry(variant)) + kSpareRegisters, 8));
  const std::int64_t by_memory = variant.target.shared_bytes / Geometry(variant).shared_bytes;
  return static_cast<int>(std::clamp<std::int64_t>(std::min(warps / warps_of(variant), by_memory), 1, 16));
}

class MmaFamily final : public NvidiaFamily {
 public:
  [[nodiscard]] std::string_view name() const override { return "mma"; }
  [[nodiscard]] bool serves(const Target& /*target*/) const override { return true; }
  [[nodiscard]] std::span<const ExtraKnob> extra_knobs() const override {
    static constexpr std::array kKnobs{kClusterKnob, kOverlapKnob, kTeamsKnob};
    return kKnobs;
  }
  [[nodiscard]] std::vector<Config> examples() const override {
    return {parse_config("mma:tile=1x32x512,waves=1x2x2,stages=2,split=3"),
            parse_config("mma:tile=32x64x512,waves=1x2x4,stages=2"),
            parse_config("mma:tile=16x64x256,waves=1x4x1,stages=3,split=2,cluster=1,overlap=1"),
            parse_config("mma:tile=1x32x512,waves=1x2x2,stages=2,teams=1")};
  }

  [[nodiscard]] std::optional<std::string> why_illegal(const Variant& variant) const override {
    const Config& config = variant.config;
    if (config.separate) return "this family converts A in the kernel; use quant=fused";
    if (config.tile_m > kMaxTileM || (config.tile_m % 8 != 0 && 8 % config.tile_m != 0)) {
      return fmt::format("tile M must be 1, 2, 4 or a multiple of 8 up to {}", kMaxTileM);
    }
    if (auto why = has_teams(config) ? why_teams_illegal(variant) : std::nullopt) return why;
    if (auto why = why_geometry_illegal(variant)) return why;
    const Geometry geometry(variant);
    if (geometry.row_groups > kMaxRowGroups) return fmt::format("a wave takes at most {} rows", 16 * kMaxRowGroups);
    if (registers_needed(geometry) > std::min<std::int64_t>(255, 2048 / round_up(warps_of(variant), 4))) {
      return "its accumulators would spill; use a smaller tile or fewer waves";
    }
    return std::nullopt;
  }

  [[nodiscard]] std::vector<Config> propose(const Problem& problem, const Target& target) const override {
    // With experts of this many rows wgmma has always won by far, and a search has time for few of such long calls.
    if (is_grouped(problem) && target.features.wgmma && rows_of_one_matrix(problem) > kMaxTileM) return {};
    std::vector<Config> configs;
    const std::int64_t steps = ceil_div(problem.k, kStepK);
    Config config{.family = std::string(name())};
    for (const int tile_m : tile_heights(problem)) {
      config.tile_m = tile_m;
      for (const int waves_n : {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 12, 14, 16}) {
        config.waves_n = waves_n;
        for (const int row_groups : {1, 2}) {
          config.tile_n = 16 * row_groups * waves_n;
          if (config.tile_n >= 2 * round_up(problem.n, 16)) continue;
          for (const int waves_k : {1, 2, 3, 4, 8, 16}) {
            config.waves_k = waves_k;
            if (config.waves() > 16 || (config.waves() < 4 && waves_k < steps / 2)) continue;
            for (const int split : {1, 2, 3, 4, 5, 6, 8, 16}) {
              set_split(config, split, target);
              const bool floods_chip = Variant{problem, config, target}.workgroups() > 4 * target.compute_units;
              if (waves_k * split > steps || (split > 1 && floods_chip)) continue;
              add_depths(config, problem, target, configs);
            }
          }
        }
      }
    }
    add_teams(problem, configs);
    return shortlist(*this, problem, target, std::move(configs));
  }

  [[nodiscard]] CostModel cost_model(const Variant& variant) const override {
    return {variant,
            {.registers = registers_needed(Geometry(variant)) + (is_grouped(variant.problem) ? kSpareRegisters : 0)}};
  }

  [[nodiscard]] Program program(const Variant& variant) const override { return product_program(variant, 0); }

  void emit(const Variant& variant, SourceBuilder& source) const override {
    emit_geometry(variant, source);
    source.constant("kGroupsPerUnit", groups_per_unit(variant));
    if (has_teams(variant.config)) {
      source.constant("kTeamBytes", static_cast<int>(Geometry(variant).control_offset)).include("nvidia/mma_teams.hip");
    } else {
      source.include("nvidia/mma.hip");
    }
  }
};

}  // namespace

const NvidiaFamily& mma_family() {
  static const MmaFamily family;
  return family;
}

}  // namespace fp4jit::nvidia
