// The forms in which a product takes A from an earlier step, which has converted it once for all tiles.
#pragma once

#include <algorithm>

#include "base/arithmetic.hpp"
#include "core/problem.hpp"

namespace fp4jit {

// Rows of K values and a tail, without gaps, and behind them all each row's scales.
struct TakenRows {
  DType dtype = DType::bf16;
  std::int64_t rows = 0;
  std::int64_t k = 0;
  std::int64_t scale_row_bytes = 0;
  std::int64_t tail_bytes = 0;

  [[nodiscard]] constexpr TakenRows with_rows(std::int64_t count) const {
    return {dtype, count, k, scale_row_bytes, tail_bytes};
  }
  [[nodiscard]] constexpr std::int64_t row_bytes() const { return bytes_of(dtype, k) + tail_bytes; }
  [[nodiscard]] constexpr std::int64_t scales_offset() const { return rows * row_bytes(); }
  [[nodiscard]] constexpr std::int64_t bytes() const { return rows * (row_bytes() + scale_row_bytes); }
};

// The functions here describe one row.

// Quantised values stay codes where the chip multiplies those. Elsewhere they become the bf16 values that the codes and
// their blocks' scales stand for, which is exact. A scale for the whole row stays beside them.
constexpr TakenRows ordinary_rows(const Problem& problem, const Target& target) {
  const bool as_codes = target.features.scaled_fp4_mfma;
  if (problem.op == Op::mxfp4_w4a8) {
    const Rule rule = rule_of(problem);
    return {as_codes ? DType::fp8 : DType::bf16, 1, problem.k,
            as_codes || rule == Rule::token ? fp8_scale_bytes(rule, problem.k) : 0};
  }
  if (a_encoding_of(problem) != AEncoding::quantised) return {problem.a_dtype, 1, problem.k};
  if (problem.op == Op::mxfp4 && as_codes) return {DType::fp4, 1, problem.k, problem.k / block_size(Format::mxfp4)};
  return {DType::bf16, 1, problem.k};
}

// Whether FP8 tensor cores without block scales can serve. MXFP8's would cost small values their last bits.
constexpr bool can_fold_scales(const Problem& problem) {
  return has_fp8_bound(problem) && !is_swapped(problem) && !(problem.op == Op::mxfp4_w4a8 && is_mxfp8(problem.rule));
}

// For those cores: FP8 in whole steps, in the order of kernels_templates/nvidia/fold.hip. An MXFP4 row has a factor.
// The scales that could not be folded go in its tail, so that every warp finds its tokens' factors in a few cache
// lines.
constexpr TakenRows folded_rows(const Problem& problem) {
  const std::int64_t k = round_up(problem.k, 128);
  if (problem.op != Op::mxfp4) return {DType::fp8, 1, k, fp8_scale_bytes(rule_of(problem), k)};
  return {DType::fp8, 1, k, sizeof(float), round_up(k / block_size(Format::mxfp4), 128)};
}

// For either form.
constexpr std::int64_t room_for_row(const Problem& problem, const Target& target) {
  const bool may_fold = target.features.wgmma && can_fold_scales(problem);
  return std::max(ordinary_rows(problem, target).bytes(), may_fold ? folded_rows(problem).bytes() : 0);
}

// Of a layer's product: whether the first one quantises the intermediate. No tile sees a whole row of it.
constexpr bool quantises_in_epilogue(const Problem& problem) {
  return a_encoding_of(problem) == AEncoding::quantised && rule_of(problem) != Rule::token;
}

// What passes from a layer's first product to its second. It takes either.
constexpr TakenRows intermediate_rows(Problem problem, const Target& target) {
  if (problem.grouping == Grouping::moe_up) problem.k = output_columns(problem);
  return quantises_in_epilogue(problem) ? ordinary_rows(problem, target) : TakenRows{problem.a_dtype, 1, problem.k};
}

}  // namespace fp4jit
