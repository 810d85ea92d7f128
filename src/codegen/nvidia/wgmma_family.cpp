// The rules and variants of kernels_templates/nvidia/wgmma.hip: in 16 bits, and as `wgmma8` in FP8.
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <numeric>

#include "codegen/nvidia/geometry.hpp"
#include "codegen/nvidia/nvidia_family.hpp"
#include "codegen/nvidia/shortlist.hpp"
#include "codegen/nvidia/wgmma_proposals.hpp"
#include "core/problem.hpp"

namespace fp4jit::nvidia {
namespace {

constexpr int kMaxTileM = 256;
constexpr int kMaxFp8TileM = 288;
constexpr int kMostPrefetchedK = 2048;

int feeder_warps(const Config& config) { return 4 + 4 * config.extra(kFeedersKnob.name); }

// Each is for one thread.
struct Registers {
  int at_launch;
  int needed;  // by a math thread
  int math;
  int feeder;
};

// A multiprocessor has 2048 registers for each lane. A thread can have 255, and gets them in eights.
int registers_each(int pool, int warps) { return std::min(pool / warps, 255) / 8 * 8; }

// For each row group: its sums, and a step's codes, scales and addresses. Then two batches of widened weights, and the
// loop's own state. The counts are read from compiled code.
int registers_needed(const Variant& variant) {
  constexpr int kPerRowGroup = 16;
  constexpr int kWidenedAndLoop = 32 + 20;
  // The two tiles that such a warp knows at once have been read from memory.
  const int listed = is_grouped(variant.problem) && is_persistent(variant.config) ? 4 : 0;
  const int sums = variant.config.tile_m / 2;
  if (variant.problem.a_dtype == DType::fp8) {
    constexpr int kWhileWidening = 48;
    constexpr int kLoop = 32;
    const int part_sums = sums / token_parts(variant.config);
    if (widens_ahead(variant.config)) return sums + std::max(part_sums, kWhileWidening) + kLoop * 3 / 4;
    const int while_multiplying = part_sums + 16 * span_steps(variant.config);
    // The tallest tiles gain more than they lose by keeping some of the loop's state in memory.
    const int state = variant.config.tile_m > kMaxTileM ? kLoop / 2 : kLoop;
    return sums + std::max(while_multiplying, kWhileWidening) + state + listed;
  }
  return Geometry(variant).row_groups * (sums + kPerRowGroup) + kWidenedAndLoop + listed;
}

// A feeder converts A, or only starts copies, and runs the scheduler where the workgroup takes many tiles.
int feeder_registers(const Config& config) {
  return !is_copied(config) ? 56 : takes_many_tiles(config) || gathers(config) ? 40 : 24;
}

// Feeders hand their spare registers to the math warps where those need them.
Registers share_registers(const Variant& variant) {
  const Config& config = variant.config;
  const int warps = config.waves() + feeder_warps(config);
  const int at_launch = registers_each(2048, warps);
  const int needed = registers_needed(variant);
  if (needed + 8 <= at_launch) return {at_launch, needed, at_launch, at_launch};
  const int feeder = feeder_registers(config);
  const int math = registers_each(at_launch * warps - feeder * feeder_warps(config), config.waves());
  return math > at_launch ? Registers{at_launch, needed, math, feeder}
                          : Registers{at_launch, needed, at_launch, at_launch};
}

// A barrier tells only odd rounds from even ones, and each group of waves along K releases its steps at its own pace.
// So a feeder must wait on each of its groups within every turn of the ring, or it takes an old release for a new one.
int steps_between_visits(const Config& config) {
  const int feeders = feeder_warps(config);
  const int jobs_per_step = config.tile_m / 8;
  if (config.waves_k == 1) return static_cast<int>(ceil_div(feeders, jobs_per_step));
  return std::lcm(feeders / std::gcd(feeders, jobs_per_step), config.waves_k);
}

std::optional<std::string> why_ring_illegal(const Variant& variant) {
  const Config& config = variant.config;
  const Geometry geometry(variant);
  if (geometry.held_steps > kMaxRingSteps) return fmt::format("tile K must be at most {}", kMaxRingSteps * kStepK);
  if (geometry.held_steps >= geometry.slice_steps && !takes_many_tiles(config)) return std::nullopt;
  // A step is released only once its warps have the next, and converting feeders work half a ring ahead.
  const int spare_steps = is_copied(config) ? geometry.held_steps : geometry.held_steps - geometry.held_steps / 2;
  const bool feeders_skip = !is_copied(config) && steps_between_visits(config) > geometry.held_steps;
  if (spare_steps <= config.waves_k * span_steps(config) || feeders_skip)
    return "the ring of activations is too short; raise tile K";
  return std::nullopt;
}

std::optional<std::string> why_feeding_illegal(const Variant& variant) {
  const Config& config = variant.config;
  if (is_copied(config) && config.extra(kFeedersKnob.name) != 0) return "feeders is for quant=fused without tma";
  const bool scattered = variant.problem.grouping == Grouping::moe_up;
  if (uses_tma(config) && scattered) return "tma cannot gather a layer's tokens; use gather";
  if (gathers(config) && !(scattered && takes_a_as_it_is(variant.problem))) {
    return "gather is for a layer's first product, and brings A as it is, so MXFP4 needs bf16 for it";
  }
  if (uses_tma(config) && (!takes_a_as_it_is(variant.problem) || config.separate)) {
    return "tma brings A as it is, so it needs quant=fused and a w4a16 op, with bf16 beside MXFP4";
  }
  return std::nullopt;
}

std::optional<std::string> why_schedule_illegal(const Variant& variant) {
  const Config& config = variant.config;
  if (!takes_many_tiles(config)) return std::nullopt;
  if (!is_copied(config) || config.split_k != 1 || config.waves_k != 1) {
    return fmt::format("{} needs tma, gather or quant=separate, and no other split of K",
                       is_persistent(config) ? "persistent" : "streamk");
  }
  if (stream_groups(config) == 0) return std::nullopt;
  if (is_grouped(variant.problem)) return "streamk is not for grouped products; use persistent";
  if (is_persistent(config)) return "streamk takes the place of persistent; use one of them";
  if (const std::int64_t steps = variant.tiles_n() * Geometry(variant).steps; steps < stream_groups(config)) {
    return fmt::format("a row of tiles has {} steps, too few for streamk={}", steps, stream_groups(config));
  }
  return std::nullopt;
}

std::optional<std::string> why_storers_illegal(const Variant& variant) {
  const auto& [problem, config, target] = variant;
  if (!takes_many_tiles(config) || gathers(config))
    return "storers need persistent or streamk, and feeders that do not gather";
  if (problem.activation != Activation::none || problem.out_dtype == DType::fp32 || problem.n % 8 != 0) {
    return "storers take 16-bit outputs without an activation, and N a multiple of 8";
  }
  return std::nullopt;
}

std::optional<std::string> why_prefetch_illegal(const Variant& variant) {
  const auto& [problem, config, target] = variant;
  if (!is_persistent(config) || !uses_tma(config) || widens_ahead(config))
    return "prefetch needs persistent and tma, and is of no use with ahead";
  if (problem.b_layout != Layout::sm90_v1 || problem.activation != Activation::none || problem.k > kMostPrefetchedK) {
    return fmt::format("prefetch is for the layout sm90-v1, without an activation, and K up to {}", kMostPrefetchedK);
  }
  return std::nullopt;
}

std::optional<std::string> why_multicast_illegal(const Variant& variant) {
  const Config& config = variant.config;
  const int count = neighbours(config);
  if (count != 2 && count != 4) return "multicast is among 2 or 4 workgroups";
  if (is_grouped(variant.problem)) return "multicast is not for grouped products";
  if (!is_copied(config) || config.split_k != 1) return "multicast needs tma or quant=separate, and split=1";
  if (stream_groups(config) % count != 0) return fmt::format("streamk must be a multiple of {}", count);
  if (variant.tiles_n() % count != 0)
    return fmt::format("a row's {} tiles do not fall into sets of {}", variant.tiles_n(), count);
  if (uses_tma(config) && Geometry(variant).box_rows % 8 != 0)
    return "each workgroup's share of tile M must be a multiple of 8";
  if (variant.target.clusters_that_fit.at(count) == 0)
    return fmt::format("this card cannot run a cluster of {}; use multicast=0", count);
  return std::nullopt;
}

std::optional<std::string> why_fp8_illegal(const Config& config) {
  if (!uses_tma(config) && !gathers(config)) return "it takes A as an earlier step has left it; use tma or gather";
  if (config.tile_n != 16 * config.waves_n) return "tile N must be 16 rows for each wave along N";
  if (config.tile_m % (8 * token_parts(config)) != 0) return "each part of tile M must be a multiple of 8";
  if (config.tile_m > kMaxTileM && config.tile_m % 16 != 0) {
    return fmt::format("beyond {}, tile M must be a multiple of 16", kMaxTileM);
  }
  return std::nullopt;
}

std::optional<std::string> why_ahead_illegal(const Variant& variant) {
  const Config& config = variant.config;
  if (is_grouped(variant.problem)) return "ahead would widen every expert, so it is not for grouped products";
  // Each value takes a byte of the workspace.
  constexpr std::int64_t kMostValues = std::int64_t{1} << 28;
  if (variant.problem.n * variant.problem.k > kMostValues / variant.problem.l)
    return fmt::format("ahead takes up to {} weights in all batches", kMostValues);
  if (config.split_k != 1 || config.waves_k != 1) return "with ahead, only streamk can split K";
  if (span_steps(config) != 2 || (config.stages != 2 && config.stages != 4))
    return "ahead needs pairs, and 2 or 4 stages";
  return std::nullopt;
}

// The numbers of tokens that a wgmma may take, from the least.
std::vector<int> instruction_heights(const Variant& variant) {
  const int parts = token_parts(variant.config);
  if (variant.problem.a_dtype == DType::fp8) return {variant.config.tile_m / parts};
  std::vector<int> heights;
  for (int part = 1; part <= parts; ++part)
    heights.push_back(8 * static_cast<int>(ceil_div(variant.config.tile_m / 8 * part, parts)));
  return heights;
}

// wgmma names every accumulator, so its operand list is spelled out for each number of tokens.
void emit_instructions(const Variant& variant, SourceBuilder& source) {
  std::string each;
  for (const int tokens : instruction_heights(variant)) {
    const int count = tokens / 2;
    std::string sums;
    std::string places;
    for (int i = 0; i < count; ++i) {
      sums += fmt::format("{}use(d[{}])", i == 0 ? "" : ", ", i);
      places += fmt::format("{}%{}", i == 0 ? "" : ", ", i);
    }
    const std::string operands = widens_ahead(variant.config) ? fmt::format("%{}, %{}", count, count + 1)
                                                              : fmt::format("{{%{}, %{}, %{}, %{}}}, %{}", count,
                                                                            count + 1, count + 2, count + 3, count + 4);
    source.macro(fmt::format("WGMMA_SUMS_{}(use, d)", tokens), sums)
        .macro(fmt::format("WGMMA_OPERANDS_{}", tokens), fmt::format("\"{{{}}}, {}\"", places, operands));
    each += fmt::format("each({}) ", tokens);
  }
  source.macro("FOR_EACH_WGMMA(each)", each);
}

void add_widening_step(const Variant& variant, Program& program) {
  const Geometry geometry(variant);
  const Step widen{.kernel = "fp4jit_widen",
                   .threads = 32 * variant.config.waves(),
                   .dynamic_shared_bytes = static_cast<int>(geometry.stream_bytes(variant.config)),
                   .groups = {.fixed = variant.tiles_n() * ceil_div(geometry.steps, variant.config.stages)},
                   .dependent = program.steps.back().dependent};
  program.steps.insert(program.steps.begin(), widen);
  program.bytes_of(Region::widened).fixed = variant.tiles_n() * geometry.steps * geometry.widened_bytes;
}

class WgmmaFamily final : public NvidiaFamily {
 public:
  explicit WgmmaFamily(bool fp8) : fp8_(fp8) {}

  [[nodiscard]] std::string_view name() const override { return fp8_ ? "wgmma8" : "wgmma"; }
  [[nodiscard]] bool folds_scales() const override { return fp8_; }
  [[nodiscard]] bool fills_its_unit() const override { return true; }
  [[nodiscard]] bool serves(const Target& target) const override {
    return target.features.wgmma && target.features.tma;
  }
  [[nodiscard]] std::span<const ExtraKnob> extra_knobs() const override {
    static constexpr std::array kKnobs{kClusterKnob, kOverlapKnob,    kFeedersKnob,  kTmaKnob,
                                       kGatherKnob,  kPersistentKnob, kStreamKKnob,  kPartsKnob,
                                       kStorersKnob, kPrefetchKnob,   kMulticastKnob};
    static constexpr std::array kFp8Knobs{kClusterKnob,    kOverlapKnob, kTmaKnob,      kGatherKnob,
                                          kPersistentKnob, kStreamKKnob, kStorersKnob,  kPartsKnob,
                                          kPairsKnob,      kAheadKnob,   kPrefetchKnob, kMulticastKnob};
    return fp8_ ? std::span<const ExtraKnob>(kFp8Knobs) : kKnobs;
  }
  [[nodiscard]] std::vector<Config> examples() const override {
    if (fp8_) {
      return {parse_config("wgmma8:tile=288x128x512,waves=1x8x1,stages=3,overlap=1,pairs=1,parts=4,persistent=1,tma=1"),
              parse_config("wgmma8:tile=192x128x512,waves=1x8x1,stages=2,ahead=1,pairs=1,persistent=1,storers=1,tma=1"),
              parse_config("wgmma8:tile=64x64x512,waves=1x4x2,stages=2,multicast=4,tma=1"),
              parse_config("wgmma8:tile=64x64x1024,waves=1x4x2,stages=3,split=2,cluster=1,tma=1")};
    }
    return {parse_config("wgmma:tile=24x64x768,waves=1x4x2,stages=2,split=2,cluster=1,feeders=1"),
            parse_config("wgmma:tile=128x128x384,waves=1x8x1,stages=2,split=4,quant=separate,overlap=2"),
            parse_config("wgmma:tile=256x128x384,waves=1x8x1,stages=2,overlap=1,persistent=1,tma=1"),
            parse_config("wgmma:tile=64x128x512,waves=1x8x1,stages=2,storers=1,streamk=13,tma=1"),
            parse_config("wgmma:tile=32x64x256,waves=1x4x1,stages=2,quant=separate,multicast=2,streamk=6"),
            parse_config("wgmma:tile=64x128x512,waves=1x8x1,stages=2,gather=1,parts=4")};
  }

  [[nodiscard]] std::optional<std::string> why_illegal(const Variant& variant) const override {
    const Config& config = variant.config;
    if (const int most = fp8_ ? kMaxFp8TileM : kMaxTileM; config.tile_m % 8 != 0 || config.tile_m > most) {
      return fmt::format("tile M must be a multiple of 8 up to {}", most);
    }
    if (token_parts(config) > config.tile_m / 8) return "each part of tile M needs at least 8 tokens";
    if (config.waves_n % 4 != 0) return "waves along N must be whole warpgroups of 4";
    if (config.waves() + feeder_warps(config) > 32) return "with its feeders it has more than 32 waves";
    if (auto why = why_geometry_illegal(variant)) return why;
    if (auto why = fp8_ ? why_fp8_illegal(config) : std::nullopt) return why;
    if (auto why = widens_ahead(config) ? why_ahead_illegal(variant) : std::nullopt) return why;
    if (auto why = why_feeding_illegal(variant)) return why;
    if (auto why = why_schedule_illegal(variant)) return why;
    if (auto why = why_ring_illegal(variant)) return why;
    if (auto why = config.extra(kMulticastKnob.name) != 0 ? why_multicast_illegal(variant) : std::nullopt) return why;
    if (auto why = has_storers(config) ? why_storers_illegal(variant) : std::nullopt) return why;
    if (auto why = prefetches(config) ? why_prefetch_illegal(variant) : std::nullopt) return why;
    const Registers registers = share_registers(variant);
    // The assembler wants one wgmma to fit in the registers that a thread starts with.
    if (registers.needed > registers.math || instruction_heights(variant).back() / 2 + 32 > registers.at_launch) {
      return "its accumulators would spill; use a smaller tile or fewer waves";
    }
    return std::nullopt;
  }

  [[nodiscard]] std::vector<Config> propose(const Problem& problem, const Target& target) const override {
    return shortlist(*this, problem, target, wgmma_proposals(problem, target));
  }

  [[nodiscard]] CostModel cost_model(const Variant& variant) const override {
    const Registers registers = share_registers(variant);
    return {variant, {true, feeder_warps(variant.config), std::min(registers.needed, registers.at_launch)}};
  }

  [[nodiscard]] Program program(const Variant& variant) const override {
    Program program = product_program(variant, feeder_warps(variant.config));
    if (widens_ahead(variant.config)) add_widening_step(variant, program);
    if (!variant.config.separate) return program;
    const Geometry geometry(variant);
    const Step prepare{.kernel = "fp4jit_prepare",
                       .threads = 4 * kPrepareTokens,
                       .groups = {.per_row_tile = geometry.steps * ceil_div(variant.config.tile_m, kPrepareTokens)},
                       .dependent = program.steps.back().dependent};
    program.steps.insert(program.steps.begin(), prepare);
    program.bytes_of(Region::prepared).per_row_tile = geometry.steps * geometry.image_bytes;
    return program;
  }

  void emit(const Variant& variant, SourceBuilder& source) const override {
    const Config& config = variant.config;
    const Registers registers = share_registers(variant);
    emit_geometry(variant, source);
    emit_instructions(variant, source);
    source.constant("kFeederWarps", feeder_warps(variant.config))
        .constant("kMathRegisters", registers.math == registers.at_launch ? 0 : registers.math)
        .constant("kPrepareTokens", kPrepareTokens)
        .constant("kFeederRegisters", registers.feeder)
        .constant("kSpan", span_steps(config))
        .constant("kPrefetches", prefetches(config))
        .constant("kTakesTurns", takes_turns(config))
        .constant("kStageOffset", static_cast<int>(Geometry(variant).stage_offset))
        .constant("kParts", token_parts(config))
        .include(gathers(config)     ? "nvidia/feed_gathering.hip"
                 : is_copied(config) ? "nvidia/feed_by_tma.hip"
                                     : "nvidia/feed_converting.hip")
        .include(widens_ahead(config) ? "nvidia/widened_steps.hip"
                 : fp8_               ? "nvidia/fp8_steps.hip"
                                      : "nvidia/wgmma_steps.hip")
        .include("nvidia/wgmma.hip");
    if (config.separate) source.include("nvidia/prepare.hip");
    if (widens_ahead(config)) source.include("nvidia/widen_ahead.hip");
  }

 private:
  bool fp8_;
};

}  // namespace

const NvidiaFamily& wgmma_family() {
  static const WgmmaFamily family(false);
  return family;
}

const NvidiaFamily& wgmma8_family() {
  static const WgmmaFamily family(true);
  return family;
}

}  // namespace fp4jit::nvidia
