#include "codegen/cdna/partition.hpp"

#include <algorithm>

#include "core/problem.hpp"

namespace fp4jit::cdna {
namespace {

// Of every wave's sums for one fragment of A.
std::int64_t fragment_sum_bytes(const Partition& partition) {
  return std::int64_t{partition.waves} * partition.b.fragments * kFragmentRows * kFragmentRows * 4;
}

bool is_quantised_ahead(const Config& config) { return config.separate || shares(config); }

int fragments_of_a(const Config& config) {
  return turns_of(config) != 0 ? 1 : std::max(config.tile_m / config.waves_m / kFragmentRows, 1);
}

}  // namespace

Partition::Partition(const Variant& variant)
    : a{.packed = is_quantised_ahead(variant.config) || variant.problem.a_dtype == DType::fp4,
        .fp8 = variant.problem.a_dtype == DType::fp8,
        .fp8_scales = variant.problem.a_dtype == DType::fp8 && is_mxfp8(variant.problem.rule),
        .held_scales = variant.config.extra(kHoldKnob.name) != 0,
        .scale_layout = is_quantised_ahead(variant.config) ? Layout::aiter : variant.problem.a_scale_layout,
        .scales_per_chunk = 32 / block_size(a_format_of(variant.problem.op)),
        .rows = variant.config.tile_m,
        .fragments = fragments_of_a(variant.config)},
      b{.scale_layout = variant.problem.b_scale_layout,
        .scales_per_chunk = 32 / block_size(format_of(variant.problem.op)),
        .rows = variant.config.tile_n,
        .fragments = columns_of_turn(variant.config) / variant.config.waves_n / kFragmentRows},
      steps(variant.config.tile_k / variant.config.waves_k / kStepK),
      rounds(
          static_cast<int>(ceil_div(variant.problem.k, std::int64_t{variant.config.tile_k} * variant.config.split_k))),
      waves(variant.config.waves()),
      ragged(variant.problem.k % (std::int64_t{variant.config.tile_k} * variant.config.split_k) != 0),
      whole_sums(variant.config.waves_k == 1 && variant.config.split_k == 1) {}

int held_row_bytes(const Variant& variant, const Partition& partition) {
  return partition.a.held_scales ? 4 * ((partition.rounds * (variant.config.tile_k / kStepK)) | 1) : 0;
}

bool may_be_swapped(const Problem& problem) {
  return problem.m == 1 && problem.a_dtype == DType::fp4 && !is_grouped(problem);
}

bool breaks_scale_tiles(const Problem& problem) {
  if (problem.b_scale_layout != Layout::aiter) return false;
  const bool joins_halves = is_gated(problem.activation) && problem.gate_layout == GateLayout::halves;
  return (is_grouped(problem) && problem.n % 32 != 0) || (joins_halves && problem.n % 64 != 0);
}

// The counts are read from the compiled code of kernels_templates/cdna/chunk.hip.
Conversion quantisation_of(const Problem& problem) {
  return problem.op == Op::mxfp4 ? Conversion{48, 28, 0} : Conversion{560, 64, 0};
}

Conversion conversion_of(const Variant& variant, const Partition& partition) {
  const Problem& problem = variant.problem;
  const int a = partition.a.fragments;
  const int b = partition.b.fragments;
  const bool bf16 = problem.a_dtype == DType::bf16;
  // Widened weights are kept while the fragments of A pass by.
  const int widened = 16 * (a == 1 ? 1 : b);
  const Conversion quantise = quantisation_of(problem);
  switch (problem.op) {
    case Op::mxfp4:
      return partition.a.packed ? Conversion{0, 0, 1} : Conversion{quantise.instructions * a, quantise.registers, 1};
    case Op::mxfp4_w4a16:
      return bf16 ? Conversion{25 * b, widened + 8, 4} : Conversion{(25 * b) + (112 * a), widened + 40, 8};
    case Op::nvfp4_w4a16: return {(bf16 ? 54 : 40) * b, widened + 12, 4};
    case Op::mxfp4_w4a8: return {0, has_row_factors(problem) ? a : 0, 2};
    case Op::nvfp4: break;
  }
  if (partition.a.packed) return {40 * (a + b), widened + 28, 4};
  return {(40 * (a + b)) + (quantise.instructions * a), widened + quantise.registers, 4};
}

int pass_fragments(const Partition& partition) {
  // A small workgroup with nothing to add gains more from neighbours on its compute unit than from a single pass.
  const std::int64_t most = std::int64_t{partition.whole_sums && partition.waves <= kSimds ? 32 : 128} * 1024;
  return fragment_sum_bytes(partition) * partition.a.fragments <= most ? partition.a.fragments : 1;
}

std::int64_t finish_bytes(const Partition& partition) {
  return fragment_sum_bytes(partition) * pass_fragments(partition);
}

}  // namespace fp4jit::cdna
