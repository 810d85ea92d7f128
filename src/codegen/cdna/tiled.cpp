// The rules of kernels_templates/cdna/tiled.hip.
#include <algorithm>
#include <array>
#include <bit>

#include "base/error.hpp"
#include "codegen/cdna/cdna_family.hpp"
#include "core/problem.hpp"

namespace fp4jit::cdna {
namespace {

constexpr ExtraKnob kStaggerKnob{"stagger", 1};
constexpr std::array kKnobs{kXcdKnob, kStaggerKnob, kThroughKnob};
constexpr int kStaggeredFragments = 3;  // of A, that a wave holds at once
constexpr int kUnitRows = 32;           // of the aiter scale layout

bool is_staggered(const Config& config) { return config.extra(kStaggerKnob.name) != 0; }

// One round's copies into LDS, as kernels_templates/cdna/images.hip lays them out.
struct Stage {
  int copies = 0;  // per wave
  std::int64_t bytes = 0;
};

Stage stage_of(const Variant& variant, const Partition& partition) {
  const std::int64_t threads = std::int64_t{partition.waves} * variant.target.wave_size;
  Stage stage;
  const auto add = [&](std::int64_t cells, int cell_bytes) {
    stage.copies += static_cast<int>(ceil_div(cells, threads));
    stage.bytes += round_up(cells, threads) * cell_bytes;
  };
  const std::int64_t chunks = variant.config.tile_k / 32;
  for (const Side& side : {partition.a, partition.b}) {
    add(side.rows * chunks * side.pieces_per_chunk(), 16);
    if (!side.packed && !side.fp8_scales) continue;
    const std::int64_t columns = chunks * side.scales_per_chunk;
    const bool whole_words = variant.problem.k / 32 * side.scales_per_chunk % 4 == 0;
    if (side.scale_layout == Layout::aiter) {
      add(side.rows * round_up(columns, 8) / 4, 4);
    } else {
      add(side.rows * (whole_words || side.scale_layout == Layout::blocked ? columns / 4 : chunks), 4);
    }
  }
  return stage;
}

// A tile has rows from all over a matrix where it joins the halves of the weights, or gathers the scales of A.
bool reaches_too_far(const Problem& problem) {
  constexpr std::int64_t kReach = std::int64_t{1} << 32;
  if (is_gated(problem.activation) && problem.n * problem.k / 2 >= kReach) return true;
  return problem.grouping == Grouping::moe_up && problem.m * problem.topk * problem.k / 32 >= kReach;
}

class Tiled final : public CdnaFamily {
 public:
  [[nodiscard]] std::string_view name() const override { return "tiled"; }
  [[nodiscard]] std::span<const ExtraKnob> extra_knobs() const override { return kKnobs; }
  [[nodiscard]] std::vector<Config> examples() const override {
    return {parse_config("tiled:tile=32x64x128,waves=2x2x1,stages=3,split=2,through=1"),
            parse_config("tiled:tile=256x256x256,waves=2x4x1,stages=2,quant=separate,stagger=1,xcd=1")};
  }

 private:
  [[nodiscard]] std::optional<std::string> why_pipeline_illegal(const Variant& variant,
                                                                const Partition& partition) const override {
    const Config& config = variant.config;
    if (variant.problem.k % 32 != 0) return "its 16-byte copies need K to be a multiple of 32; use the family direct";
    if (config.tile_m < kFragmentRows)
      return fmt::format("a tile of fewer than {} rows needs the family direct", kFragmentRows);
    if (breaks_scale_tiles(variant.problem)) return "these aiter scales are not in whole tiles; use the family direct";
    if (reaches_too_far(variant.problem)) return "its copies reach 2^32 bytes at most; use the family direct";
    if (!std::has_single_bit(static_cast<unsigned>(config.tile_k))) return "the tile's K must be a power of two";
    for (const Side& side : {partition.a, partition.b}) {
      if (side.packed && side.scale_layout == Layout::aiter && side.rows % kUnitRows != 0) {
        return fmt::format("aiter scales are copied {} rows at a time, and the tile has {}", kUnitRows, side.rows);
      }
    }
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
            .lds_bytes = stages * stage.bytes,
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
    for (const int tile_m : {16, 32, 64, 128, 192, 256}) {
      if (tile_m > kUnitRows && tile_m >= 2 * rows_of_one_matrix(problem)) break;
      for (const int tile_n : {32, 64, 96, 128, 192, 256}) {
        if (tile_n > kUnitRows && tile_n >= 2 * problem.n) break;
        for (const auto& [waves_m, waves_n, waves_k] : kWaves) {
          for (const int steps : {1, 2}) {
            configs.push_back({.family = std::string(name()),
                               .tile_m = tile_m,
                               .tile_n = tile_n,
                               .tile_k = waves_k * steps * kStepK,
                               .waves_m = waves_m,
                               .waves_n = waves_n,
                               .waves_k = waves_k,
                               .extras = {}});
            Config staggered = configs.back();
            staggered.set_extra(kStaggerKnob.name, 1);
            configs.push_back(staggered);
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
