// Tables of measured kernel times, with the columns m, n, k, kernel and us in any order. They may also have library,
// split_k, bias and out_dtype.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace fp4jit {

struct Timing {
  std::int64_t m = 0;
  std::int64_t n = 0;
  std::int64_t k = 0;
  std::string kernel;
  double us = 0;
  std::string library = "asm";
  std::int64_t split_k = 1;
  bool bias = false;
  std::string out_dtype = "bfloat16";
};

struct Timings {
  std::vector<Timing> rows;
  std::vector<std::string> notes;  // the lines that were skipped
};

// Microseconds, with a decimal point or comma.
double parse_time(std::string text);

// Throws ErrorCode::bad_file, with the line, unless there is at least one row and every row can be read.
Timings parse_timings(std::string bytes, const std::string& name);

}  // namespace fp4jit
