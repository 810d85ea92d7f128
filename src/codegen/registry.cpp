#include "codegen/registry.hpp"

#include <utility>

#include "core/experts.hpp"

namespace fp4jit {

std::vector<const Family*> families_for(const Target& target) {
  std::vector<const Family*> families;
  for (const Family* family : target.vendor == Vendor::amd ? cdna_families() : nvidia_families()) {
    if (family->serves(target)) families.push_back(family);
  }
  return families;
}

const Family* find_family(std::string_view name, const Target& target) {
  for (const Family* family : families_for(target)) {
    if (family->name() == name) return family;
  }
  return nullptr;
}

Problem oriented(const Problem& problem, const Target& target, const Family& family) {
  Problem result = canonical(problem);
  // Where each expert's scales start is a run-time argument.
  if (result.b_scale_layout == Layout::aiter_stacked) result.b_scale_layout = Layout::aiter;
  if (family.folds_scales() || problem.op == Op::mxfp4_w4a8 ||
      (is_grouped(problem) && a_encoding_of(problem) == AEncoding::quantised)) {
    result.a_dtype = family.folds_scales() ? DType::fp8 : ordinary_rows(result, target).dtype;
    result.a_scale_layout = Layout::plain;
    if (is_unscaled(result.a_dtype))
      result.op = format_of(problem.op) == Format::mxfp4 ? Op::mxfp4_w4a16 : Op::nvfp4_w4a16;
    if (problem.grouping == Grouping::moe_up && quantises_in_epilogue(problem))
      result.out_dtype = traits_of(problem.op).a_dtype;
  }
  result.accumulate = Accumulate::exact;
  if (is_swapped(problem)) {
    std::swap(result.m, result.n);
    std::swap(result.a_scale_layout, result.b_scale_layout);
  }
  return result;
}

std::optional<RowConversion> conversion_for(const Family& family, const Problem& problem, const Target& target) {
  return family.converts_rows() ? std::nullopt : row_conversion(problem, target, family.folds_scales());
}

double conversion_us(const Family& family, const Problem& problem, const Target& target) {
  return family.converts_rows() ? 0 : conversion_us(problem, target, family.folds_scales());
}

Program program_of(const Family& family, const Problem& problem, const Config& config, const Target& target) {
  const Problem seen = oriented(problem, target, family);
  const Variant variant{seen, config, target};
  Program program = family.program(variant);
  program.swapped = is_swapped(problem);
  program.rows_per_tile = program.swapped ? config.tile_n : config.tile_m;
  program.tiles_per_row_tile = program.swapped ? 1 : variant.tiles_n();
  const bool dependent = program.product().dependent;
  if (const auto conversion = conversion_for(family, problem, target)) {
    program.taken = conversion->taken;
    program.rows_converted_together = rows_converted_together(conversion->taken.k);
  }
  if (!is_grouped(problem)) {
    if (!program.taken) return program;
    program.steps.insert(
        program.steps.begin(),
        {.kernel = "fp4jit_take",
         .threads = kConvertingThreads,
         .dynamic_shared_bytes = dependent && family.fills_its_unit() ? lone_converter_bytes(target) : 0,
         .dependent = dependent,
         .role = Role::converting});
    program.bytes_of(Region::prepared).per_row_tile = program.taken->with_rows(config.tile_m).bytes();
    return program;
  }

  program.steps.insert(
      program.steps.begin(),
      {.kernel = "fp4jit_list", .threads = kListThreads, .dependent = dependent, .role = Role::listing});
  program.converts_rows = family.converts_rows();
  program.sums_tokens = family.schedule(variant).sums_tokens;
  if (problem.grouping == Grouping::moe_down && !program.sums_tokens) {
    program.steps.push_back(
        {.kernel = kSumKernel, .threads = kSumThreads, .dependent = dependent, .role = Role::summing});
  }
  return program;
}

}  // namespace fp4jit
