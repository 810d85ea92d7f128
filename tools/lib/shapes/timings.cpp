#include "lib/shapes/timings.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <utility>

#include "base/error.hpp"
#include "base/text.hpp"
#include "lib/shapes/readers.hpp"
#include "lib/table.hpp"

namespace fp4jit {
namespace {

bool parse_flag(const std::string& text) {
  if (text == "True" || text == "TRUE" || text == "true" || text == "1") return true;
  if (text == "False" || text == "FALSE" || text == "false" || text == "0") return false;
  reject("'{}' is neither True nor False", excerpt(text));
}

// aiter writes 0 or 1 for no split.
std::int64_t parse_split(const std::string& text) {
  const std::int64_t slices = parse_size(text);
  if (slices < 0) reject("split_k is {}; give the number of slices of K", slices);
  return std::max<std::int64_t>(slices, 1);
}

Timing timing_of(const Row& row) {
  Timing timing{parse_size(row.at("m")), parse_size(row.at("n")), parse_size(row.at("k")), row.at("kernel"),
                parse_time(row.at("us"))};
  if (row.contains("library")) timing.library = row.at("library");
  if (row.contains("split_k")) timing.split_k = parse_split(row.at("split_k"));
  if (row.contains("bias")) timing.bias = parse_flag(row.at("bias"));
  if (row.contains("out_dtype")) timing.out_dtype = row.at("out_dtype");
  return timing;
}

}  // namespace

double parse_time(std::string text) {
  if (const std::size_t comma = text.find(','); comma != std::string::npos) {
    if (comma <= 3 && text.size() == comma + 4) reject("'{}' could be two numbers; write a decimal point", text);
    text[comma] = '.';
  }
  double us = 0;
  const char* const end = text.data() + text.size();
  if (std::from_chars(text.data(), end, us).ptr != end || !std::isfinite(us) || us <= 0) {
    reject("'{}' is no time; write microseconds such as 12.36", excerpt(text));
  }
  return us;
}

Timings parse_timings(std::string bytes, const std::string& name) {
  const Columns columns{
      .numbers = {"m", "n", "k", "us"}, .texts = {"kernel"}, .optional = {"library", "split_k", "bias", "out_dtype"}};
  Timings timings;
  timings.notes =
      read_table(std::move(bytes), name, columns, [&](const Row& row) { timings.rows.push_back(timing_of(row)); });
  return timings;
}

}  // namespace fp4jit
