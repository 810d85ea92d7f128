// The rules of kernels_templates/cdna/direct.hip.
#include <algorithm>
#include <array>

#include "base/error.hpp"
#include "codegen/cdna/cdna_family.hpp"
#include "core/problem.hpp"

namespace fp4jit::cdna {
namespace {

constexpr std::array kKnobs{kXcdKnob, kStreamKnob};

// The loop takes `stages` rounds at a time, for as long as it requests no last round.
int looped_rounds(const Partition& partition, int stages) {
  return std::max(partition.rounds - 1 - stages, 0) / stages * stages;
}

class Direct final : public CdnaFamily {
 public:
  [[nodiscard]] std::string_view name() const override { return "direct"; }
  [[nodiscard]] std::span<const ExtraKnob> extra_knobs() const override { return kKnobs; }
  [[nodiscard]] std::vector<Config> examples() const override {
    return {parse_config("direct:tile=4x32x512,waves=1x1x4,stages=2,stream=1"),
            parse_config("direct:tile=32x64x256,waves=1x2x2,stages=2,split=2,quant=separate,xcd=1")};
  }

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
    const int slabs = partition.a.slab_registers() + partition.b.slab_registers();
    // Legality must not depend on the run-time N of a swapped product, which has one row of FP4 activations.
    const bool may_be_swapped =
        variant.problem.m == 1 && variant.problem.a_dtype == DType::fp4 && !is_grouped(variant.problem);
    const bool whole_fragments = !may_be_swapped && variant.problem.n % kFragmentRows == 0;
    const int addresses = 6 * (partition.a.fragments + (whole_fragments ? 1 : partition.b.fragments));
    const int looped = looped_rounds(partition, stages);
    return {.registers = (stages * partition.steps * slabs) + addresses,
            .unrolled_rounds = partition.rounds - looped + std::min(looped, stages),
            .instructions_per_step = slabs * 2 / 3,
            .into_registers = true,
            .drains = stages == 1 && partition.waves <= kSimds,
            .rounds_in_flight = stages == partition.rounds ? stages : stages - 0.5};
  }

  void emit_pipeline(const Variant& variant, const Partition& partition, SourceBuilder& source) const override {
    source.constant("kStreamWeights", variant.config.extra(kStreamKnob.name) != 0)
        .constant("kLoopedRounds", looped_rounds(partition, variant.config.stages))
        .include("cdna/direct.hip");
  }

  [[nodiscard]] std::vector<Config> tilings(const Problem& problem) const override {
    std::vector<std::array<int, 2>> waves{{1, 1}, {1, 2},  {1, 3},  {1, 4},  {1, 6}, {1, 7},
                                          {1, 8}, {1, 12}, {1, 14}, {1, 16}, {2, 4}, {4, 1}};
    // There a wave cannot hold both a gate's fragment and its partner's, however small N and K are.
    if (breaks_scale_tiles(problem)) waves.push_back({2, 1});
    std::vector<Config> configs;
    const std::int64_t rows = rows_of_one_matrix(problem);
    for (const int tile_m : {4, 6, 8, 16, 32, 64}) {
      // Low tiles spread a few long rows of 16-bit A over more compute units.
      const bool spreads = problem.a_dtype != DType::fp4 && tile_m < rows && rows <= std::int64_t{4} * tile_m;
      if (tile_m < kFragmentRows && !spreads) continue;
      if (tile_m >= 2 * round_up(rows, kFragmentRows)) break;
      for (const int wave_n : {16, 32, 48, 64, 80, 96, 112, 128}) {
        for (const auto& [waves_n, waves_k] : waves) {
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
