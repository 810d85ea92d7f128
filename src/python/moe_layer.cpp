#include "python/moe_layer.hpp"

#include <algorithm>

#include "core/experts.hpp"
#include "dispatch/overlap.hpp"
#include "python/enqueue.hpp"
#include "python/extras.hpp"

namespace fp4jit::python {
namespace {

struct Fields {
  nb::handle w13 = interned("w13"), w2 = interned("w2"), activation = interned("activation"),
             gate_layout = interned("gate_layout"), limit = interned("limit"), w13_bias = interned("w13_bias"),
             w2_bias = interned("w2_bias"), w13_global = interned("w13_global"), w2_global = interned("w2_global"),
             x_global = interned("x_global"), mid_global = interned("mid_global");
};

void require_experts(nb::handle object) {
  static PyObject* type = nullptr;
  if (is_of_class(object, "Experts", type)) return;
  wrong_type(fmt::format("experts is a {}; expected an fp4jit.Experts(w13, w2)", nb::inst_name(object).c_str()));
}

void read_weights(nb::handle object, const Fp4Names& names, ExpertOperand& operand) {
  operand.weights = read_fp4(object, names);
  measure_experts(operand.weights);
}

void read_terms(nb::handle bias, const char* bias_name, nb::handle global, const char* global_name,
                Activation activation, ExpertOperand& operand) {
  const Fp4Operand& weights = operand.weights;
  operand.bias = read_extra(bias, bias_name, weights.codes);
  bias_dtype(operand.bias);
  require_shape(operand.bias, {weights.shape.l, weights.shape.rows}, "one value for each row of each expert");
  operand.global = read_extra(global, global_name, weights.codes);
  require_expert_factors(operand.global, weights.shape.l, activation);
}

Tensor read_input_scale(nb::handle object, const char* name, const Fp4Operand& weights) {
  if (object.is_none()) return {};
  Tensor scale = read_extra(object, name, weights.codes);
  require_fp32(scale);
  if (element_count(scale.sizes()) != 1) require_shape(scale, {1}, "one value for all experts");
  return scale;
}

void require_pair(const Fp4Operand& w13, const Fp4Operand& w2, Activation activation) {
  if (w2.shape.format != w13.shape.format) {
    reject("w2.format is {}; expected {}, the format of w13", name_of(w2.shape.format), name_of(w13.shape.format));
  }
  require_same_place(w2.codes, w13.codes);
  require_shape(w2.codes, {w13.shape.l, w13.shape.k, w2.shape.k / 2}, "which is [E, H, I/2] for the E and H of w13");
  const bool gated = is_gated(activation);
  require_shape(w13.codes, {w13.shape.l, (gated ? 2 : 1) * w2.shape.k, w13.shape.k / 2},
                gated ? "which is [E, 2I, H/2] for the I of w2" : "which is [E, I, H/2] for the I of w2, under relu2");
}

ExpertWeights strides_and_scalars(const ExpertOperand& operand) {
  return {.strides = operand.weights.strides,
          .bias_dtype = bias_dtype(operand.bias),
          .alpha = operand.weights.global_scale};
}

void point_to(const ExpertOperand& operand, ExpertWeights& weights) {
  weights.codes = operand.weights.codes.data;
  weights.scales = operand.weights.scales.data;
  weights.bias = operand.bias.data;
  weights.global = data_of<float>(operand.global);
}

bool read_flag(nb::handle flag, const char* argument) {
  bool value = false;
  if (!nb::try_cast(flag, value)) {
    wrong_type(fmt::format("{} is a {}; expected True or False", argument, nb::inst_name(flag).c_str()));
  }
  return value;
}

// The library checks this too, but it sees only the copies that are made of host tensors and column-major scales.
void require_apart(const MoeProblem& problem, const MoeArguments& call) {
  const auto found = find_overlap(products_of(problem), call, call.workspace_bytes);
  if (!found) return;
  const auto python_name = [](std::string name) {
    if (name.ends_with(".bias") || name.ends_with(".global")) std::ranges::replace(name, '.', '_');
    return name == "y" ? "out" : name;
  };
  reject("{} overlaps {}; expected memory of its own", python_name(found->written), python_name(found->other));
}

}  // namespace

Activation read_layer_activation(nb::handle name) {
  const auto activation = read_name<Activation>(name, "", "activation");
  if (activation == Activation::none) reject("activation is none; expected silu, gpt-oss, gelu or relu2");
  return activation;
}

Experts::Experts(nb::handle object) {
  require_experts(object);
  static const Fields fields;
  const auto field = [&](nb::handle name) { return nb::getattr(object, name); };
  const auto activation = read_layer_activation(field(fields.activation));
  const auto gate_layout = read_name<GateLayout>(field(fields.gate_layout), "", "gate_layout");

  if (!is_gated(activation) && gate_layout != MoeProblem{}.gate_layout) {
    reject("gate_layout is {}; expected the default, since {} has no gate", name_of(gate_layout), name_of(activation));
  }
  limit = read_limit(field(fields.limit), "limit", activation);

  read_weights(field(fields.w13), {"w13", "w13.codes", "w13.scales"}, w13);
  read_weights(field(fields.w2), {"w2", "w2.codes", "w2.scales"}, w2);
  require_pair(w13.weights, w2.weights, activation);
  read_terms(field(fields.w13_bias), "w13_bias", field(fields.w13_global), "w13_global", activation, w13);
  read_terms(field(fields.w2_bias), "w2_bias", field(fields.w2_global), "w2_global", Activation::none, w2);
  x_global = read_input_scale(field(fields.x_global), "x_global", w13.weights);
  mid_global = read_input_scale(field(fields.mid_global), "mid_global", w13.weights);

  const Fp4Shape& up = w13.weights.shape;
  const Fp4Shape& down = w2.weights.shape;
  problem = {.op = up.format == Format::mxfp4 ? Op::mxfp4 : Op::nvfp4,
             .hidden = up.k,
             .intermediate = down.k,
             .experts = up.l,
             .activation = activation,
             .gate_layout = gate_layout,
             .w13_layout = up.layout,
             .w13_scale_layout = up.scale_layout,
             .w2_layout = down.layout,
             .w2_scale_layout = down.scale_layout};
}

MoeLayer::MoeLayer(nb::handle x, nb::handle experts, const nb::tuple& choices)
    : experts_(experts), problem_(experts_.problem), x_(read_tensor(x, "x")) {
  if (problem_.dtype = value_dtype(x_); problem_.dtype == DType::fp32) {
    wrong_type("x has dtype float32; expected bfloat16 or float16");
  }
  require_same_place(experts_.w13.weights.codes, x_);
  require_shape(x_, x_.leading(1), problem_.hidden, "to match the H of the experts");
  problem_.tokens = element_count(x_.leading(1));
  choose_op(choices[0], choices[1]);
  if (!choices[2].is_none()) problem_.accumulate = read_name<Accumulate>(choices[2], "", "accumulate");
  // A checkpoint's input scales may come along with weights that run under nvfp4-w4a16.
  if ((experts_.x_global || experts_.mid_global) && !takes_input_scales() && problem_.op != Op::nvfp4_w4a16) {
    reject(
        "{} is given; expected None, since mxfp4 has no global scale but under the op mxfp4-w4a8 with the rule static",
        experts_.x_global ? "x_global" : "mid_global");
  }
}

bool MoeLayer::takes_input_scales() const { return takes_global_scale({.op = problem_.op, .rule = problem_.rule}); }

void MoeLayer::choose_op(nb::handle op, nb::handle rule) {
  const Format format = format_of(problem_.op);
  if (!op.is_none()) problem_.op = read_name<Op>(op, "", "op");
  if (format_of(problem_.op) != format) {
    reject("w13.format is {}; expected {} for the op {}", name_of(format), name_of(format_of(problem_.op)),
           name_of(problem_.op));
  }
  if (rule.is_none()) return;
  const auto given = read_name<Rule>(rule, "", "rule");
  require_followed(problem_.op, given);
  if (problem_.op == Op::mxfp4 || problem_.op == Op::mxfp4_w4a8) {
    problem_.rule = given;
  } else if (problem_.op != Op::nvfp4 || given != Rule::vllm) {
    reject("rule is {}; expected None, since it counts only for the op mxfp4 and for mxfp4-w4a8", name_of(given));
  }
}

MoeProblem MoeLayer::problem(nb::handle topk) const {
  MoeProblem problem = problem_;
  problem.topk = read_whole_number(topk, "topk");
  validate(problem);
  return problem;
}

void MoeLayer::read_routing(const MoeExtras& extras) {
  ids_ = read_tensor(extras.topk_ids, "topk_ids");
  weights_ = read_tensor(extras.topk_weights, "topk_weights");
  if (ids_.rank == 1 && x_.rank > 1) {
    reject("topk_ids has shape {}; expected [{}, topk]", shape_text(ids_.sizes()), problem_.tokens);
  }
  problem_.topk = ids_.sizes().back();
  for (const Tensor* tensor : {&ids_, &weights_}) {
    require_same_place(*tensor, x_);
    if (!has_shape(*tensor, {problem_.tokens, problem_.topk})) {
      require_shape(*tensor, x_.leading(1), problem_.topk, "a row for each token of x");
    }
    require_contiguous(*tensor);
  }
  expert_map_ = read_extra(extras.expert_map, "expert_map", x_);
  if (!expert_map_) return;
  require_int32(expert_map_);
  if (expert_map_.rank != 1 || expert_map_.shape[0] == 0) {
    reject("expert_map has shape {}; expected one axis, with an entry for each id", shape_text(expert_map_.sizes()));
  }
}

void MoeLayer::choose_output(nb::handle out) {
  if (out.is_none()) {
    out_ = empty_like(x_, x_.sizes(), name_of(problem_.dtype), "out");
    return;
  }
  out_ = read_tensor(out, "out", Access::write);
  if (const DType dtype = value_dtype(out_); dtype != problem_.dtype) {
    wrong_type(fmt::format("out holds {}; expected {}, as x does", name_of(dtype), name_of(problem_.dtype)));
  }
  require_same_place(out_, x_);
  require_shape(out_, x_.leading(1), problem_.hidden, "the shape of x");
}

void MoeLayer::set_pointers(MoeArguments& call) const {
  call.x = x_.data;
  call.y = out_.data;
  call.topk_ids = ids_.data;
  call.topk_weights = weights_.data;
  call.expert_map = data_of<std::int32_t>(expert_map_);
  call.workspace = workspace_.data;
  point_to(experts_.w13, call.w13);
  point_to(experts_.w2, call.w2);
  if (!takes_input_scales()) return;
  call.x_global = data_of<float>(experts_.x_global);
  call.mid_global = data_of<float>(experts_.mid_global);
}

nb::object MoeLayer::run(const Handle& handle, const MoeExtras& extras) {
  if (takes_input_scales() && !(experts_.x_global && experts_.mid_global)) {
    const bool is_nvfp4 = problem_.op == Op::nvfp4;
    reject("{} is None; expected the global scale under which the {} quantises. The {} needs none",
           experts_.x_global ? "mid_global" : "x_global", is_nvfp4 ? "op nvfp4" : "rule static",
           is_nvfp4 ? "op nvfp4-w4a16" : "rule token");
  }
  read_routing(extras);
  validate(problem_);
  choose_output(extras.out);
  workspace_ = read_extra(extras.workspace, "workspace", x_, Access::write);
  ExpertOperand& w13 = experts_.w13;
  ExpertOperand& w2 = experts_.w2;
  MoeArguments call{.x_row_stride = rows_of(x_, Leading::rows).row_stride,
                    .y_row_stride = rows_of(out_, Leading::rows).row_stride,
                    .int64_ids = is_int64_or_else_int32(ids_),
                    .topk_weights_dtype = value_dtype(weights_),
                    .weight_on_input = read_flag(extras.weight_on_input, "weight_on_input"),
                    .global_experts = expert_map_.shape[0],
                    .w13 = strides_and_scalars(w13),
                    .w2 = strides_and_scalars(w2),
                    .limit = experts_.limit,
                    .workspace_bytes = workspace_ ? static_cast<std::size_t>(extent_bytes(workspace_)) : 0};
  if (problem_.tokens == 0) return out_.source;
  set_pointers(call);
  require_apart(problem_, call);

  const Stream stream = current_stream(x_);
  make_scales_row_major(w13.weights, stream);
  make_scales_row_major(w2.weights, stream);
  enqueue(handle, x_,
          {&x_, &ids_, &weights_, &expert_map_, &workspace_, &w13.weights.codes, &w13.weights.scales, &w13.bias,
           &w13.global, &w2.weights.codes, &w2.weights.scales, &w2.bias, &w2.global, &experts_.x_global,
           &experts_.mid_global},
          out_, [&](GraphAllocator* allocator) {
            set_pointers(call);
            Internals::dispatcher(handle).moe(problem_, call, stream, allocator);
          });
  return out_.source;
}

}  // namespace fp4jit::python
