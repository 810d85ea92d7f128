#include "dispatch/overlap.hpp"

#include <algorithm>
#include <initializer_list>

#include "base/footprint.hpp"
#include "core/tensors.hpp"
#include "kernel/strides.hpp"

namespace fp4jit {
namespace {

struct Named {
  const char* name;
  Footprint footprint;
};

// Of the weights.
std::int64_t matrices_of(const Problem& problem) { return is_grouped(problem) ? problem.experts : problem.l; }

Footprint codes_of(const Problem& problem, const void* start, const Strides& given) {
  const Strides strides = resolve_strides(problem, 1, {.b_strides = given}).b;
  return {start, problem.k / 2, {problem.n, strides.row}, {matrices_of(problem), strides.batch}};
}

Footprint scales_of(const Problem& problem, const void* start, const Strides& given) {
  const Layout layout = problem.b_scale_layout;
  const std::int64_t columns = scales_per_row(problem, format_of(problem.op));
  if (is_stacked(layout)) return {start, scale_bytes_read(layout, problem.experts * problem.n, columns)};
  const std::int64_t stride = given.scale_batch == kDense ? scale_bytes(layout, problem.n, columns) : given.scale_batch;
  return {start, scale_bytes_read(layout, problem.n, columns), {}, {matrices_of(problem), stride}};
}

// One value for each row of each expert.
Footprint columns_of(const Problem& problem, const void* start, DType dtype) {
  return {start, start == nullptr ? 0 : bytes_of(dtype, std::max<std::int64_t>(problem.experts, 1) * problem.n)};
}

Footprint factors_of(const Problem& problem, const float* start) {
  return {start, bytes_of(DType::fp32, problem.experts * (is_gated(problem.activation) ? 2 : 1))};
}

std::optional<Overlap> first_overlap(const Named& output, const void* workspace, std::size_t workspace_bytes,
                                     std::initializer_list<Named> inputs) {
  const Named scratch{"workspace",
                      {workspace_bytes == 0 ? nullptr : workspace, static_cast<std::int64_t>(workspace_bytes)}};
  for (const Named* written : {&output, &scratch}) {
    for (const Named& input : inputs) {
      if (overlap(written->footprint, input.footprint)) return Overlap{written->name, input.name};
    }
    if (workspace_bytes == 0) break;
    if (overlap(scratch.footprint, output.footprint)) return Overlap{scratch.name, output.name};
  }
  return std::nullopt;
}

}  // namespace

// Flattened, since every warm call from Python pays for it.
[[gnu::flatten]] std::optional<Overlap> find_overlap(const Problem& problem, std::int64_t m, const Arguments& arguments,
                                                     std::size_t workspace_bytes) {
  const OperandStrides strides = resolve_strides(problem, m, arguments);
  const std::int64_t rows = grouped_rows(problem, m);
  const auto matrices = [&](const void* start, std::int64_t row_bytes, const Strides& its) {
    return Footprint{start, row_bytes, {rows, its.row}, {problem.l, its.batch}};
  };
  Footprint a_scale;
  if (arguments.a_scale != nullptr) {
    const std::int64_t columns = problem.a_dtype == DType::fp8 ? fp8_scale_bytes(rule_of(problem), problem.k)
                                                               : scales_per_row(problem, a_format_of(problem.op));
    a_scale = {arguments.a_scale,
               scale_bytes_read(problem.a_scale_layout, rows, columns),
               {},
               {problem.l, strides.a.scale_batch}};
  }
  return first_overlap({"c", matrices(arguments.c, bytes_of(problem.out_dtype, output_columns(problem)), strides.c)},
                       arguments.workspace, workspace_bytes,
                       {{"a", matrices(arguments.a, bytes_of(problem.a_dtype, problem.k), strides.a)},
                        {"b", codes_of(problem, arguments.b, arguments.b_strides)},
                        {"b_scale", scales_of(problem, arguments.b_scale, arguments.b_strides)},
                        {"a_scale", a_scale},
                        {"bias", columns_of(problem, arguments.bias, arguments.bias_dtype)},
                        {"column_alpha", columns_of(problem, arguments.column_alpha, DType::fp32)},
                        {"alpha_device", {arguments.alpha_device, sizeof(float)}},
                        {"a_global_scale_device", {arguments.a_global_scale_device, sizeof(float)}},
                        {"groups", {arguments.groups, problem.experts * std::int64_t{sizeof(std::int32_t)}}},
                        {"expert_alpha", factors_of(problem, arguments.expert_alpha)}});
}

std::optional<Overlap> find_overlap(const Layer& layer, const MoeArguments& arguments, std::size_t workspace_bytes) {
  const Problem& up = layer.up;
  const Problem& down = layer.down;
  const ExpertWeights& w13 = arguments.w13;
  const ExpertWeights& w2 = arguments.w2;
  const std::int64_t slots = grouped_rows(up, up.m);
  const auto tokens = [&](const void* start, std::int64_t stride) {
    const std::int64_t row_bytes = bytes_of(up.a_dtype, up.k);
    return Footprint{start, row_bytes, {up.m, stride == kDense ? row_bytes : stride}};
  };
  return first_overlap(
      {"y", tokens(arguments.y, arguments.y_row_stride)}, arguments.workspace, workspace_bytes,
      {{"x", tokens(arguments.x, arguments.x_row_stride)},
       {"topk_ids", {arguments.topk_ids, slots * (arguments.int64_ids ? 8 : 4)}},
       {"topk_weights", {arguments.topk_weights, bytes_of(arguments.topk_weights_dtype, slots)}},
       {"expert_map", {arguments.expert_map, arguments.global_experts * std::int64_t{sizeof(std::int32_t)}}},
       {"w13.codes", codes_of(up, w13.codes, w13.strides)},
       {"w13.scales", scales_of(up, w13.scales, w13.strides)},
       {"w13.bias", columns_of(up, w13.bias, w13.bias_dtype)},
       {"w13.global", factors_of(up, w13.global)},
       {"w2.codes", codes_of(down, w2.codes, w2.strides)},
       {"w2.scales", scales_of(down, w2.scales, w2.strides)},
       {"w2.bias", columns_of(down, w2.bias, w2.bias_dtype)},
       {"w2.global", factors_of(down, w2.global)},
       {"x_global", {arguments.x_global, sizeof(float)}},
       {"mid_global", {arguments.mid_global, sizeof(float)}}});
}

}  // namespace fp4jit
