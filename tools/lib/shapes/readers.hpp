// The parts of the shape-file reader. They throw without a place, which the caller adds.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "db/json.hpp"
#include "lib/shapes/shapes.hpp"
#include "lib/table.hpp"

namespace fp4jit {

inline constexpr std::string_view kAboutShapeFiles =
    "Give a table whose header names M, N and K, lines of MxNxK, a miss log, an aiter server log or hipblaslt-bench "
    "lines";

// A size as spreadsheets write it: 7168, 7168.0, 7,168, 7 168 or 7.168E+03. Throws if it could mean two numbers.
std::int64_t parse_size(std::string_view text);

// A JSON number, or such a text.
std::int64_t size_of(const Json& value);

// Multimodal models keep their language model's sizes one level down. For any other JSON, the root itself.
const Json& language_model(const Json& root);

// Nothing unless the text has the form MxNxK[xL].
std::optional<Shape> match_shape(std::string_view text);

const Columns& shape_columns();
Shape shape_from_row(const Row& row);

// What a program logged about one product. Ranks that share a log can put several on a line.
struct LogRecord {
  enum class State {
    whole,
    ends_at_size,  // nothing follows its last size, which may therefore have lost digits
    damaged,
    not_fp4,
  };

  State state = State::damaged;
  Shape shape;
  std::string_view text;
  std::string fault;  // where there is more to say than that it is incomplete
};

// The records of aiter, hipBLASLt and the miss log. `ended` says that a line break follows.
std::vector<LogRecord> log_records(std::string_view line, bool ended);

// Whether the words that start a record are anywhere in the text.
bool may_hold_record(std::string_view text);

// Nothing for an object without sizes, as a log in JSON has many. Throws ErrorCode::bad_file if the line is no JSON.
std::optional<Shape> shape_from_json_line(std::string_view line, std::vector<std::string>& ignored);

// Collects what a file gives, within the limits.
class ShapeCollector {
 public:
  explicit ShapeCollector(std::string name) : name_(std::move(name)) {}

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] std::size_t notes() const { return notes_; }

  void add(Shape shape, std::string origin);
  void note(std::string_view origin, std::string_view message);
  void ignore_fields(const std::vector<std::string>& names);  // reported together, once

  // Throws if there is no shape.
  ShapeList finish();

 private:
  std::string name_;
  ShapeList list_;
  std::size_t notes_ = 0;
  std::vector<std::string> ignored_;
};

// Whether a line that is no comment holds a record.
bool is_log(std::string_view text);

// These add the place to their messages themselves. A JSON file is one shape, an array of them, or a database.
void read_log(std::string_view text, ShapeCollector& collector);
void read_list(std::string_view text, ShapeCollector& collector);
void read_json_shapes(std::string_view text, ShapeCollector& collector);

}  // namespace fp4jit
