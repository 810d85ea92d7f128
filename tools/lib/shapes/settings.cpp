// A problem's fields besides its sizes, as flags and files spell them.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <type_traits>

#include "base/error.hpp"
#include "base/text.hpp"
#include "core/experts.hpp"
#include "lib/shapes/readers.hpp"

namespace fp4jit {
namespace {

constexpr std::string_view kBothScaleLayouts = "scale_layout";

template <typename Value>
Value parse_value(std::string_view text) {
  if constexpr (std::is_enum_v<Value>) {
    return parse_name<Value>(excerpt(lower_case(trim(text))));
  } else {
    return parse_size(text);
  }
}

// The defaults of some fields follow from what is given for others.
Problem usual_problem(const Shape& shape, const Problem& given) {
  const bool packed = given.op == Op::nvfp4 && !is_routed(given);
  const bool first_of_layer = given.grouping == Grouping::moe_up;
  // Repacking a layer's weights interleaves them.
  const bool repacked = first_of_layer && given.b_layout == Layout::native;
  return {.op = given.op,
          .m = shape.m,
          .n = shape.n,
          .k = shape.k,
          .l = shape.l,
          .a_dtype = packed ? DType::fp4 : DType::bf16,
          .out_dtype = is_routed(given)        ? given.a_dtype
                       : given.op == Op::nvfp4 ? DType::fp16
                                               : DType::bf16,
          .b_layout = Layout::native,
          .b_scale_layout = Layout::native,
          .a_scale_layout = Layout::native,
          .activation = first_of_layer ? Activation::silu : Activation::none,
          .gate_layout = repacked ? GateLayout::interleaved : GateLayout::halves};
}

// The shape's fields, with what the suffixes of its op name where nothing else gives it.
GivenFields own_fields(const Shape& shape) {
  GivenFields fields = shape.fields;
  if (shape.stored_op.empty()) return fields;
  const Op op = parse_stored_op(shape.stored_op);
  const bool fast = op == Op::mxfp4 && shape.stored_op.ends_with("/fast");
  std::vector<std::string> known;
  const auto is_named = [&](Problem problem) {
    problem.op = op;
    problem.accumulate = fast ? Accumulate::fast : Accumulate::exact;
    if (known.emplace_back(stored_op(problem)) != shape.stored_op) return false;
    fields.set(&Problem::grouping, fields.get(&Problem::grouping).value_or(problem.grouping));
    fields.set(&Problem::accumulate, fields.get(&Problem::accumulate).value_or(problem.accumulate));
    return true;
  };
  for (const Grouping grouping : Names<Grouping>::all()) {
    if (is_named({.activation = Activation::silu, .grouping = grouping})) return fields;
  }
  if (fast && is_named({})) return fields;
  reject("unknown op '{}'; this release has {}", shape.stored_op, fmt::join(known, ", "));
}

// The library would take `even` for the op's default. A rule that a file gives for another op is not meant for this
// one.
void check_named_rule(const Problem& problem, const GivenFields& options, const GivenFields& own) {
  const bool is_own_op = own.get(&Problem::op).value_or(problem.op) == problem.op;
  const bool is_named = options.get(&Problem::rule) || (is_own_op && own.get(&Problem::rule));
  if (problem.op != Op::mxfp4_w4a8 || problem.rule != Rule::even || !is_named) return;
  reject("the rule even is not for FP8; use token, static, rceil or floor, or leave it out");
}

// `first` wins over `second`, and that over the defaults.
Problem problem_with(const Shape& shape, const GivenFields& first, const GivenFields& second) {
  const auto with_given = [&](const Problem& problem) { return first.over(second.over(problem)); };
  return with_given(usual_problem(shape, with_given({.b_layout = Layout::native})));
}

void require_layer_options(const GivenFields& options) {
  if (options.get(&Problem::grouping)) reject("--grouping is not for --moe; it goes with --shape, for one product");
  if (!options.get(&Problem::experts) || !options.get(&Problem::topk)) reject("--moe needs --experts E and --topk K");
  // --scale-layout gives both.
  if (const auto layout = options.get(&Problem::a_scale_layout);
      layout && layout != options.get(&Problem::b_scale_layout)) {
    reject("--a-scale-layout is not for --moe, whose tokens have no scales; use --scale-layout for the weights");
  }
}

void require_options_count(const GivenFields& options, const Problem& up) {
  if (up.out_dtype != up.a_dtype) reject("a layer gives the type that it takes; leave --out-dtype out");
  if (options.get(&Problem::gate_layout) && !is_gated(up.activation)) {
    reject("the activation {} has no gate; leave --gate-layout out", name_of(up.activation));
  }
  if (options.get(&Problem::rule) && a_encoding_of(up) == AEncoding::wide) {
    reject("the op {} quantises nothing; leave --rule out", name_of(up.op));
  }
}

MoeProblem layer_of(const Shape& shape, const Problem& up, const Target* target) {
  const MoeProblem layer = resolve_layouts({.op = up.op,
                                            .tokens = shape.m,
                                            .hidden = shape.n,
                                            .intermediate = shape.k,
                                            .experts = up.experts,
                                            .topk = up.topk,
                                            .dtype = up.a_dtype,
                                            .activation = up.activation,
                                            .gate_layout = up.gate_layout,
                                            .w13_layout = up.b_layout,
                                            .w13_scale_layout = up.b_scale_layout,
                                            .w2_layout = up.b_layout,
                                            .w2_scale_layout = up.b_scale_layout,
                                            .rule = up.rule,
                                            .accumulate = up.accumulate},
                                           target);
  validate(layer);
  return layer;
}

}  // namespace

const std::vector<Setting>& settings() {
  static const std::vector<Setting> all = [] {
    std::vector<Setting> list;
    for_each_field([&](const auto& field) {
      const std::string values = fmt::to_string(fmt::join(spellings_of(field), ", "));
      if (field.name == "b_scale_layout") list.push_back({kBothScaleLayouts, "The layout of all scales", values});
      if (field.role == FieldRole::setting) list.push_back({field.name, field.help, values});
    });
    return list;
  }();
  return all;
}

const Setting* find_setting(std::string_view name) {
  const auto found = std::ranges::find(settings(), name, &Setting::name);
  return found == settings().end() ? nullptr : &*found;
}

void read_setting(GivenFields& fields, std::string_view name, std::string_view text) {
  if (name == kBothScaleLayouts) {
    // A field for one operand wins, whether it comes before or after.
    const auto layout = parse_value<Layout>(text);
    for (const auto member : {&Problem::b_scale_layout, &Problem::a_scale_layout}) {
      fields.set(member, fields.get(member).value_or(layout));
    }
    return;
  }
  if (name == "op" && text.find('/') != std::string_view::npos) {
    reject("only files give an op a suffix, as in '{}'; here use --grouping, --activation or --accumulate",
           excerpt(text));
  }
  const auto read = [&]<typename Value>(const auto& /*field*/, Value& value) { value = parse_value<Value>(text); };
  if (!fields.read_named(name, read)) reject("a problem has no field '{}'", name);
}

void read_setting(Shape& shape, std::string_view name, std::string_view text) {
  if (const std::size_t slash = text.find('/'); name == "op" && slash != std::string_view::npos) {
    shape.stored_op = excerpt(lower_case(trim(text)));
    text = text.substr(0, slash);
  }
  read_setting(shape.fields, name, text);
}

const Columns& shape_columns() {
  static const Columns columns = [] {
    // aiter calls the batch B.
    Columns all{
        .numbers = {"m", "n", "k"}, .optional = {"l"}, .aliases = {{"b", "l"}, {"batch", "l"}, {"batch_count", "l"}}};
    for (const Setting& setting : settings()) all.optional.push_back(setting.name);
    return all;
  }();
  return columns;
}

Shape shape_from_row(const Row& row) {
  Shape shape{parse_size(row.at("m")), parse_size(row.at("n")), parse_size(row.at("k"))};
  for (const auto& [name, cell] : row) {
    if (name == "l") shape.l = parse_size(cell);
    if (find_setting(name) != nullptr) read_setting(shape, name, cell);
  }
  return shape;
}

Problem make_problem(const Shape& shape, const GivenFields& options, const Target* target) {
  try {
    const GivenFields own = own_fields(shape);
    if (!shape.stored_op.empty()) check_stored_op(problem_with(shape, own, options), shape.stored_op);
    const Problem problem = resolve_layouts(problem_with(shape, options, own), target);
    check_named_rule(problem, options, own);
    validate(problem);
    return canonical(problem);
  } catch (const Error& error) {
    if (shape.origin.empty()) throw;
    fail(error.code(), "{}: {}", shape.origin, error.what());
  }
}

MoeProblem make_layer(std::string_view sizes, const GivenFields& options, const Target* target) {
  const auto shape = match_shape(sizes);
  if (!shape || shape->l != 1) {
    reject("'{}' is no layer; write TxHxI for tokens, hidden and intermediate, as in 16x2880x2880", excerpt(sizes));
  }
  require_layer_options(options);
  const Problem up = problem_with(*shape, options, GivenFields().set(&Problem::grouping, Grouping::moe_up));
  require_options_count(options, up);
  check_named_rule(up, options, {});
  return layer_of(*shape, up, target);
}

MoeProblem make_layer(const Shape& shape, const GivenFields& options, const Target* target) {
  try {
    if (options.get(&Problem::grouping)) reject("--grouping is not for a layer; it goes with --shape, for one product");
    const Problem up =
        problem_with(shape, options, GivenFields(shape.fields).set(&Problem::grouping, Grouping::moe_up));
    require_options_count({}, up);
    check_named_rule(up, options, shape.fields);
    return layer_of(shape, canonical(up), target);
  } catch (const Error& error) {
    fail(error.code(), "{}: {}", shape.origin, error.what());
  }
}

}  // namespace fp4jit
