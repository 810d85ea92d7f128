#include "core/grouped_operands.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/reference.hpp"

namespace fp4jit {
namespace {

// Drawing weights takes seconds for each gigabyte, so large experts share a few matrices.
constexpr std::int64_t kLeastMatrices = 6;
constexpr std::int64_t kDrawnValues = std::int64_t{1} << 24;

std::int64_t matrices_to_draw(const Problem& problem) {
  if (!is_grouped(problem)) return 1;
  const std::int64_t affordable = std::max(kDrawnValues / (problem.n * problem.k), kLeastMatrices);
  return round_up(std::min(problem.experts, affordable), 2);
}

// Renumbers the experts that have rows so that they are the last ones.
void move_to_end(std::vector<std::int64_t>& ids, std::int64_t experts) {
  std::vector<std::int64_t> numbers(experts);
  for (const std::int64_t id : ids) numbers[id] = 1;
  std::int64_t next = experts;
  for (std::int64_t expert = experts; expert-- > 0;) numbers[expert] = next -= numbers[expert];
  for (std::int64_t& id : ids) id = numbers[id];
}

// A token's experts differ, as far as there are enough.
std::vector<std::int64_t> random_slots(Random& random, std::int64_t tokens, std::int64_t topk, std::int64_t experts) {
  std::vector<std::int64_t> deck(experts);
  std::iota(deck.begin(), deck.end(), 0);
  std::vector<std::int64_t> ids(tokens * topk);
  for (std::int64_t slot = 0; slot < tokens * topk; ++slot) {
    const auto place = static_cast<int>(slot % topk % experts);
    std::swap(deck[place], deck[random.between(place, static_cast<int>(experts) - 1)]);
    ids[slot] = deck[place];
  }
  move_to_end(ids, experts);
  return ids;
}

std::vector<std::int64_t> random_groups(Random& random, const Problem& problem) {
  const bool masked = problem.grouping == Grouping::masked;
  const std::int64_t rows = masked ? ceil_div(problem.m * problem.experts, 2) : problem.m;
  std::vector<std::int64_t> groups(problem.experts);
  for (const std::int64_t expert : random_slots(random, rows, 1, problem.experts)) {
    groups[expert] = std::min(groups[expert] + 1, problem.m);
  }
  if (!masked) std::partial_sum(groups.begin(), groups.end(), groups.begin());
  return groups;
}

std::vector<GroupedRow> rows_of_slots(const GroupedOperands& operands) {
  const Problem& problem = operands.problem;
  std::vector<GroupedRow> rows;
  for (std::int64_t slot = 0; slot < std::ssize(operands.ids); ++slot) {
    std::int64_t expert = operands.ids[slot];
    if (const auto& map = operands.expert_map; !map.empty())
      expert = expert >= 0 && expert < std::ssize(map) ? map[expert] : -1;
    if (expert >= 0 && expert < problem.experts) rows.push_back({slot, slot, expert});
  }
  if (skips_sorting(problem, problem.m)) return rows;
  std::ranges::sort(rows, {}, [](const GroupedRow& row) { return std::pair(row.expert, row.slot); });
  for (std::int64_t row = 0; row < std::ssize(rows); ++row) rows[row].row = row;
  return rows;
}

// Turns 16-bit values into those that a layer's first product would leave. Some rows repeat, since that is slow.
void quantise_in_place(Operands& inputs) {
  constexpr std::int64_t kDistinctRows = 509;
  const Problem& problem = inputs.problem;
  const std::int64_t row_bytes = bytes_of(problem.a_dtype, problem.k);
  WideRow values;
  for (std::int64_t row = 0; row < problem.m; ++row) {
    std::uint8_t* const place = inputs.a.data() + row * row_bytes;
    if (row >= kDistinctRows) {
      std::copy_n(place - kDistinctRows * row_bytes, row_bytes, place);
      continue;
    }
    widen_a(inputs, 0, row, values);
    for (std::int64_t i = 0; i < problem.k; ++i) store_value(problem.a_dtype, place, i, static_cast<float>(values[i]));
  }
}

}  // namespace

GroupedOperands random_grouped_operands(const Problem& problem, const Target& target, std::uint64_t seed,
                                        Spread spread) {
  // Under one seed, both operands get the same plan of their exponents along K.
  const bool down = problem.grouping == Grouping::moe_down;
  Problem plain{.op = problem.op,
                .m = problem.grouping == Grouping::moe_up ? problem.m : grouped_rows(problem, problem.m),
                .n = 1,
                .k = problem.k,
                .a_dtype = down ? intermediate_rows(problem, target).dtype : problem.a_dtype,
                // An activation may square the sums, so they keep to the range of the narrowest type.
                .out_dtype = problem.activation == Activation::none ? problem.out_dtype : DType::fp16,
                .a_scale_layout = problem.a_scale_layout,
                .rule = problem.rule,
                .accumulate = problem.accumulate};
  GroupedOperands operands{.problem = problem, .inputs = random_operands(plain, seed, spread)};
  plain.m = 0;
  plain.n = problem.n;
  plain.l = matrices_to_draw(problem);
  plain.b_layout = problem.b_layout;
  plain.b_scale_layout = problem.b_scale_layout;
  Operands weights = random_operands(plain, seed, spread);
  operands.weights = {b_shape(plain), std::move(weights.b), std::move(weights.b_scale)};

  // An FP8 A has its static scale in alpha.
  if (plain.a_dtype == DType::fp8 && takes_global_scale(problem))
    operands.inputs.a_global_scale = operands.inputs.alpha;
  const float global_scale = operands.inputs.a_global_scale;
  if (down && is_unscaled(plain.a_dtype) && quantises_in_epilogue(problem)) {
    if (has_fp8_bound(problem)) quantise_in_place(operands.inputs);
    operands.inputs.problem.op = format_of(problem.op) == Format::mxfp4 ? Op::mxfp4_w4a16 : Op::nvfp4_w4a16;
  }
  if (problem.activation != Activation::none) {
    const float size_of_a = problem.a_dtype == DType::fp4 ? 6 : 1;
    const float own_scale = problem.a_dtype == DType::fp8 ? operands.inputs.alpha : 1;
    operands.alpha = own_scale / (size_of_a * std::sqrt(static_cast<float>(problem.k)));
  }
  if (takes_global_scale(problem) && is_routed(problem)) operands.mid_global = down ? global_scale : 16 * global_scale;

  Random random(~seed);
  if (is_routed(problem)) {
    operands.ids = random_slots(random, problem.m, problem.topk, problem.experts);
    operands.slot_weights.resize(operands.ids.size());
    for (float& weight : operands.slot_weights) weight = static_cast<float>(0.1 + random.fraction());
  } else if (is_grouped(problem)) {
    operands.ids = random_groups(random, problem);
  }
  return operands;
}

void draw_other_ids(GroupedOperands& operands, std::uint64_t seed) {
  constexpr int kDraws = 7;
  const Problem& problem = operands.problem;
  Random random(seed);
  // Masked groups have rows of their own, so another draw would write those that must stay as they are.
  for (int draw = 0; draw < kDraws && is_grouped(problem) && problem.grouping != Grouping::masked; ++draw) {
    operands.other_ids.push_back(is_routed(problem) ? random_slots(random, problem.m, problem.topk, problem.experts)
                                                    : random_groups(random, problem));
  }
}

std::vector<GroupedRow> rows_with_experts(const GroupedOperands& operands) {
  const Problem& problem = operands.problem;
  if (is_routed(problem)) return rows_of_slots(operands);
  std::vector<GroupedRow> rows;
  std::int64_t next = 0;
  for (std::int64_t expert = 0; expert < std::max<std::int64_t>(problem.experts, 1); ++expert) {
    const std::int64_t start = problem.grouping == Grouping::masked ? next = expert * problem.m : 0;
    const std::int64_t end = start + (is_grouped(problem) ? std::min(operands.ids[expert], problem.m) : problem.m);
    for (; next < end; ++next) rows.push_back({next, next, expert});
  }
  return rows;
}

}  // namespace fp4jit
