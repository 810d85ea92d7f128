// The rules of kernels_templates/cdna/direct.hip.
#include <algorithm>
#include <array>

#include "base/error.hpp"
#include "codegen/cdna/register_pipeline.hpp"
#include "core/problem.hpp"

namespace fp4jit::cdna {
namespace {

constexpr std::array kKnobs{kXcdKnob, kStreamKnob, kThroughKnob, kInterleaveKnob, kShareKnob};

// The LDS for A's 16-bit rows, and for their codes, as kernels_templates/cdna/shared_activations.hip lays them out.
std::int64_t given_bytes(const Variant& variant, const Partition& partition) {
  return shares(variant.config) ? round_up(variant.problem.k, kStepK) * partition.a.fragments * kFragmentRows * 2 : 0;
}

std::int64_t shared_bytes(const Variant& variant, const Partition& partition) {
  if (!shares(variant.config)) return 0;
  const std::int64_t steps = std::int64_t{partition.rounds} * variant.config.tile_k / kStepK;
  return steps * partition.a.fragments * variant.target.wave_size * (16 + partition.a.scales_per_chunk);
}

std::optional<std::string> why_sharing_illegal(const Variant& variant, const Partition& partition) {
  const auto& [problem, config, target] = variant;
  if (a_encoding_of(problem) != AEncoding::quantised || config.separate) {
    return "this kernel does not quantise A, so it has nothing to share; use share=0";
  }
  if (config.split_k != 1) return "A is shared over all of K; use split=1";
  if (partition.waves % partition.a.fragments != 0) {
    return fmt::format("to share A, the waves must be a multiple of its {} fragments", partition.a.fragments);
  }
  return std::nullopt;
}

// Adds the tiling with one and with two steps for each wave, as far as the problem fills it.
void add_depths(const Problem& problem, Config config, int wave_n, const std::array<int, 2>& waves,
                std::vector<Config>& configs) {
  config.waves_n = waves[0];
  config.waves_k = waves[1];
  config.tile_n = wave_n * config.waves_n;
  if (config.tile_n >= 2 * round_up(problem.n, kFragmentRows)) return;
  for (const int steps : {1, 2}) {
    config.tile_k = config.waves_k * steps * kStepK;
    if (config.tile_k <= round_up(problem.k, kStepK)) configs.push_back(config);
  }
}

// Many waves keep the quantisation short, and few along K the exchange of sums.
void add_sharing_tilings(const Problem& problem, std::vector<Config>& configs) {
  constexpr std::array<std::array<int, 2>, 12> kWaves{
      {{1, 8}, {2, 4}, {4, 2}, {8, 1}, {5, 2}, {3, 4}, {6, 2}, {12, 1}, {7, 2}, {2, 8}, {4, 4}, {8, 2}}};
  for (const int tile_m : {16, 32, 64}) {
    if (tile_m >= 2 * round_up(problem.m, kFragmentRows)) break;
    Config config{.family = "direct", .tile_m = tile_m, .extras = {}};
    config.set_extra(kShareKnob.name, 1);
    for (const int wave_n : {16, 32, 48, 64}) {
      for (const auto& waves : kWaves) add_depths(problem, config, wave_n, waves, configs);
    }
  }
}

class Direct final : public CdnaFamily {
 public:
  [[nodiscard]] std::string_view name() const override { return "direct"; }
  [[nodiscard]] std::span<const ExtraKnob> extra_knobs() const override { return kKnobs; }
  [[nodiscard]] std::vector<Config> examples() const override {
    return {parse_config("direct:tile=4x32x512,waves=1x1x4,stages=2,stream=1,interleave=1"),
            parse_config("direct:tile=16x64x512,waves=1x2x4,stages=2,share=1,through=1"),
            parse_config("direct:tile=32x64x256,waves=1x2x2,stages=2,split=2,quant=separate,xcd=1")};
  }

 private:
  [[nodiscard]] std::optional<std::string> why_pipeline_illegal(const Variant& variant,
                                                                const Partition& partition) const override {
    if (auto why = why_register_pipeline_illegal(variant.config, partition)) return why;
    if (variant.config.extra(kInterleaveKnob.name) != 0 &&
        (variant.config.stages == partition.rounds || partition.slots() * partition.steps == 1)) {
      return "no load has a place between this variant's MFMAs; use interleave=0";
    }
    return shares(variant.config) ? why_sharing_illegal(variant, partition) : std::nullopt;
  }

  [[nodiscard]] Pipeline pipeline(const Variant& variant, const Partition& partition) const override {
    const int stages = variant.config.stages;
    const int slabs = partition.a.slab_registers() + partition.b.slab_registers();
    const bool whole_fragments = !may_be_swapped(variant.problem) && variant.problem.n % kFragmentRows == 0;
    const int addresses = 6 * (partition.a.fragments + (whole_fragments ? 1 : partition.b.fragments));
    const int held = stages * partition.steps;
    // Shared rows are quantised ahead of the loop, which reads them a step at a time.
    const int of_a = shares(variant.config)
                         ? std::max(16 + quantisation_of(variant.problem).registers - partition.sum_registers(),
                                    partition.a.slab_registers())
                         : held * partition.a.slab_registers();
    return {.registers = of_a + (held * partition.b.slab_registers()) + addresses,
            .lds_bytes =
                shared_bytes(variant, partition) + std::max(given_bytes(variant, partition), finish_bytes(partition)),
            .unrolled_rounds = unrolled_rounds(partition, stages),
            .instructions_per_step = slabs * 2 / 3,
            .into_registers = true,
            .drains = stages == 1 && partition.waves <= kSimds,
            .rounds_in_flight = rounds_in_flight(partition, stages)};
  }

  void emit_pipeline(const Variant& variant, const Partition& partition, SourceBuilder& source) const override {
    emit_register_pipeline(variant.config, partition, source);
    source.constant("kGivenBytes", static_cast<int>(given_bytes(variant, partition)))
        .constant("kSharedBytes", static_cast<int>(shared_bytes(variant, partition)))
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
      const Config config{.family = std::string(name()), .tile_m = tile_m, .extras = {}};
      for (const int wave_n : {16, 32, 48, 64, 80, 96, 112, 128}) {
        for (const auto& own : waves) add_depths(problem, config, wave_n, own, configs);
      }
    }
    if (a_encoding_of(problem) == AEncoding::quantised) add_sharing_tilings(problem, configs);
    return configs;
  }
};

}  // namespace

const Family& direct_family() {
  static const Direct family;
  return family;
}

}  // namespace fp4jit::cdna
