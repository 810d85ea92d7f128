#include "core/problem.hpp"

#include "base/error.hpp"
#include "base/text.hpp"
#include "core/layouts.hpp"
#include "core/names.hpp"
#include "core/problem_fields.hpp"

namespace fp4jit {
namespace {

void check_size(const Problem& problem, char name, std::int64_t value, std::int64_t least, std::int64_t most) {
  if (value < least || value > most) {
    reject("{}: {} = {} is out of range; it must be from {} to {}", describe(problem), name, value, least, most);
  }
}

void check_sizes(const Problem& problem) {
  check_size(problem, 'M', problem.m, 0, kMaxRows);
  check_size(problem, 'N', problem.n, 1, kMaxRows);
  check_size(problem, 'K', problem.k, 1, kMaxDepth);
  check_size(problem, 'L', problem.l, 1, kMaxBatch);
  const int block = block_size(format_of(problem.op));
  if (problem.k % block != 0) {
    reject("{}: K = {} is no multiple of {}, the block size of {}; pad K with zeros", describe(problem), problem.k,
           block, name_of(format_of(problem.op)));
  }
  // Far beyond any memory, and low enough that no byte count overflows.
  constexpr double kMaxValues = 0x1p46;
  const auto values = [&](std::int64_t rows, std::int64_t columns) {
    return static_cast<double>(problem.l) * static_cast<double>(rows) * static_cast<double>(columns);
  };
  if (values(problem.m, problem.n) > kMaxValues || values(problem.m + problem.n, problem.k) > kMaxValues) {
    reject("{}: an operand holds more than 2^46 values; split the problem", describe(problem));
  }
}

void check_types(const Problem& problem) {
  const auto a_name = name_of(problem.a_dtype);
  const DType own = traits_of(problem.op).a_dtype;
  if (problem.a_dtype == DType::fp32) {
    reject("{}: A cannot be fp32; use bf16, fp16 or {}", describe(problem), own == DType::fp8 ? "fp8" : "fp4");
  }
  if (!is_unscaled(problem.a_dtype) && problem.a_dtype != own) {
    const std::string_view op =
        problem.a_dtype == DType::fp8 ? name_of(Op::mxfp4_w4a8) : name_of(format_of(problem.op));
    reject("{}: this op takes {} activations, not {}; use the op {}", describe(problem),
           is_unscaled(own) ? "bf16 or fp16" : fmt::format("bf16, fp16 or {}", name_of(own)), a_name, op);
  }
  if (!is_unscaled(problem.out_dtype)) {
    reject("{}: the output cannot be {}; use bf16, fp16 or fp32", describe(problem), name_of(problem.out_dtype));
  }
  if (const auto name = name_of(problem.accumulate);
      problem.accumulate != Accumulate::exact && problem.op != Op::mxfp4) {
    reject("{}: accumulate = {} is for the op mxfp4 alone; leave it out", describe(problem), name);
  }
}

void check_rule(const Problem& problem) {
  const auto name = name_of(problem.rule);
  if (problem.op == Op::mxfp4_w4a8) {
    if (is_for_fp8(rule_of(problem))) return;
    reject("{}: the rule {} is not for FP8; use token, static, rceil or floor", describe(problem), name);
  }
  if (!format_of(problem.rule)) reject("{}: the rule {} is for FP8; use the op mxfp4-w4a8", describe(problem), name);
  if (a_encoding_of(problem) != AEncoding::quantised) return;
  if (problem.op == Op::mxfp4 && format_of(problem.rule) != Format::mxfp4) {
    reject("{}: the rule {} is for NVFP4; use even, floor, rceil or ceil", describe(problem), name);
  }
  if (problem.op == Op::nvfp4 && problem.rule != Problem{}.rule && problem.rule != Rule::vllm) {
    reject("{}: this op quantises A by the rule vllm, not {}; leave the rule out, or quantise A beforehand",
           describe(problem), name);
  }
}

void check_layouts(const Problem& problem) {
  check_weight_layout(problem.b_layout, problem.n, problem.k);
  check_scale_layout(problem.b_scale_layout);
  if (problem.b_layout != problem.b_scale_layout && (is_pair(problem.b_layout) || is_pair(problem.b_scale_layout))) {
    reject("{}: codes in the layout {} do not go with scales in the layout {}; repack both to one of them",
           describe(problem), name_of(problem.b_layout), name_of(problem.b_scale_layout));
  }
  if (a_encoding_of(problem) != AEncoding::packed) return;
  check_scale_layout(problem.a_scale_layout);
  if (problem.a_dtype == DType::fp8 && problem.a_scale_layout != Layout::plain) {
    reject("{}: the scales of an FP8 A are plain, not {}", describe(problem), name_of(problem.a_scale_layout));
  }
  if (problem.a_scale_layout == Layout::aiter_stacked) {
    reject("{}: aiter-stacked is for the scales of experts; use aiter for those of A", describe(problem));
  }
  if (is_swapped(problem) && is_pair(problem.a_scale_layout)) {
    reject("{}: with N = 1 the scales of A cannot be in the layout {}; use plain, aiter or blocked", describe(problem),
           name_of(problem.a_scale_layout));
  }
}

void check_activation(const Problem& problem) {
  const auto name = name_of(problem.activation);
  if (problem.activation == Activation::none) {
    if (problem.grouping == Grouping::moe_up)
      reject("{}: a layer needs an activation, such as silu", describe(problem));
    return;
  }
  name_of(problem.gate_layout);
  if (problem.grouping == Grouping::moe_down) reject("{}: this product has no activation", describe(problem));
  if (problem.l != 1) reject("{}: the activation {} needs L = 1; make a call for each batch", describe(problem), name);
  // A layer's next product takes the outputs in blocks.
  const int unit = (problem.grouping == Grouping::moe_up ? block_size(format_of(problem.op)) : 16) *
                   (is_gated(problem.activation) ? 2 : 1);
  if (problem.n % unit != 0) {
    reject("{}: the activation {} needs N to be a multiple of {}; pad the weights with rows of zeros",
           describe(problem), name, unit);
  }
}

void check_count(const Problem& problem, std::string_view name, std::int64_t value, bool wanted, std::int64_t most) {
  if (wanted && (value < 1 || value > most)) {
    reject("{}: {} = {} is out of range; it must be from 1 to {}", describe(problem), name, value, most);
  }
  if (!wanted && value != 0) {
    reject("{}: {} = {} means nothing under the grouping {}; leave it 0", describe(problem), name, value,
           name_of(problem.grouping));
  }
}

void check_grouping(const Problem& problem) {
  check_count(problem, "experts", problem.experts, is_grouped(problem), kMaxExperts);
  check_count(problem, "topk", problem.topk, is_routed(problem), kMaxTopK);
  if (problem.b_scale_layout == Layout::aiter_stacked && (!is_grouped(problem) || problem.n % 16 != 0)) {
    reject("{}: aiter-stacked is for the scales of experts with N a multiple of 16; use aiter", describe(problem));
  }
  if (!is_grouped(problem)) return;
  if (problem.l != 1) reject("{}: a grouped product has L = 1; its experts take that place", describe(problem));
  if (a_encoding_of(problem) == AEncoding::packed && problem.a_scale_layout != Layout::plain) {
    reject("{}: a grouped product takes the scales of A in the layout plain, not {}", describe(problem),
           name_of(problem.a_scale_layout));
  }
  if (problem.grouping == Grouping::masked) check_size(problem, 'M', problem.m, 0, kMaxRows / problem.experts);
  if (!is_routed(problem)) return;
  check_size(problem, 'M', problem.m, 0, kMaxTokens);
  if (!is_unscaled(problem.a_dtype) || problem.out_dtype != problem.a_dtype) {
    reject("{}: a layer takes and gives one type, bf16 or fp16", describe(problem));
  }
  if (const int block = block_size(format_of(problem.op)); problem.n % block != 0) {
    reject("{}: a layer's sizes must be multiples of {}, its block size", describe(problem), block);
  }
}

}  // namespace

void validate(const Problem& problem) {
  name_of(problem.op);  // these throw for what is no enumerator
  name_of(problem.grouping);
  check_sizes(problem);
  check_types(problem);
  check_rule(problem);
  check_layouts(problem);
  check_activation(problem);
  check_grouping(problem);
}

Problem canonical(Problem problem) {
  const Problem defaults;
  for_each_field([&](const auto& field) {
    if (!field.counts(problem)) field.of(problem) = field.of(defaults);
  });
  problem.rule = rule_of(problem);
  return problem;
}

Problem resolve_layouts(Problem problem, const Target* target) {
  const Layouts b = resolve_native({problem.b_layout, problem.b_scale_layout}, problem.n, problem.k, target);
  problem.b_layout = b.codes;
  problem.b_scale_layout = b.scales;
  if ((is_grouped(problem) || problem.a_dtype == DType::fp8) && problem.a_scale_layout == Layout::native)
    problem.a_scale_layout = Layout::plain;
  problem.a_scale_layout = resolve_native({Layout::plain, problem.a_scale_layout}, problem.m, problem.k, target).scales;
  return problem;
}

std::string shape_text(const Problem& problem) {
  return fmt::format("{}x{}x{}{}", problem.m, problem.n, problem.k,
                     problem.l == 1 ? "" : fmt::format("x{}", problem.l));
}

std::string stored_op(const Problem& problem) {
  std::string op(name_of(problem.op));
  if (is_grouped(problem)) {
    op += fmt::format("/{}", name_of(problem.grouping));
  } else if (problem.activation != Activation::none) {
    op += "/activated";
  }
  return problem.accumulate == Accumulate::fast ? op + "/fast" : op;
}

Op parse_stored_op(std::string_view text) { return parse_name<Op>(text.substr(0, text.find('/'))); }

void check_stored_op(const Problem& problem, std::string_view text) {
  if (text != stored_op(problem))
    reject("its op is '{}', and its other fields are those of {}", excerpt(text), stored_op(problem));
}

std::string describe(const Problem& problem) { return fmt::format("{} {}", stored_op(problem), shape_text(problem)); }

std::string fields_text(const Problem& problem) {
  std::string a(name_of(problem.a_dtype));
  if (problem.a_dtype == DType::fp4) a += fmt::format("({})", name_of(problem.a_scale_layout));
  if (problem.rule != Rule::even) a += fmt::format("({})", name_of(problem.rule));
  std::string text = fmt::format("{}>{} {}/{}", a, name_of(problem.out_dtype), name_of(problem.b_layout),
                                 name_of(problem.b_scale_layout));
  for_each_field([&](const auto& field) {
    if (field.always_stored || field.is_default(problem)) return;
    text += fmt::format(" {}={}", field.name, value_text(field, problem));
  });
  return text;
}

}  // namespace fp4jit
