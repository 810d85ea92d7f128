// The rules of kernels_templates/cdna/sweep.hip.
#include <algorithm>
#include <array>
#include <set>

#include "base/error.hpp"
#include "codegen/cdna/cdna_family.hpp"
#include "codegen/cdna/images.hpp"
#include "core/problem.hpp"

namespace fp4jit::cdna {
namespace {

constexpr std::array kKnobs{kTurnsKnob, kThroughKnob};
constexpr int kLongestK = 1024;
constexpr int kMostFragments = 4;

// Absent rows cost only LDS, so a tile may be as tall as an expert's rows.
std::set<int> tile_heights(const Problem& problem) {
  const std::int64_t rows = rows_of_one_matrix(problem);
  std::set<int> heights;
  for (const int most : {64, 128, 256, 384})
    heights.insert(static_cast<int>(round_up(ceil_div(rows, ceil_div(rows, most)), kFragmentRows)));
  return heights;
}

class Sweep final : public CdnaFamily {
 public:
  [[nodiscard]] std::string_view name() const override { return "sweep"; }
  [[nodiscard]] std::span<const ExtraKnob> extra_knobs() const override { return kKnobs; }
  [[nodiscard]] std::vector<Config> examples() const override {
    return {parse_config("sweep:tile=64x512x256,waves=1x4x1,turns=4,through=1")};
  }

 private:
  [[nodiscard]] std::optional<std::string> why_pipeline_illegal(const Variant& variant,
                                                                const Partition& partition) const override {
    const auto& [problem, config, target] = variant;
    if (problem.k > kLongestK)
      return fmt::format("it holds all of K, which is at most {}; use another family", kLongestK);
    if (problem.activation != Activation::none) return "it applies no activation; use another family";
    if (may_be_swapped(problem))
      return "with one row of FP4 activations, the operands may trade places; use the family direct";
    if (turns_of(config) == 0) return "turns must be at least 1";
    // With more, LLVM 21 keeps the sums in memory.
    if (partition.b.fragments > kMostFragments)
      return fmt::format("a wave takes at most {} columns in a turn; use more turns", kMostFragments * kFragmentRows);
    if (config.waves_m != 1 || config.waves_k != 1 || config.stages != 1 || config.split_k != 1)
      return "its waves differ only in their columns; use waves=1xNx1, stages=1 and split=1";
    return why_copies_illegal(variant, {partition.a});
  }

  [[nodiscard]] Pipeline pipeline(const Variant& variant, const Partition& partition) const override {
    const auto steps = static_cast<int>(ceil_div(variant.problem.k, kStepK));
    const bool widens = conversion_of(variant, partition).mfmas_per_slot >= 4;
    const int held = steps * (widens ? 16 * partition.b.fragments : partition.b.slab_registers());
    const int requested = steps * partition.b.slab_registers();
    const int bias_and_addresses = (10 * partition.b.fragments) + 8;
    const Stage stage = stage_of(variant, {partition.a});
    const int copying = 2 * stage.copies;
    const int passing = held + (std::min(steps, 4) * partition.a.slab_registers()) + bias_and_addresses;
    return {.registers = requested + std::max(copying, passing),
            .lds_bytes = (partition.rounds * stage.bytes) + (4 * (variant.config.tile_m + variant.config.tile_n)),
            .unrolled_rounds = 2 * partition.rounds,
            .instructions_per_step = partition.a.slab_registers() / 3,
            .into_registers = true,
            .loads_conditionally = true};
  }

  void emit_pipeline(const Variant& variant, const Partition& partition, SourceBuilder& source) const override {
    source.constant("kRoundBytes", static_cast<int>(stage_of(variant, {partition.a}).bytes)).include("cdna/sweep.hip");
  }

  [[nodiscard]] std::vector<Config> tilings(const Problem& problem) const override {
    if (problem.k > kLongestK || problem.activation != Activation::none) return {};
    std::vector<Config> configs;
    const int tile_k = ceil_div(problem.k, kStepK) % 2 == 0 ? 2 * kStepK : kStepK;
    for (const int tile_m : tile_heights(problem)) {
      for (const int waves : {2, 4, 8}) {
        for (const int columns : {32, 64}) {
          const std::int64_t all_turns = ceil_div(problem.n, waves * columns);
          std::set<std::int64_t> even_turns;
          for (const int most : {1, 2, 4, 8, 16}) even_turns.insert(ceil_div(all_turns, ceil_div(all_turns, most)));
          for (const std::int64_t turns : even_turns) {
            configs.push_back({.family = std::string(name()),
                               .tile_m = tile_m,
                               .tile_n = static_cast<int>(turns) * waves * columns,
                               .tile_k = tile_k,
                               .waves_n = waves,
                               .extras = {}});
            configs.back().set_extra(kTurnsKnob.name, static_cast<int>(turns));
          }
        }
      }
    }
    return configs;
  }
};

}  // namespace

const Family& sweep_family() {
  static const Sweep family;
  return family;
}

}  // namespace fp4jit::cdna
