#include "kernel/common_call.hpp"

#include <cmath>

#include "kernel/strides.hpp"

namespace fp4jit {
namespace {

// No operand needs more.
constexpr std::uintptr_t kAlignment = 16;
// With these, no extent can overflow.
constexpr std::int64_t kLongestRow = std::int64_t{1} << 24;
constexpr std::int64_t kMostRows = std::int64_t{1} << 30;

std::uintptr_t address(const void* pointer) { return reinterpret_cast<std::uintptr_t>(pointer); }

ScaleGrid a_scale_grid(const Problem& problem) {
  if (problem.a_dtype == DType::fp8) return {1, fp8_scale_bytes(rule_of(problem), problem.k)};
  if (problem.a_dtype != DType::fp4) return {0, 0};
  return padded_scale_grid(problem.a_scale_layout, 1, scales_per_row(problem, a_format_of(problem.op)));
}

}  // namespace

CommonCall::CommonCall(const Problem& problem)
    : a_row_bytes_(bytes_of(problem.a_dtype, problem.k)),
      a_scale_row_bytes_(a_scale_grid(problem).columns),
      b_row_bytes_(problem.k / 2),
      b_scale_bytes_(scale_bytes(problem.b_scale_layout, problem.n, scales_per_row(problem, format_of(problem.op)))),
      c_row_bytes_(bytes_of(problem.out_dtype, output_columns(problem))),
      n_(problem.n),
      batches_(problem.l),
      a_scale_padding_(a_scale_grid(problem).rows - 1),
      takes_global_scale_(takes_global_scale(problem)),
      is_grouped_(is_grouped(problem)) {}

[[gnu::flatten]] bool CommonCall::matches(std::int64_t m, const Arguments& arguments) const {
  if (is_grouped_ || arguments.limit != Arguments{}.limit ||
      (address(arguments.column_alpha) | address(arguments.groups) | address(arguments.expert_alpha)) != 0) {
    return false;
  }
  // The stride of rows, or 0 if the matrix is no common one.
  const auto row_stride = [&](const Strides& given, std::int64_t row_bytes) -> std::int64_t {
    if (batches_ != 1 && (given.batch != kDense || given.scale_batch != kDense)) return 0;
    const std::int64_t row = given.row == kDense ? row_bytes : given.row;
    return (row == row_bytes || (row > row_bytes && row % kAlignment == 0)) && row <= kLongestRow ? row : 0;
  };
  const std::int64_t a_row = row_stride(arguments.a_strides, a_row_bytes_);
  const std::int64_t c_row = row_stride(arguments.c_strides, c_row_bytes_);
  if (a_row == 0 || c_row == 0 || row_stride(arguments.b_strides, b_row_bytes_) != b_row_bytes_) return false;
  if (batches_ * (m + n_) > kMostRows) return false;

  const std::uintptr_t c = address(arguments.c);
  const std::uintptr_t c_end = c + batches_ * m * c_row;
  const auto is_input = [&](const void* start, std::int64_t bytes, std::uintptr_t alignment = kAlignment) {
    const std::uintptr_t first = address(start);
    return first != 0 && first % alignment == 0 && (first >= c_end || first + bytes <= c);
  };
  const auto is_optional_scalar = [&](const float* place) {
    return place == nullptr || is_input(place, sizeof(float), sizeof(float));
  };
  return c != 0 && c % kAlignment == 0 && is_input(arguments.a, batches_ * m * a_row) &&
         is_input(arguments.b, batches_ * n_ * b_row_bytes_) &&
         is_input(arguments.b_scale, batches_ * b_scale_bytes_) &&
         (a_scale_row_bytes_ == 0
              ? arguments.a_scale == nullptr
              : is_input(arguments.a_scale, batches_ * (m + a_scale_padding_) * a_scale_row_bytes_)) &&
         (arguments.bias == nullptr ||
          (is_unscaled(arguments.bias_dtype) && is_input(arguments.bias, bytes_of(arguments.bias_dtype, n_)))) &&
         is_optional_scalar(arguments.alpha_device) &&
         (takes_global_scale_ ? std::isnormal(arguments.a_global_scale) && arguments.a_global_scale > 0 &&
                                    is_optional_scalar(arguments.a_global_scale_device)
                              : arguments.a_global_scale == 1.0F && arguments.a_global_scale_device == nullptr);
}

}  // namespace fp4jit
