// The rules of kernels_templates/cdna/direct.hip.
#include <algorithm>
#include <array>

#include "codegen/cdna/cdna_family.hpp"
#include "core/error.hpp"

namespace fp4jit::cdna {
namespace {

constexpr std::array kKnobs{kXcdKnob, kStreamKnob};

class Direct final : public CdnaFamily {
 public:
  [[nodiscard]] std::string_view name() const override { return "direct"; }
  [[nodiscard]] std::span<const ExtraKnob> extra_knobs() const override { return kKnobs; }

 private:
  [[nodiscard]] std::optional<std::string> why_pipeline_illegal(const Variant& variant,
                                                                const Partition& partition) const override {
    if (variant.config.waves_m != 1) return "waves along M would load the same weights; use 1, or the family tiled";
    if (variant.config.stages > partition.rounds) {
      return fmt::format("a slice of K has {} tiles, too few for {} stages", partition.rounds, variant.config.stages);
    }
    return std::nullopt;
  }

  [[nodiscard]] Pipeline pipeline(const Variant& variant, const Partition& partition) const override {
    const int stages = variant.config.stages;
    const int slabs = partition.slab_registers(partition.a) + partition.slab_registers(partition.b);
    const int addresses = 6 * (partition.a.fragments + partition.b.fragments);
    const int looped = std::max(partition.rounds - 1 - stages, 0) / stages * stages;
    return {.registers = (stages * partition.steps * slabs) + addresses,
            .unrolled_rounds = partition.rounds - looped + std::min(looped, stages),
            .instructions_per_step = slabs * 2 / 3,
            .loads_of_a = variant.config.waves_n,
            .rounds_in_flight = stages == partition.rounds ? stages : stages - 0.5};
  }

  void emit_pipeline(const Variant& variant, SourceBuilder& source) const override {
    source.constant("kStreamWeights", variant.config.extra(kStreamKnob.name) != 0).include("cdna/direct.hip");
  }

  [[nodiscard]] std::vector<Config> tilings(const Problem& problem) const override {
    constexpr std::array<std::array<int, 2>, 9> kWaves{
        {{1, 1}, {1, 2}, {1, 4}, {1, 7}, {1, 8}, {1, 14}, {1, 16}, {2, 4}, {4, 1}}};
    std::vector<Config> configs;
    for (const int tile_m : {16, 32, 64}) {
      if (tile_m >= 2 * round_up(problem.m, kFragmentRows)) break;
      for (const int wave_n : {16, 32, 48, 64, 96, 128}) {
        for (const auto& [waves_n, waves_k] : kWaves) {
          for (const int steps : {1, 2}) {
            const int tile_k = waves_k * steps * kStepK;
            if (tile_k > round_up(problem.k, kStepK) || wave_n * waves_n >= 2 * round_up(problem.n, kFragmentRows))
              continue;
            configs.push_back({.family = std::string(name()),
                               .tile_m = tile_m,
                               .tile_n = wave_n * waves_n,
                               .tile_k = tile_k,
                               .waves_n = waves_n,
                               .waves_k = waves_k,
                               .extras = {}});
          }
        }
      }
    }
    return configs;
  }
};

}  // namespace

const Family& direct_family() {
  static const Direct family;
  return family;
}

}  // namespace fp4jit::cdna
