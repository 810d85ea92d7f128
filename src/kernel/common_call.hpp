// Recognises, in a few instructions, the calls that most programs make. Such a call would pass check_arguments() and
// overlaps nothing, so a warm one skips both checks. It says nothing about any other call.
#pragma once

#include <cstdint>

#include "fp4jit/types.hpp"

namespace fp4jit {

class CommonCall {
 public:
  // For a valid problem.
  explicit CommonCall(const Problem& problem);

  // For M from 1. The workspace is not looked at.
  [[nodiscard]] bool matches(std::int64_t m, const Arguments& arguments) const;

 private:
  // Of one batch.
  std::int64_t a_row_bytes_;
  std::int64_t a_scale_row_bytes_;  // with padding; 0 where A has no scales
  std::int64_t b_row_bytes_;
  std::int64_t b_scale_bytes_;
  std::int64_t c_row_bytes_;
  std::int64_t n_;
  std::int64_t batches_;
  std::int64_t a_scale_padding_;  // the most rows that it can add
  bool takes_global_scale_;
  bool is_grouped_;
};

}  // namespace fp4jit
