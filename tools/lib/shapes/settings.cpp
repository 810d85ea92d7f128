// A problem's fields besides its sizes, as flags and files spell them.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <type_traits>

#include "base/error.hpp"
#include "base/text.hpp"
#include "lib/shapes/readers.hpp"

namespace fp4jit {
namespace {

constexpr std::string_view kBothScaleLayouts = "scale_layout";

template <typename Value>
Value parse_value(std::string_view text) {
  if constexpr (std::is_same_v<Value, Op>) {
    return parse_stored_op(excerpt(lower_case(trim(text))));
  } else if constexpr (std::is_enum_v<Value>) {
    return parse_name<Value>(excerpt(lower_case(trim(text))));
  } else {
    return parse_size(text);
  }
}

Problem usual_problem(const Shape& shape, Op op) {
  return {.op = op,
          .m = shape.m,
          .n = shape.n,
          .k = shape.k,
          .l = shape.l,
          .a_dtype = op == Op::nvfp4 ? DType::fp4 : DType::bf16,
          .out_dtype = op == Op::nvfp4 ? DType::fp16 : DType::bf16,
          .b_layout = Layout::native,
          .b_scale_layout = Layout::native,
          .a_scale_layout = Layout::native};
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
  const auto read = [&]<typename Value>(const auto& /*field*/, Value& value) { value = parse_value<Value>(text); };
  if (!fields.read_named(name, read)) reject("a problem has no field '{}'", name);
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
    if (find_setting(name) != nullptr) read_setting(shape.fields, name, cell);
  }
  return shape;
}

Problem make_problem(const Shape& shape, const GivenFields& options, const Target* target) {
  const auto with_given = [&](const Problem& problem) { return options.over(shape.fields.over(problem)); };
  try {
    Problem problem = with_given(usual_problem(shape, with_given({}).op));
    problem = resolve_layouts(problem, target);
    validate(problem);
    return canonical(problem);
  } catch (const Error& error) {
    if (shape.origin.empty()) throw;
    fail(error.code(), "{}: {}", shape.origin, error.what());
  }
}

}  // namespace fp4jit
