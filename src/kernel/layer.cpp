#include "kernel/layer.hpp"

#include <algorithm>
#include <limits>

#include "kernel/checker.hpp"

namespace fp4jit {
namespace {

Arguments weights_of(const ExpertWeights& weights, const float* input_global) {
  return {.b = weights.codes,
          .b_scale = weights.scales,
          .bias = weights.bias,
          .bias_dtype = weights.bias_dtype,
          .alpha = weights.alpha,
          .alpha_device = input_global,
          .b_strides = weights.strides,
          .expert_alpha = weights.global};
}

Routing routing_of(const Layer& layer, const MoeArguments& arguments) {
  const std::int64_t row_bytes = bytes_of(layer.down.out_dtype, layer.down.n);
  return {.int64_ids = arguments.int64_ids,
          .weights = arguments.topk_weights,
          .weights_dtype = arguments.topk_weights_dtype,
          .weight_on_input = arguments.weight_on_input,
          .expert_map = arguments.expert_map,
          .global_experts = arguments.global_experts,
          .mid_global = arguments.mid_global,
          .y = arguments.y,
          .y_row_stride = arguments.y_row_stride == kDense ? row_bytes : arguments.y_row_stride};
}

void check_routing(const Checker& check, const MoeArguments& arguments) {
  check.pointer("topk_ids", arguments.topk_ids, arguments.int64_ids ? sizeof(std::int64_t) : sizeof(std::int32_t));
  if (!is_unscaled(arguments.topk_weights_dtype)) check.refuse("topk_weights_dtype must be bf16, fp16 or fp32");
  check.pointer("topk_weights", arguments.topk_weights, bytes_of(arguments.topk_weights_dtype, 1));
  check.optional_pointer("expert_map", arguments.expert_map, sizeof(std::int32_t));
  const std::int64_t count = arguments.global_experts;
  if (arguments.expert_map == nullptr ? count != 0 : count < 1 || count > std::numeric_limits<int>::max()) {
    check.refuse("global_experts = {} must count the entries of expert_map, or be 0 without one", count);
  }
}

void check_global_scales(const Checker& check, const Problem& up, const MoeArguments& arguments) {
  check.optional_pointer("w13.global", arguments.w13.global, sizeof(float));
  check.optional_pointer("w2.global", arguments.w2.global, sizeof(float));
  for (const auto& [name, scale] : {std::pair{"x_global", arguments.x_global}, {"mid_global", arguments.mid_global}}) {
    if (takes_global_scale(up) && scale == nullptr) {
      check.refuse("{} is null; give the global scale under which the layer quantises, or use {}", name,
                   up.op == Op::nvfp4 ? "the op nvfp4-w4a16" : "the rule token");
    }
    if (!takes_global_scale(up) && scale != nullptr)
      check.refuse("{} counts only for the op nvfp4 and the rule static; leave it null", name);
    check.optional_pointer(name, scale, sizeof(float));
  }
}

}  // namespace

LayerMemory carve_layer(const Layer& layer, const Target& target, void* workspace) {
  const auto& [up, down] = layer;
  Carver carver(workspace);
  LayerMemory memory{.lists = carve_lists(up, up.m, carver)};
  const std::int64_t slots = grouped_rows(down, down.m);
  memory.intermediate = carver.take(intermediate_rows(down, target).with_rows(slots).bytes());
  memory.taken_intermediate = carver.take(taken_bytes(down, down.m, target, false));
  memory.outputs = carver.take(std::max(slots * bytes_of(down.out_dtype, down.n), taken_bytes(up, up.m, target, true)));
  memory.bytes = carver.used();
  return memory;
}

GroupedCall up_call(const Layer& layer, const MoeArguments& arguments) {
  GroupedCall call{.arguments = weights_of(arguments.w13, arguments.x_global), .routing = routing_of(layer, arguments)};
  call.arguments.a = arguments.x;
  call.arguments.groups = static_cast<const std::int32_t*>(arguments.topk_ids);
  call.arguments.a_strides.row = arguments.x_row_stride;
  call.arguments.a_global_scale_device = arguments.x_global;
  call.arguments.limit = arguments.limit;
  return call;
}

GroupedCall down_call(const Layer& layer, const MoeArguments& arguments) {
  GroupedCall call{.arguments = weights_of(arguments.w2, arguments.mid_global),
                   .routing = routing_of(layer, arguments)};
  call.arguments.groups = static_cast<const std::int32_t*>(arguments.topk_ids);
  return call;
}

void check_arguments(const Layer& layer, const MoeArguments& arguments) {
  const auto& [up, down] = layer;
  if (up.m == 0) return;
  const Checker check(up, up.m);
  const std::int64_t row_bytes = bytes_of(up.a_dtype, up.k);
  const auto check_tokens = [&](const char* name, const void* data, std::int64_t stride) {
    check.matrix(name, data, {}, {.row = stride == kDense ? row_bytes : stride}, up.m, row_bytes, kWidestLoad);
  };
  check_tokens("x", arguments.x, arguments.x_row_stride);
  check_tokens("y", arguments.y, arguments.y_row_stride);
  check_routing(check, arguments);
  check_global_scales(check, up, arguments);
  check.limit(arguments.limit);

  const Arguments w13 = weights_of(arguments.w13, nullptr);
  const Arguments w2 = weights_of(arguments.w2, nullptr);
  check.weights("w13.codes", "w13.scales", "w13.bias", w13, resolve_strides(up, up.m, w13).b);
  Checker(down, down.m).weights("w2.codes", "w2.scales", "w2.bias", w2, resolve_strides(down, down.m, w2).b);
}

void launch_layer(const Layer& layer, const Kernel& up, const Kernel& down, const MoeArguments& arguments,
                  const LayerMemory& memory, Stream stream) {
  GroupedCall first = up_call(layer, arguments);
  first.arguments.c = memory.intermediate;
  first.lists = memory.lists;
  first.taken_a = memory.outputs;
  first.next_tile_rows = down.program().sums_tokens ? 0 : down.program().rows_per_tile;
  up.launch_grouped(layer.up.m, first, stream);

  GroupedCall second = down_call(layer, arguments);
  second.arguments.a = memory.intermediate;
  second.arguments.c = memory.outputs;
  second.lists = memory.lists;
  second.lists.tiles = memory.lists.next_tiles;
  second.taken_a = memory.taken_intermediate;
  second.is_listed = true;
  down.launch_grouped(layer.down.m, second, stream);
}

}  // namespace fp4jit
