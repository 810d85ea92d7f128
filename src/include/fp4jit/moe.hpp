// What a mixture-of-experts layer is made of. docs/moe.md is the manual.
//
//   g, u = w13[e] * Q(x[t]) + w13.bias[e]        e = topk_ids[t, j]
//   y[t] = sum over j of topk_weights[t, j] * (w2[e] * Q(activation(g, u)) + w2.bias[e])
//
// Q is what the op does to activations. Structs grow only at their end, and every field has a default: set fields by
// name.
#pragma once

#include "fp4jit/types.hpp"

namespace fp4jit {

struct MoeProblem {
  Op op = Op::mxfp4;
  std::int64_t tokens = 0;
  std::int64_t hidden = 0;
  std::int64_t intermediate = 0;
  std::int64_t experts = 0;   // whose weights are here, up to 1024
  std::int64_t topk = 0;      // experts for each token, up to 16
  DType dtype = DType::bf16;  // of x and y
  Activation activation = Activation::silu;
  GateLayout gate_layout = GateLayout::halves;
  Layout w13_layout = Layout::plain;
  Layout w13_scale_layout = Layout::plain;
  Layout w2_layout = Layout::plain;
  Layout w2_scale_layout = Layout::plain;
  Rule rule = Rule::even;  // as in Problem; it serves x and the intermediate
  Accumulate accumulate = Accumulate::exact;

  friend bool operator==(const MoeProblem&, const MoeProblem&) = default;
};

// One of the layer's two matrices, for every expert.
struct ExpertWeights {
  const void* codes = nullptr;
  const void* scales = nullptr;
  Strides strides;             // a batch is an expert
  const void* bias = nullptr;  // optional: [experts, rows], in the order of the rows
  DType bias_dtype = DType::fp32;
  const float* global = nullptr;  // optional factors: [experts], or for gated weights [experts, 2], gate first
  float alpha = 1.0F;             // a factor for all experts
};

// One call's device pointers and scalars. Those to x and y, and their strides, are multiples of 16 bytes.
struct MoeArguments {
  const void* x = nullptr;  // [tokens, hidden]
  void* y = nullptr;        // likewise
  std::int64_t x_row_stride = kDense;
  std::int64_t y_row_stride = kDense;

  // Both [tokens, topk], without gaps. An id that names no expert adds nothing.
  const void* topk_ids = nullptr;
  const void* topk_weights = nullptr;
  bool int64_ids = false;  // else int32
  DType topk_weights_dtype = DType::fp32;
  bool weight_on_input = false;  // a routing weight multiplies x, not the expert's output

  // Optional: the index here of each of `global_experts` ids, or -1 for an expert of another rank.
  const std::int32_t* expert_map = nullptr;
  std::int64_t global_experts = 0;

  ExpertWeights w13;  // [experts, 2 * intermediate, hidden], or [experts, intermediate, hidden] under relu2
  ExpertWeights w2;   // [experts, hidden, intermediate]
  float limit = std::numeric_limits<float>::infinity();  // as Arguments::limit

  // The op `nvfp4` and Rule::static_scale need both, and nothing else takes them: the global scales under which the
  // layer quantises. It applies them too.
  const float* x_global = nullptr;
  const float* mid_global = nullptr;

  // Optional scratch of at least Handle::moe_workspace_bytes(), for one call at a time. It may hold anything.
  void* workspace = nullptr;
  std::size_t workspace_bytes = 0;
};

}  // namespace fp4jit
