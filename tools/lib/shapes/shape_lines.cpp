// Files that are read line by line. People write lists and tables, so every line of them is read, refused or reported.
// Logs are mostly other text and nobody can mend them, so there no line refuses the file.
#include <algorithm>
#include <array>
#include <cstdint>
#include <set>
#include <utility>

#include "base/error.hpp"
#include "base/text.hpp"
#include "lib/shapes/readers.hpp"

namespace fp4jit {
namespace {

constexpr std::size_t kNowhere = std::string_view::npos;
constexpr std::size_t kFaultsShown = 20;

bool is_digit(char c) { return c >= '0' && c <= '9'; }

bool is_row_of_numbers(std::string_view line) {
  return line.find_first_not_of("0123456789,;|\t \".()[]") == kNowhere && line.find_first_of(",;|\t ") != kNowhere &&
         std::ranges::any_of(line, is_digit);
}

// Digits, then an x, then a digit.
bool starts_like_shape(std::string_view line) {
  const std::size_t x = line.find_first_not_of("0123456789");
  return x != 0 && x != kNowhere && x + 1 < line.size() && (line[x] == 'x' || line[x] == 'X') &&
         is_digit(line[x + 1]) && !line.starts_with("0x");
}

// Three numbers with a sign of multiplication between each two, anywhere in the line.
bool holds_product(std::string_view line) {
  int factors = 0;
  while (true) {
    const auto start = std::ranges::find_if(line, is_digit);
    if (start == line.end()) return false;
    const std::string_view sign = trim({line.begin(), start});
    factors = sign == "x" || sign == "X" || sign == "*" || sign == "\xC3\x97" ? factors + 1 : 1;
    if (factors == 3) return true;
    line = {std::find_if_not(start, line.end(), is_digit), line.end()};
  }
}

// What is left of a record that has lost its start.
bool holds_rest_of_record(std::string_view line) {
  return std::ranges::any_of(std::array<std::string_view, 3>{", K:", " -k ", "\"k\": "}, [&](std::string_view before) {
    const std::size_t at = line.find(before);
    return at != kNowhere && at + before.size() < line.size() && is_digit(line[at + before.size()]);
  });
}

std::string_view without_remark(std::string_view line) {
  line = line.substr(0, line.find('#'));
  const std::size_t first = line.find_first_not_of("\" \t");
  return first == kNowhere ? "" : line.substr(first, line.find_last_not_of("\",; \t") + 1 - first);
}

std::vector<LogRecord> records_in(std::string_view line, std::string_view text) {
  if (line.empty() || is_comment(trim(line))) return {};
  // A list's remark may quote a log.
  if (const auto sizes = without_remark(line);
      line.find('#') != kNowhere && (starts_like_shape(sizes) || is_row_of_numbers(sizes)))
    return {};
  return log_records(line, line.end() != text.end());
}

// As `grep -o` leaves it: no line goes on after its sizes, so ending there is no sign of a cut.
bool is_extract(std::string_view text) {
  for (Lines lines(text); !lines.done();) {
    const std::string_view line = lines.next();
    if (trim(line).empty() || is_comment(trim(line))) continue;
    const std::vector<LogRecord> records = records_in(line, text);
    if (records.size() != 1 || records.front().state == LogRecord::State::whole) return false;
  }
  return true;
}

class LineReader {
 public:
  LineReader(std::string_view text, ShapeCollector& collector, bool log)
      : text_(text), lines_(text), collector_(collector), log_(log), extract_(log && is_extract(text)) {}

  void read() {
    while (!lines_.done() && faults_.size() < kFaultsShown) {
      const std::string_view line = lines_.next();
      if (line.empty()) continue;
      number_ = lines_.number();
      if (!log_ || !read_records(line)) read_or_object(line);
      if (!log_ && collector_.notes() > kMaxSkippedLines) {
        faults_.push_back(fmt::format("{}: more lines than the limit of {} hold no shape. {}", collector_.name(),
                                      kMaxSkippedLines, kAboutShapeFiles));
        break;
      }
    }
    if (!faults_.empty()) refuse();
    if (other_products_ != 0) {
      const std::string more = other_products_ == 1 ? "" : fmt::format(", like {} more", other_products_ - 1);
      collector_.note(first_other_product_, "skipped: this product is not in FP4" + more);
    }
  }

 private:
  [[nodiscard]] std::string origin() const { return fmt::format("{}:{}", collector_.name(), number_); }

  void skip(std::string_view why) { collector_.note(origin(), fmt::format("skipped: {}", why)); }

  void add(Shape shape) {
    shape.generated = shape.generated || log_;
    collector_.add(std::move(shape), origin());
  }

  [[noreturn]] void refuse() const {
    std::string message;
    for (const std::string& fault : faults_) message += (message.empty() ? "" : "\n") + fault;
    if (faults_.size() == kFaultsShown && !lines_.done()) message += "\nthe lines after that were not read";
    throw Error(ErrorCode::bad_file, message);
  }

  bool read_records(std::string_view line) {
    std::vector<LogRecord> records = records_in(line, text_);
    for (LogRecord& record : records) {
      const Shape& shape = record.shape;
      if (record.state == LogRecord::State::not_fp4) {
        if (other_products_++ == 0) first_other_product_ = origin();
      } else if (record.state == LogRecord::State::whole ||
                 (record.state == LogRecord::State::ends_at_size && extract_)) {
        // Each rank of a server logs each shape. Records that say more than sizes may differ in the rest.
        if (!shape.fields.empty() || logged_.insert({shape.m, shape.n, shape.k, shape.l}).second)
          add(std::move(record.shape));
      } else {
        skip(fmt::format("'{}': {}", excerpt(record.text), record.fault.empty() ? "it is cut short" : record.fault));
      }
    }
    return !records.empty();
  }

  void read_or_object(std::string_view line) {
    std::optional<Shape> shape;
    try {
      shape = read_line(line);
    } catch (const Error& error) {
      if (log_) {
        table_.reset();
        skip(error.what());
      } else {
        faults_.push_back(fmt::format("{}: {}", origin(), error.what()));
      }
    }
    if (shape) add(std::move(*shape));
  }

  std::optional<Shape> read_line(std::string_view whole) {
    const std::string_view line = trim(whole);
    if (is_filler(line) || (log_ && line.size() > kMaxLineBytes)) return std::nullopt;
    if (line.size() > kMaxLineBytes) reject("this line is longer than the limit of {} bytes", kMaxLineBytes);
    const bool comment = is_comment(line);
    if (!comment && line.starts_with('{') && !table_) return read_json(line);
    if (auto shape = comment ? std::nullopt : match_shape(without_remark(line))) {
      if (log_) collector_.note(origin(), fmt::format("'{}' is no record of the log, but is read", excerpt(line)));
      return shape;
    }
    // NumPy writes its header as a comment, but a later comment is only that.
    if (auto table = comment && table_ ? std::nullopt : Table::from_header(whole, shape_columns())) {
      table_ = std::move(table);
      table_has_rows_ = false;
      return std::nullopt;
    }
    if (comment) return std::nullopt;
    if (auto shape = table_ ? read_row(*table_, whole) : std::nullopt) return shape;
    pass_over(line);
    return std::nullopt;
  }

  std::optional<Shape> read_row(const Table& table, std::string_view line) {
    // In a log, a stray quotation mark must not swallow the records after it.
    const auto row = table.read(log_ ? std::string(line) : table.whole_row(line, lines_));
    if (!row) return std::nullopt;
    Shape shape = shape_from_row(*row);
    if (!std::exchange(table_has_rows_, true)) collector_.ignore_fields(table.ignored());
    return shape;
  }

  std::optional<Shape> read_json(std::string_view line) {
    try {
      std::vector<std::string> ignored;
      auto shape = shape_from_json_line(line, ignored);
      if (shape) collector_.ignore_fields(ignored);
      if (!shape && !log_) skip(fmt::format("'{}' holds no shape", excerpt(line)));
      return shape;
    } catch (const Error& error) {
      if (error.code() != ErrorCode::bad_file) throw;
      skip(fmt::format("'{}' is not a whole JSON object", excerpt(line)));
      return std::nullopt;
    }
  }

  // A line that gave no shape. Throws if it was meant as one.
  void pass_over(std::string_view line) {
    if (log_) table_.reset();
    if (!log_ && !table_ && line.starts_with('"') && line.find("\": ") != kNowhere) {
      reject("'{}' looks like JSON, but the file does not start as JSON; remove what comes first", excerpt(line));
    }
    if (!table_ && is_row_of_numbers(line)) {
      reject("no header above '{}' says which column is which; add a line such as M,N,K", excerpt(line));
    }
    if (!table_ && (starts_like_shape(line) || holds_product(line))) {
      reject("'{}' is no shape; write MxNxK or MxNxKxL alone on its line, and a remark after #", excerpt(line));
    }
    if (!log_) {
      skip(fmt::format("'{}' holds no shape", excerpt(line)));
    } else if (holds_rest_of_record(line)) {
      skip(fmt::format("'{}' is no whole record", excerpt(line)));
    }
  }

  std::string_view text_;
  Lines lines_;
  ShapeCollector& collector_;
  bool log_;
  bool extract_;
  std::size_t number_ = 0;  // of the line at which the current row starts
  std::optional<Table> table_;
  bool table_has_rows_ = false;
  std::vector<std::string> faults_;
  std::set<std::array<std::int64_t, 4>> logged_;
  std::size_t other_products_ = 0;
  std::string first_other_product_;
};

}  // namespace

bool is_log(std::string_view text) {
  // By blocks, since a flood of short lines is slow to split.
  constexpr std::size_t kBlockBytes = 1 << 20;
  while (!text.empty()) {
    const std::string_view block = text.substr(0, text.find('\n', kBlockBytes));
    for (Lines lines(may_hold_record(block) ? block : ""); !lines.done();) {
      // A record's first words, without any size, may as well be someone's note.
      const auto has_size = [](const LogRecord& record) { return std::ranges::any_of(record.text, is_digit); };
      if (std::ranges::any_of(records_in(lines.next(), text), has_size)) return true;
    }
    text.remove_prefix(block.size());
  }
  return false;
}

void read_log(std::string_view text, ShapeCollector& collector) { LineReader(text, collector, true).read(); }

void read_list(std::string_view text, ShapeCollector& collector) { LineReader(text, collector, false).read(); }

}  // namespace fp4jit
