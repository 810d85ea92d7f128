// The rules of kernels_templates/cdna/slot_up.hip and slot_down.hip.
#include <algorithm>
#include <array>

#include "codegen/cdna/register_pipeline.hpp"
#include "core/problem.hpp"

namespace fp4jit::cdna {
namespace {

constexpr std::array kKnobs{kStreamKnob};
constexpr int kMostWaves = 16;

bool is_down(const Problem& problem) { return problem.grouping == Grouping::moe_down; }
int teams_of(const Problem& problem) { return is_down(problem) ? static_cast<int>(problem.topk) : 1; }

class Slot final : public CdnaFamily {
 public:
  [[nodiscard]] std::string_view name() const override { return "slot"; }
  [[nodiscard]] std::span<const ExtraKnob> extra_knobs() const override { return kKnobs; }
  [[nodiscard]] bool converts_rows() const override { return true; }
  [[nodiscard]] std::vector<Config> examples() const override {
    return {parse_config("slot:tile=1x64x256,waves=1x1x2,stages=2,stream=1")};
  }
  [[nodiscard]] Schedule schedule(const Variant& variant) const override {
    return {.sums_tokens = is_down(variant.problem)};
  }

 private:
  [[nodiscard]] std::optional<std::string> why_pipeline_illegal(const Variant& variant,
                                                                const Partition& partition) const override {
    const auto& [problem, config, target] = variant;
    if (!is_routed(problem)) return "it is for the products of a layer of experts; use another family";
    if (config.tile_m != 1) return "its tile has one row; use a tile M of 1";
    if (problem.k % 32 != 0) return "it takes K in pieces of 32; use the family direct";
    if (teams_of(problem) * partition.waves > kMostWaves)
      return fmt::format("{} teams of {} waves exceed {} waves", teams_of(problem), partition.waves, kMostWaves);
    if (is_down(problem) && config.tile_n > partition.waves * target.wave_size)
      return fmt::format("a thread adds one column, so tile N is at most {}", partition.waves * target.wave_size);
    return why_register_pipeline_illegal(config, partition);
  }

  [[nodiscard]] Pipeline pipeline(const Variant& variant, const Partition& partition) const override {
    const auto& [problem, config, target] = variant;
    const auto own_chunks = static_cast<int>(ceil_div(problem.k / 32, partition.waves * target.wave_size));
    const int converting = (17 * own_chunks) + 36;
    const int of_a = std::max(converting - partition.sum_registers(), partition.a.slab_registers());
    const std::int64_t steps = std::int64_t{partition.rounds} * config.tile_k / kStepK;
    const std::int64_t row_bytes =
        (steps * (64 * partition.a.pieces_per_chunk() + 16)) + round_up(4 * partition.waves, 16);
    const std::int64_t sum_bytes = is_down(problem) ? 4 * config.waves_k * config.tile_n : finish_bytes(partition);
    return {.registers = of_a + (config.stages * partition.steps * partition.b.slab_registers()) + 12,
            .lds_bytes = teams_of(problem) * (row_bytes + sum_bytes),
            .unrolled_rounds = unrolled_rounds(partition, config.stages),
            .instructions_per_step = (partition.a.slab_registers() + partition.b.slab_registers()) * 2 / 3,
            .into_registers = true,
            .drains = config.stages == 1 && teams_of(problem) * partition.waves <= kSimds,
            .rounds_in_flight = rounds_in_flight(partition, config.stages),
            .teams = teams_of(problem),
            .held_chunks = own_chunks,
            .loads_conditionally = true};
  }

  void emit_pipeline(const Variant& variant, const Partition& partition, SourceBuilder& source) const override {
    emit_register_pipeline(variant.config, partition, source);
    source.include(is_down(variant.problem) ? "cdna/slot_down.hip" : "cdna/slot_up.hip");
  }

  [[nodiscard]] std::vector<Config> tilings(const Problem& problem) const override {
    // Beyond that, reading an expert once for all of its slots saves more than any launch costs.
    if (!is_routed(problem) || expected_rows(problem) > (2 * expected_matrices(problem)) + kMostWaves) return {};
    std::vector<Config> configs;
    for (const int waves_n : {1, 2, 4}) {
      for (const int waves_k : {1, 2, 3, 4, 6, 8, 12, 16}) {
        if (waves_k > ceil_div(problem.k, kStepK)) break;
        for (const int columns : {16, 32, 48, 64}) {
          if (waves_n > 1 && waves_n * columns >= 2 * problem.n) break;
          configs.push_back({.family = std::string(name()),
                             .tile_m = 1,
                             .tile_n = waves_n * columns,
                             .tile_k = waves_k * kStepK,
                             .waves_n = waves_n,
                             .waves_k = waves_k,
                             .extras = {}});
        }
      }
    }
    return configs;
  }
};

}  // namespace

const Family& slot_family() {
  static const Slot family;
  return family;
}

}  // namespace fp4jit::cdna
