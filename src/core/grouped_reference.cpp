#include "core/grouped_reference.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "core/fp8.hpp"

namespace fp4jit {
namespace {

// No activation's gate has a steeper slope, but for relu2.
constexpr double kSteepestGate = 1.13;
// Of the kernels' exponentials, and of their erf.
constexpr double kApproximation = 0x1p-20;

Bounded result_of_row(const GroupedOperands& operands, const WideRow& input, std::int64_t expert, std::int64_t row,
                      bool is_up) {
  const Problem& problem = operands.problem;
  const Fp4Tensor& weights = operands.weights;
  WideRow wide;
  widen_fp4(weights.shape, weights.codes, weights.scales, expert % weights.shape.l, row, wide);
  const Expected sums = dot(input, wide);

  double alpha = double{operands.alpha} * operands.inputs.a_global_scale;
  if (!operands.expert_alpha.empty()) {
    alpha *= operands.expert_alpha[is_gated(problem.activation) ? 2 * expert + (is_up ? 1 : 0) : expert];
  }
  const std::int64_t index = expert * problem.n + row;
  if (!operands.column_alpha.empty()) alpha *= operands.column_alpha[index];
  const double bias = operands.bias.empty() ? 0 : load_value(operands.bias_dtype, operands.bias.data(), index);
  const double value = alpha * sums.value + bias;
  return {value, 0x1p-24 * (error_factor(problem, operands.inputs.spread) * std::abs(alpha) * sums.magnitude +
                            std::abs(value))};
}

double sigmoid(double value) { return 1 / (1 + std::exp(-value)); }

Bounded activated(Activation activation, Bounded gate, Bounded up, double limit) {
  const double g = gate.value > limit ? limit : gate.value;
  double u = std::isnan(up.value) ? up.value : std::clamp(up.value, -limit, limit);
  double opening = 1;
  switch (activation) {
    case Activation::none: return gate;
    case Activation::relu2: return {g < 0 ? 0 : g * g, (2 * std::abs(g) + gate.error) * gate.error + 0x1p-23 * g * g};
    case Activation::silu: opening = sigmoid(g); break;
    case Activation::gelu: opening = std::erfc(-g / std::numbers::sqrt2) / 2; break;
    case Activation::gpt_oss:
      opening = sigmoid(1.702 * g);
      u += 1;
      break;
  }
  return {g * opening * u, kSteepestGate * gate.error * (std::abs(u) + up.error) + std::abs(g * opening) * up.error +
                               kApproximation * std::abs(g * u)};
}

WideRow quantised_block(const GroupedOperands& operands, const std::vector<float>& values) {
  const Problem& problem = operands.problem;
  WideRow wide(values.size());
  if (problem.op == Op::mxfp4_w4a8) {
    const Fp8Rows block =
        quantised_fp8(1, std::ssize(values), values.data(),
                      {.dtype = DType::fp32, .rule = problem.rule, .global_scale = operands.mid_global});
    widen_fp8(problem.rule, block.codes.data(), block.scales.data(), wide);
    return wide;
  }
  const Format format = format_of(problem.op);
  const Fp4Tensor block = quantised({.format = format, .rows = 1, .k = std::ssize(values)}, values.data(),
                                    {.dtype = DType::fp32,
                                     .rule = format == Format::mxfp4 ? problem.rule : Rule::vllm,
                                     .global_scale = operands.mid_global});
  widen_fp4(block.shape, block.codes, block.scales, 0, 0, wide);
  return wide;
}

}  // namespace

WideRow input_of(const GroupedOperands& operands, const GroupedRow& row) {
  const Problem& problem = operands.problem;
  const bool gathers = problem.grouping == Grouping::moe_up;
  const std::int64_t index = gathers ? row.slot / problem.topk : row.row;
  WideRow wide;
  if (!gathers || !operands.weight_on_input) {
    widen_a(operands.inputs, 0, index, wide);
    return wide;
  }
  // The weighted token is rounded to its type before it is quantised.
  Operands weighted{.problem = at_m(operands.inputs.problem, 1),
                    .a = Bytes(bytes_of(problem.a_dtype, problem.k)),
                    .a_global_scale = operands.inputs.a_global_scale};
  for (std::int64_t i = 0; i < problem.k; ++i) {
    const float value = load_value(problem.a_dtype, operands.inputs.a.data(), index * problem.k + i);
    store_value(problem.a_dtype, weighted.a.data(), i, operands.slot_weights[row.slot] * value);
  }
  widen_a(weighted, 0, 0, wide);
  return wide;
}

std::vector<Bounded> outputs_of(const GroupedOperands& operands, const WideRow& input, std::int64_t expert,
                                std::int64_t first, std::int64_t count) {
  const Problem& problem = operands.problem;
  const bool gated = is_gated(problem.activation);
  const std::int64_t run = gate_run(problem.gate_layout, problem.n);
  std::vector<Bounded> outputs;
  for (std::int64_t output = first; output < first + count; ++output) {
    const std::int64_t row = gated ? gate_row(output, run) : output;
    const Bounded up = gated ? result_of_row(operands, input, expert, row + run, true) : Bounded{};
    outputs.push_back(
        activated(problem.activation, result_of_row(operands, input, expert, row, false), up, operands.limit));
  }
  return outputs;
}

bool is_within(DType dtype, const Bounded& want, double got) {
  const double magnitude = want.error * 0x1p24;
  return needed_error_factor(dtype, {want.value, magnitude}, static_cast<float>(got)) <= 1;
}

BlockMatch match_block(const GroupedOperands& operands, std::span<const Bounded> want, std::span<const double> got) {
  std::vector<float> values;
  for (const Bounded& output : want) values.push_back(static_cast<float>(output.value));
  const WideRow wanted = quantised_block(operands, values);

  double largest = 0;
  for (std::size_t i = 0; i < got.size(); ++i) largest = std::max({largest, std::abs(wanted[i]), std::abs(got[i])});
  BlockMatch match = BlockMatch::exact;
  for (std::size_t i = 0; i < got.size(); ++i) {
    if (got[i] == wanted[i] || (std::isnan(got[i]) && std::isnan(wanted[i]))) continue;
    // Under the FP8 bound, many values lie within their error of a tie.
    const double value = want[i].value / operands.mid_global;
    const double farther = std::abs(got[i] - value) - std::abs(wanted[i] - value);
    if (has_fp8_bound(operands.problem) && farther <= 2 * want[i].error / operands.mid_global) continue;
    // Where the activation is next to zero, its error can exceed the whole block.
    const double beyond = std::abs(got[i] - wanted[i]) - 2 * want[i].error / operands.mid_global;
    if (!(beyond <= largest / 2)) return BlockMatch::wrong;
    if (beyond > 0) match = BlockMatch::near;
  }
  return match;
}

}  // namespace fp4jit
