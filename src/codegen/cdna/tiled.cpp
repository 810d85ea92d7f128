// The rules of kernels_templates/cdna/tiled.hip.
#include <algorithm>
#include <array>
#include <set>

#include "base/error.hpp"
#include "codegen/cdna/cdna_family.hpp"
#include "codegen/cdna/images.hpp"
#include "core/problem.hpp"

namespace fp4jit::cdna {
namespace {

constexpr ExtraKnob kStaggerKnob{"stagger", 1};
constexpr std::array kKnobs{kXcdKnob, kStaggerKnob, kThroughKnob, kHoldKnob};
constexpr int kStaggeredFragments = 3;  // of A, that a wave holds at once

bool is_staggered(const Config& config) { return config.extra(kStaggerKnob.name) != 0; }

Stage stage_of(const Variant& variant, const Partition& partition) {
  return cdna::stage_of(variant, {partition.a, partition.b});
}

bool can_hold_scales(const Variant& variant, const Partition& partition) {
  const Side& a = partition.a;
  return (a.packed || a.fp8_scales) && a.scales_per_chunk == 1 && a.scale_layout == Layout::plain &&
         variant.problem.k % kStepK == 0 && variant.config.split_k == 1;
}

// The scales of a low tile stay in the L1 anyway.
void add_with_knobs(const Problem& problem, Config config, std::vector<Config>& configs) {
  for (const int hold : {0, 1}) {
    if (hold != 0 && (!is_grouped(problem) || config.tile_m < 64)) break;
    for (const int stagger : {0, 1}) {
      config.set_extra(kHoldKnob.name, hold);
      config.set_extra(kStaggerKnob.name, stagger);
      configs.push_back(config);
    }
  }
}

// For a grouped product, also those that hold most experts' rows in one to three tiles.
std::set<int> tile_heights(const Problem& problem) {
  constexpr int kTallest = 320;
  const std::int64_t rows = rows_of_one_matrix(problem);
  std::set<int> heights{16, 32};
  for (const int height : {64, 128, 192, 256}) {
    if (height < 2 * rows) heights.insert(height);
  }
  for (int tiles = 1; is_grouped(problem) && tiles <= 3; ++tiles) {
    const std::int64_t height = ceil_div(rows, tiles);
    if (height > kTallest || (tiles > 1 && height < 64)) continue;
    for (const int unit : {16, 32}) heights.insert(static_cast<int>(round_up(height, unit)));
  }
  return heights;
}

class Tiled final : public CdnaFamily {
 public:
  [[nodiscard]] std::string_view name() const override { return "tiled"; }
  [[nodiscard]] std::span<const ExtraKnob> extra_knobs() const override { return kKnobs; }
  [[nodiscard]] std::vector<Config> examples() const override {
    return {parse_config("tiled:tile=32x64x128,waves=2x2x1,stages=3,split=2,through=1"),
            parse_config("tiled:tile=256x256x256,waves=2x4x1,stages=2,quant=separate,stagger=1,xcd=1"),
            parse_config("tiled:tile=64x128x256,waves=2x2x1,stages=2,hold=1")};
  }

 private:
  [[nodiscard]] std::optional<std::string> why_pipeline_illegal(const Variant& variant,
                                                                const Partition& partition) const override {
    const Config& config = variant.config;
    if (auto why = why_copies_illegal(variant, {partition.a, partition.b})) return why;
    if (partition.a.held_scales && !can_hold_scales(variant, partition))
      return "hold needs an MXFP4 or MXFP8 A with plain scales, K in whole steps of 128, and split=1; use hold=0";
    if (const int most = std::max(partition.rounds, 2); config.stages < 2 || config.stages > most) {
      return fmt::format("stages must be from 2 to {} for this slice of K", most);
    }
    if (is_staggered(config) && partition.a.fragments <= kStaggeredFragments) {
      return fmt::format("stagger needs more than {} rows of A per wave", kStaggeredFragments * kFragmentRows);
    }
    constexpr int kMaxCount = 63;
    if (const int copies = stage_of(variant, partition).copies * (config.stages - 1); copies > kMaxCount) {
      return fmt::format("a wave would have to count {} copies in flight, and can count {}", copies, kMaxCount);
    }
    return std::nullopt;
  }

  [[nodiscard]] Pipeline pipeline(const Variant& variant, const Partition& partition) const override {
    const int stages = variant.config.stages;
    const Stage stage = stage_of(variant, partition);
    const int a = partition.a.slab_registers();
    const int b = partition.b.slab_registers();
    const bool staggered = is_staggered(variant.config);
    const int strided = variant.problem.b_layout == Layout::plain ? 8 : 0;
    const int held = staggered ? kStaggeredFragments + 1 : partition.a.fragments + 1;
    return {.registers = (held * a / partition.a.fragments) + (2 * b) + (2 * stage.copies) + strided,
            .lds_bytes =
                (stages * stage.bytes) + (std::int64_t{variant.config.tile_m} * held_row_bytes(variant, partition)),
            .unrolled_rounds = std::min(partition.rounds, stages + 2),
            .instructions_per_step = ((a + b) / 3) + (4 * stage.copies / partition.steps),
            .drains = stages == 2 && !staggered,
            .rounds_in_flight = stages - (staggered ? 0.75 : 1)};
  }

  void emit_pipeline(const Variant& variant, const Partition& partition, SourceBuilder& source) const override {
    const Stage stage = stage_of(variant, partition);
    source.constant("kStaggered", is_staggered(variant.config))
        .constant("kLoopedRounds", std::max(partition.rounds - variant.config.stages - (partition.ragged ? 1 : 0), 0))
        .constant("kCopies", stage.copies)
        .constant("kStageBytes", static_cast<int>(stage.bytes))
        .include("cdna/tiled.hip");
  }

  [[nodiscard]] std::vector<Config> tilings(const Problem& problem) const override {
    constexpr std::array<std::array<int, 3>, 10> kWaves{
        {{2, 2, 1}, {1, 4, 1}, {4, 1, 1}, {2, 4, 1}, {4, 2, 1}, {1, 8, 1}, {2, 2, 2}, {2, 1, 2}, {1, 1, 4}, {1, 2, 4}}};
    std::vector<Config> configs;
    for (const int tile_m : tile_heights(problem)) {
      for (const int tile_n : {32, 64, 96, 128, 192, 256, 384, 512}) {
        if ((tile_n > 32 && tile_n >= 2 * problem.n) || (tile_n > 256 && !is_grouped(problem))) break;
        for (const auto& [waves_m, waves_n, waves_k] : kWaves) {
          for (const int steps : {1, 2}) {
            add_with_knobs(problem,
                           {.family = std::string(name()),
                            .tile_m = tile_m,
                            .tile_n = tile_n,
                            .tile_k = waves_k * steps * kStepK,
                            .waves_m = waves_m,
                            .waves_n = waves_n,
                            .waves_k = waves_k,
                            .extras = {}},
                           configs);
          }
        }
      }
    }
    return configs;
  }
};

}  // namespace

const Family& tiled_family() {
  static const Tiled family;
  return family;
}

}  // namespace fp4jit::cdna
