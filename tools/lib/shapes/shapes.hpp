// The shapes that users bring: on the command line, or in tables, logs and JSON files.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "core/problem_fields.hpp"
#include "fp4jit/moe.hpp"

namespace fp4jit {

inline constexpr std::size_t kMaxLogBytes = std::size_t{4} << 30;
inline constexpr std::size_t kMaxShapes = 1'000'000;
// These two hold for lists and tables, and not for logs.
inline constexpr std::size_t kMaxLineBytes = std::size_t{1} << 20;
inline constexpr std::size_t kMaxSkippedLines = 10'000;

// What follows the op in a layer's JSON object, whose member "products" holds its two problems.
inline constexpr std::string_view kLayerSuffix = "/moe";

// What a flag, a column or a JSON member can give besides the sizes: a field, or scale_layout for both operands.
struct Setting {
  std::string_view name;
  std::string_view help;
  std::string values;  // as in "bf16, fp16, fp4"; empty for a number
};

const std::vector<Setting>& settings();
// Null if there is none.
const Setting* find_setting(std::string_view name);

// Throws for a value that the setting does not have.
void read_setting(GivenFields& fields, std::string_view name, std::string_view text);

struct Shape {
  std::int64_t m = 0;
  std::int64_t n = 0;
  std::int64_t k = 0;
  std::int64_t l = 1;
  GivenFields fields;
  std::string origin;      // for messages, as in "shapes.csv:7"
  bool generated = false;  // a program wrote it, so a fault in it costs this shape and not the file
  std::string stored_op;   // where a file's op has a suffix, which make_problem() holds against the other fields
};

// The same for a file, whose op may have a suffix.
void read_setting(Shape& shape, std::string_view name, std::string_view text);

struct ShapeList {
  std::vector<Shape> shapes;
  std::vector<std::string> notes;  // what was skipped, and why
};

// "MxNxK" or "MxNxKxL".
Shape parse_shape(std::string_view text);

// Any kind of shape file, told apart by its contents. Throws ErrorCode::bad_file, with the line and the cause, if it
// is ambiguous or holds no shape.
ShapeList parse_shapes(std::string bytes, const std::string& name);

// A valid, canonical problem with concrete layouts. `options` come first, then the shape's own fields, then defaults.
Problem make_problem(const Shape& shape, const GivenFields& options, const Target* target = nullptr);

// Likewise for the layer "TxHxI". Throws for an option that means nothing to it.
MoeProblem make_layer(std::string_view sizes, const GivenFields& options, const Target* target = nullptr);

// Likewise for a model's layer, whose m, n and k are T, H and I. Options that suit only its other layers do no harm.
MoeProblem make_layer(const Shape& shape, const GivenFields& options, const Target* target = nullptr);

}  // namespace fp4jit
