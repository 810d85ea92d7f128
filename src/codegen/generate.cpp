#include "codegen/generate.hpp"

#include "base/error.hpp"
#include "codegen/conversion.hpp"
#include "codegen/registry.hpp"
#include "codegen/spans.hpp"
#include "codegen/variants.hpp"
#include "core/problem.hpp"

namespace fp4jit {
namespace {

void emit_problem(const Problem& seen, bool swapped, SourceBuilder& source) {
  source.constant("kWeightFormat", format_of(seen.op))
      .constant("kAFormat", a_format_of(seen.op))
      .constant("kAEncoding", a_encoding_of(seen))
      .constant("kRule", seen.rule)
      .constant("kAType", seen.a_dtype)
      .constant("kOutType", requantises(seen) ? DType::bf16 : seen.out_dtype)
      .constant("kWeightLayout", seen.b_layout)
      .constant("kWeightScaleLayout", seen.b_scale_layout)
      .constant("kAScaleLayout", seen.a_scale_layout)
      .constant("kSwapped", swapped)
      .constant("kCompiledN", swapped ? 0 : static_cast<int>(seen.n))
      .constant("kK", static_cast<int>(seen.k))
      .constant("kStepK", kStepK)
      .constant("kSteps", static_cast<int>(ceil_div(seen.k, kStepK)))
      .constant("kGrouping", seen.grouping)
      .constant("kExperts", static_cast<int>(seen.experts))
      .constant("kTopK", static_cast<int>(seen.topk))
      .constant("kActivation", seen.activation)
      .constant("kGateLayout", seen.gate_layout)
      .constant("kGateRun", tile_gate_run(seen))
      .constant("kRequantises", requantises(seen))
      .constant("kQuantisesToFp8", seen.out_dtype == DType::fp8)
      .constant("kHasRowFactors", has_row_factors(seen));
  if (is_grouped(seen)) source.macro("GROUPED_PRODUCT", "1");
}

void emit_taken_rows(const Problem& problem, const Target& target, bool folded, SourceBuilder& source) {
  const Problem own = canonical(problem);
  const TakenRows taken = folded ? folded_rows(own) : ordinary_rows(own, target);
  source.constant("kFollowsConversion", !is_grouped(own) && row_conversion(own, target, folded))
      .constant("kPassedType", ordinary_rows(own, target).dtype)
      .constant("kFoldsMxfp4", folded && own.op == Op::mxfp4)
      .constant("kTakenRowBytes", static_cast<int>(taken.row_bytes()))
      .constant("kTakenScaleBytes", static_cast<int>(taken.scale_row_bytes));
}

// Of a grouped product. A layer's second one takes what the first has left.
void emit_given_rows(const Problem& problem, const Target& target, SourceBuilder& source) {
  const Problem own = canonical(problem);
  const bool down = own.grouping == Grouping::moe_down;
  source.constant("kGivenType", down ? intermediate_rows(own, target).dtype : own.a_dtype)
      .constant("kQuantisesGiven", a_encoding_of(own) == AEncoding::quantised && !(down && quantises_in_epilogue(own)));
}

void emit_steps_around(const Problem& problem, const std::optional<RowConversion>& conversion, const Family& family,
                       const Schedule& schedule, SourceBuilder& source) {
  if (conversion) {
    emit_conversion(*conversion, source);
    source.include(is_grouped(problem) ? "common/fp8_given_rows.hip" : "common/take_step.hip");
  } else if (is_grouped(problem) && !family.converts_rows()) {
    source.include("common/given_rows.hip");
  }
  if (is_grouped(problem)) source.include("common/list.hip");
  if (problem.grouping == Grouping::moe_down && !schedule.sums_tokens) source.include("common/weighted_sum.hip");
}

void emit_config(const Config& config, SourceBuilder& source) {
  source.constant("kTileM", config.tile_m)
      .constant("kTileN", config.tile_n)
      .constant("kTileK", config.tile_k)
      .constant("kWavesM", config.waves_m)
      .constant("kWavesN", config.waves_n)
      .constant("kWavesK", config.waves_k)
      .constant("kStages", config.stages)
      .constant("kSplitK", config.split_k)
      .constant("kSeparate", config.separate);
}

void emit_schedule(const Schedule& schedule, SourceBuilder& source) {
  source.constant("kBand", schedule.band)
      .constant("kNeighbours", schedule.neighbours)
      .constant("kPatches", schedule.patches)
      .constant("kPersistent", schedule.persistent)
      .constant("kStreamGroups", schedule.stream_groups)
      .constant("kSharedTiles", schedule.shared_tiles);
}

}  // namespace

std::string generate_source(const Problem& problem, const Config& config, const Target& target, Detail detail) {
  require_legal(problem, config, target);
  const Family& family = *find_family(config.family, target);
  const Problem seen = oriented(problem, target, family);
  const Variant variant{seen, config, target};
  SourceBuilder source(detail);
  emit_problem(seen, is_swapped(problem), source);
  emit_taken_rows(problem, target, family.folds_scales(), source);
  emit_config(config, source);
  const Schedule schedule = family.schedule(variant);
  emit_schedule(schedule, source);
  const auto conversion = conversion_for(family, problem, target);
  if (is_grouped(problem) && !conversion) emit_given_rows(problem, target, source);
  family.emit(variant, source);
  emit_steps_around(problem, conversion, family, schedule, source);
  return fmt::format("// Generated by fp4jit for {}: {}\n{}", target.arch, to_string(config), source.text());
}

Program program_of(const Problem& problem, const Config& config, const Target& target) {
  require_legal(problem, config, target);
  return program_of(*find_family(config.family, target), problem, config, target);
}

}  // namespace fp4jit
