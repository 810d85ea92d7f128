#include "python/product.hpp"

#include <algorithm>
#include <map>

#include "base/error.hpp"
#include "core/names.hpp"
#include "core/problem.hpp"
#include "dispatch/overlap.hpp"
#include "python/enqueue.hpp"
#include "python/extras.hpp"
#include "python/factors.hpp"
#include "python/fp8_operand.hpp"

namespace fp4jit::python {
namespace {

template <typename Enum>
void read_value(nb::handle text, std::string_view argument, Enum& value) {
  value = read_name<Enum>(text, "", argument);
}

void read_value(nb::handle number, std::string_view argument, std::int64_t& value) {
  value = read_whole_number(number, argument);
}

}  // namespace

GivenFields read_choices(const nb::dict& choices) {
  GivenFields fields;
  for (const auto& choice : choices) {
    if (choice.second.is_none()) continue;
    const char* name = nb::cast<const char*>(choice.first);
    const auto read = [&](const auto& field, auto& value) { read_value(choice.second, field.name, value); };
    if (!fields.read_named(name, read)) reject("a problem has no field '{}'", name);
  }
  return fields;
}

Product::Product(nb::handle a, nb::handle b, const GivenFields& choices, nb::handle out)
    : b_(read_fp4(b, {"b", "b.codes", "b.scales"})) {
  problem_.grouping = choices.get(&Problem::grouping).value_or(Grouping::none);
  read_weights();
  read_activations(a);
  require_same_place(b_.codes, first());
  problem_.m = a_.shape.rows;
  problem_.l = a_.shape.l;
  problem_.a_scale_layout = a_.shape.scale_layout;
  if (problem_.grouping == Grouping::masked) {
    problem_.m /= problem_.experts;
    a_.strides = {.row = a_.strides.row};
  }
  choose_fields(choices);
  choose_output(out, choices.get(&Problem::out_dtype));
}

void Product::read_weights() {
  if (is_grouped(problem_)) {
    measure_experts(b_);
    problem_.experts = b_.shape.l;
  } else {
    if (b_.codes.rank < 2) reject("b.codes has shape {}; expected [N, K/2]", shape_text(b_.codes.sizes()));
    measure(b_, Leading::batches);
    if (b_.codes.rank == 2) b_.strides.batch = b_.strides.scale_batch = 0;
  }
  problem_.n = b_.codes.shape[b_.codes.rank - 2];
  problem_.k = b_.shape.k;
  problem_.b_layout = b_.shape.layout;
  problem_.b_scale_layout = b_.shape.scale_layout;
}

void Product::require_leading_axes() const {
  const Tensor& values = a_.codes;
  if (problem_.grouping == Grouping::offsets) {
    if (values.rank == 2) return;
    reject("{} has shape {}; expected two axes under offsets", values.name, shape_text(values.sizes()));
  }
  if (b_.codes.rank > 2 && !std::ranges::equal(values.leading(2), b_.codes.leading(2))) {
    reject("{} has shape {}; expected the batch axes {} of b before its last two", values.name,
           shape_text(values.sizes()), shape_text(b_.codes.leading(2)));
  }
}

void Product::read_fp8_activations(nb::handle a) {
  Fp8Operand operand = read_fp8(a, {"a", "a.codes", "a.scales"});
  a_.codes = std::move(operand.codes);
  a_.scales = std::move(operand.scales);
  a_static_scale_ = std::move(operand.static_scale);
  problem_.a_dtype = DType::fp8;
  problem_.rule = operand.rule;
}

void Product::read_activations(nb::handle a) {
  const bool packed = is_fp4_tensor(a);
  if (packed) {
    a_ = read_fp4(a, {"a", "a.codes", "a.scales"});
    problem_.a_dtype = DType::fp4;
    if (a_.shape.format != b_.shape.format) {
      reject("a.format is {}; expected {}, the format of b", name_of(a_.shape.format), name_of(b_.shape.format));
    }
    if (a_.shape.layout != Layout::plain) reject("a.layout is {}; expected plain", name_of(a_.shape.layout));
    if (is_grouped(problem_) && a_.shape.scale_layout != Layout::plain) {
      reject("a.scale_layout is {}; expected plain in a grouped product", name_of(a_.shape.scale_layout));
    }
  } else if (is_fp8_tensor(a)) {
    read_fp8_activations(a);
  } else {
    a_.codes = read_tensor(a, "a");
    if (problem_.a_dtype = value_dtype(a_.codes); problem_.a_dtype == DType::fp32) {
      wrong_type("a has dtype float32; expected bfloat16 or float16");
    }
  }

  const Tensor& values = a_.codes;
  require_leading_axes();
  require_shape(values, values.leading(1), packed ? b_.shape.k / 2 : b_.shape.k, "to match the K of b");
  // Each matrix of shuffled scales has padding of its own, so their rows do not merge.
  if ((b_.codes.rank > 2 && !is_grouped(problem_)) || a_.shape.scale_layout != Layout::plain)
    leading_ = Leading::batches;
  if (packed) return measure(a_, leading_);

  const Matrices matrices = rows_of(values, leading_);
  a_.shape.l = std::max<std::int64_t>(matrices.batches, 1);
  a_.shape.rows = matrices.batches == 0 ? 0 : matrices.rows;
  a_.strides = {.row = matrices.row_stride, .batch = matrices.batch_stride};
}

void Product::choose_fields(const GivenFields& choices) {
  const Format format = b_.shape.format;
  problem_.op = format == Format::mxfp4 ? Op::mxfp4 : Op::nvfp4;
  const auto rule = choices.get(&Problem::rule);
  if (problem_.a_dtype == DType::fp8) {
    problem_.op = Op::mxfp4_w4a8;
    if (rule && rule != problem_.rule) {
      reject("rule is {}; expected None or {}, the rule of a", name_of(*rule), name_of(problem_.rule));
    }
  }
  problem_ = choices.over(problem_);
  if (rule) require_followed(problem_.op, *rule);
  problem_.rule = rule_of(problem_);
  if (format_of(problem_.op) != format) {
    reject("b.format is {}; expected {} for the op {}", name_of(format), name_of(format_of(problem_.op)),
           name_of(problem_.op));
  }
  for_each_field([&](const auto& field) {
    if (field.counts(problem_) || !choices.has(field)) return;
    reject("{} is {}; expected None, since it counts only where {}", field.name, value_text(field, problem_),
           field.counts_where);
  });
}

void Product::choose_output(nb::handle out, std::optional<DType> wanted) {
  problem_.out_dtype = wanted.value_or(is_unscaled(problem_.a_dtype) ? problem_.a_dtype : DType::bf16);
  if (!is_unscaled(problem_.out_dtype))
    reject("out_dtype is {}; expected bf16, fp16 or fp32", name_of(problem_.out_dtype));
  if (out.is_none()) return;
  out_ = read_tensor(out, "out", Access::write);
  problem_.out_dtype = value_dtype(out_);
  if (wanted && wanted != problem_.out_dtype) {
    wrong_type(fmt::format("out holds {}; expected {}, the out_dtype", name_of(problem_.out_dtype), name_of(*wanted)));
  }
  require_same_place(out_, first());
  require_shape(
      out_, first().leading(1), output_columns(problem_),
      is_gated(problem_.activation) ? "the rows of a by the gate rows of b" : "the rows of a by the rows of b");
}

Tensor Product::read_bias(nb::handle object) const {
  Tensor bias = read_extra(object, "bias", first());
  if (!bias) return bias;
  value_dtype(bias);
  if (is_grouped(problem_)) {
    require_shape(bias, {problem_.experts, problem_.n}, "one value for each row of each expert");
  } else if (element_count(bias.leading(1)) != 1 || bias.sizes().back() != problem_.n) {
    reject("bias has shape {}; expected [{}], one value for each row of b", shape_text(bias.sizes()), problem_.n);
  }
  return bias;
}

Tensor Product::read_groups(nb::handle object) const {
  Tensor groups = read_extra(object, groups_name(), first());
  if (groups) require_int32(groups);
  require_shape(groups, {problem_.experts}, "one value for each expert");
  return groups;
}

// The library checks this too, but it sees only the copies that are made of host tensors and column-major scales.
void Product::require_apart(const Arguments& call) const {
  const auto found = problem_.m == 0 ? std::nullopt : find_overlap(problem_, problem_.m, call, call.workspace_bytes);
  if (!found) return;
  const std::map<std::string_view, const char*> names{{"a", a_.codes.name},
                                                      {"a_scale", a_.scales.name},
                                                      {"b", b_.codes.name},
                                                      {"b_scale", b_.scales.name},
                                                      {"c", "out"},
                                                      {"bias", "bias"},
                                                      {"alpha_device", "alpha"},
                                                      {"column_alpha", "alpha"},
                                                      {"expert_alpha", "alpha"},
                                                      {"a_global_scale_device", "a_global_scale"},
                                                      {"groups", groups_name()},
                                                      {"workspace", "workspace"}};
  reject("{} overlaps {}; expected memory of its own", names.at(found->written), names.at(found->other));
}

nb::object Product::run(const Handle& handle, const Plan* plan, const Extras& extras) {
  if (!out_) {
    out_ =
        empty_like(first(), joined(first().leading(1), output_columns(problem_)), name_of(problem_.out_dtype), "out");
  }
  Tensor bias = read_bias(extras.bias);
  Tensor groups = read_groups(extras.groups);
  Tensor workspace = read_extra(extras.workspace, "workspace", first(), Access::write);
  Factors factors = read_factors(extras.alpha, extras.a_global_scale, a_static_scale_, problem_, first());
  const Matrices c = rows_of(out_, leading_);
  Arguments call{.bias_dtype = bias_dtype(bias),
                 .alpha = factors.alpha * a_.global_scale * b_.global_scale,
                 .a_global_scale = factors.a_global_scale,
                 .a_strides = a_.strides,
                 .b_strides = b_.strides,
                 .c_strides = {.row = c.row_stride, .batch = is_grouped(problem_) ? kDense : c.batch_stride},
                 .workspace_bytes = workspace ? static_cast<std::size_t>(extent_bytes(workspace)) : 0,
                 .limit = read_limit(extras.limit, "limit", problem_.activation)};
  const auto set_pointers = [&] {
    call.a = a_.codes.data;
    call.a_scale = a_.scales.data;
    call.b = b_.codes.data;
    call.b_scale = b_.scales.data;
    call.c = out_.data;
    call.bias = bias.data;
    call.alpha_device = data_of<float>(factors.alpha_device);
    call.column_alpha = data_of<float>(factors.column_alpha);
    call.expert_alpha = data_of<float>(factors.expert_alpha);
    if (!a_static_scale_.is_valid()) call.a_global_scale_device = data_of<float>(factors.a_global_scale_device);
    call.groups = data_of<std::int32_t>(groups);
    call.workspace = workspace.data;
  };
  set_pointers();
  require_apart(call);

  const Stream stream = current_stream(first());
  make_scales_row_major(a_, stream);
  make_scales_row_major(b_, stream);
  apply_a_global_scale(factors);
  enqueue(handle, first(),
          {&a_.codes, &a_.scales, &b_.codes, &b_.scales, &bias, &groups, &workspace, &factors.alpha_device,
           &factors.column_alpha, &factors.expert_alpha, &factors.a_global_scale_device},
          out_, [&](GraphAllocator* allocator) {
            set_pointers();
            if (plan != nullptr) return Internals::run(*plan, problem_.m, call, stream, allocator);
            Internals::dispatcher(handle).gemm(problem_, call, stream, allocator);
          });
  return out_.source;
}

}  // namespace fp4jit::python
