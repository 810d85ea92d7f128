#include "core/experts.hpp"

#include <algorithm>

#include "base/arithmetic.hpp"
#include "base/error.hpp"
#include "core/names.hpp"

namespace fp4jit {
namespace {

void check_range(const MoeProblem& layer, std::string_view name, std::int64_t value, std::int64_t least,
                 std::int64_t most) {
  if (value < least || value > most) {
    reject("{}: {} = {} is out of range; it must be from {} to {}", describe(layer), name, value, least, most);
  }
}

void check_width(const MoeProblem& layer, std::string_view name, std::int64_t value) {
  check_range(layer, name, value, 1, kMaxDepth);
  const Format format = format_of(layer.op);
  if (value % block_size(format) != 0) {
    reject("{}: {} = {} is no multiple of {}, the block size of {}; pad it with zeros", describe(layer), name, value,
           block_size(format), name_of(format));
  }
}

}  // namespace

Layer products_of(const MoeProblem& layer) {
  const bool gated = is_gated(layer.activation);
  // Unsigned, because an absurd size is refused only after this.
  const auto w13_rows = static_cast<std::int64_t>(static_cast<std::uint64_t>(layer.intermediate) * (gated ? 2 : 1));
  const Problem up{.op = layer.op,
                   .m = layer.tokens,
                   .n = w13_rows,
                   .k = layer.hidden,
                   .a_dtype = layer.dtype,
                   .out_dtype = layer.dtype,
                   .b_layout = layer.w13_layout,
                   .b_scale_layout = layer.w13_scale_layout,
                   .rule = layer.rule,
                   .activation = layer.activation,
                   .gate_layout = layer.gate_layout,
                   .grouping = Grouping::moe_up,
                   .experts = layer.experts,
                   .topk = layer.topk,
                   .accumulate = layer.accumulate};
  Problem down = up;
  down.n = layer.hidden;
  down.k = layer.intermediate;
  down.b_layout = layer.w2_layout;
  down.b_scale_layout = layer.w2_scale_layout;
  down.activation = Activation::none;
  down.grouping = Grouping::moe_down;
  return {canonical(up), canonical(down)};
}

void validate(const MoeProblem& layer) {
  check_range(layer, "tokens", layer.tokens, 0, kMaxTokens);
  check_width(layer, "hidden", layer.hidden);
  check_width(layer, "intermediate", layer.intermediate);
  check_range(layer, "experts", layer.experts, 1, kMaxExperts);
  check_range(layer, "topk", layer.topk, 1, kMaxTopK);
  if (layer.dtype != DType::bf16 && layer.dtype != DType::fp16) {
    reject("{}: x cannot be {}; use bf16 or fp16", describe(layer), name_of(layer.dtype));
  }
  auto [up, down] = products_of(layer);
  up.rule = layer.rule;  // so that one which the op would not follow is refused
  validate(up);
  validate(down);
}

MoeProblem resolve_layouts(MoeProblem layer, const Target* target) {
  const auto [up, down] = products_of(layer);
  const Problem w13 = resolve_layouts(up, target);
  const Problem w2 = resolve_layouts(down, target);
  layer.w13_layout = w13.b_layout;
  layer.w13_scale_layout = w13.b_scale_layout;
  layer.w2_layout = w2.b_layout;
  layer.w2_scale_layout = w2.b_scale_layout;
  return layer;
}

std::string describe(const MoeProblem& layer) {
  return fmt::format("{} layer {}x{}x{} ({} of {} experts)", name_of(layer.op), layer.tokens, layer.hidden,
                     layer.intermediate, layer.topk, layer.experts);
}

std::int64_t most_row_tiles(const Problem& problem, std::int64_t m, int tile_rows) {
  if (problem.grouping == Grouping::masked) return problem.experts * ceil_div(m, tile_rows);
  const std::int64_t rows = grouped_rows(problem, m);
  if (skips_sorting(problem, m)) return rows;
  // Each expert's last tile may hold a single row.
  return (rows + std::min(problem.experts, rows) * (tile_rows - 1)) / tile_rows;
}

}  // namespace fp4jit
