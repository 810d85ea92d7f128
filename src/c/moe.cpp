// The C forms of fp4jit/moe.hpp, and of Handle's calls for a layer.
#include "c/boundary.hpp"

using namespace fp4jit;
using namespace fp4jit::c;

namespace {

// The structs' sizes in release 0.2, which stay valid.
constexpr std::size_t kFirstProblemBytes = 120;
constexpr std::size_t kFirstArgumentsBytes = 272;

MoeProblem problem_of(const fp4jit_moe_problem* pointer) {
  const auto given = sized(required(pointer, "problem"), FP4JIT_MOE_PROBLEM_INIT, kFirstProblemBytes, "problem");
  MoeProblem problem{.tokens = given.tokens,
                     .hidden = given.hidden,
                     .intermediate = given.intermediate,
                     .experts = given.experts,
                     .topk = given.topk};
  read_name(given.op, problem.op);
  read_name(given.dtype, problem.dtype);
  read_name(given.activation, problem.activation);
  read_name(given.gate_layout, problem.gate_layout);
  read_name(given.w13_layout, problem.w13_layout);
  read_name(given.w13_scale_layout, problem.w13_scale_layout);
  read_name(given.w2_layout, problem.w2_layout);
  read_name(given.w2_scale_layout, problem.w2_scale_layout);
  read_name(given.rule, problem.rule);
  read_name(given.accumulate, problem.accumulate);
  check_named_rule(problem.op, given.rule);
  return problem;
}

MoeArguments arguments_of(const fp4jit_moe_arguments* pointer) {
  const auto given =
      sized(required(pointer, "arguments"), FP4JIT_MOE_ARGUMENTS_INIT, kFirstArgumentsBytes, "arguments");
  MoeArguments arguments{
      .x = given.x,
      .y = given.y,
      .x_row_stride = given.x_row_stride,
      .y_row_stride = given.y_row_stride,
      .topk_ids = given.topk_ids,
      .topk_weights = given.topk_weights,
      .int64_ids = read_switch(given.int64_ids, "int64_ids"),
      .weight_on_input = read_switch(given.weight_on_input, "weight_on_input"),
      .expert_map = given.expert_map,
      .global_experts = given.global_experts,
      .w13 = {.codes = given.w13,
              .scales = given.w13_scale,
              .strides = {given.w13_row_stride, given.w13_batch_stride, given.w13_scale_batch_stride},
              .bias = given.w13_bias,
              .global = given.w13_global,
              .alpha = given.w13_alpha},
      .w2 = {.codes = given.w2,
             .scales = given.w2_scale,
             .strides = {given.w2_row_stride, given.w2_batch_stride, given.w2_scale_batch_stride},
             .bias = given.w2_bias,
             .global = given.w2_global,
             .alpha = given.w2_alpha},
      .limit = read_limit(given.limit),
      .x_global = given.x_global,
      .mid_global = given.mid_global,
      .workspace = given.workspace,
      .workspace_bytes = given.workspace_bytes};
  read_name(given.topk_weights_dtype, arguments.topk_weights_dtype);
  read_name(given.w13_bias_dtype, arguments.w13.bias_dtype);
  read_name(given.w2_bias_dtype, arguments.w2.bias_dtype);
  return arguments;
}

}  // namespace

fp4jit_status fp4jit_moe(const fp4jit_handle* handle, const fp4jit_moe_problem* problem,
                         const fp4jit_moe_arguments* arguments, void* stream) {
  return guarded([&] { required(handle, "handle").moe(problem_of(problem), arguments_of(arguments), stream); });
}

fp4jit_status fp4jit_warm_up_moe(const fp4jit_handle* handle, const fp4jit_moe_problem* problem, int64_t first_tokens,
                                 void* stream) {
  return guarded([&] { required(handle, "handle").warm_up_moe(problem_of(problem), first_tokens, stream); });
}

fp4jit_status fp4jit_tune_moe(const fp4jit_handle* handle, const fp4jit_moe_problem* problem,
                              const fp4jit_tuning_options* options, fp4jit_tuned* result) {
  return guarded([&] {
    check_result(result);
    thread_local Tuned last;
    last = required(handle, "handle").tune_moe(problem_of(problem), tuning_options_of(options));
    give_tuned(result, last);
  });
}

fp4jit_status fp4jit_explain_moe(const fp4jit_handle* handle, const fp4jit_moe_problem* problem, const char** config,
                                 const char** origin, const char** reason) {
  return guarded([&] {
    thread_local Explanation last;
    last = required(handle, "handle").explain_moe(problem_of(problem));
    give_explanation(last, config, origin, reason);
  });
}

fp4jit_status fp4jit_moe_workspace_bytes(const fp4jit_handle* handle, const fp4jit_moe_problem* problem,
                                         size_t* bytes) {
  return guarded(
      [&] { required(bytes, "bytes") = required(handle, "handle").moe_workspace_bytes(problem_of(problem)); });
}
