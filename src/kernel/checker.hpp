// The rules for one pointer or stride of a call. Each throws with the names that it is given.
#pragma once

#include <cmath>

#include "base/error.hpp"
#include "core/experts.hpp"
#include "core/names.hpp"
#include "kernel/strides.hpp"

namespace fp4jit {

inline constexpr std::int64_t kWidestLoad = 16;

// The alignment that every row of an aligned dense matrix has, up to the widest load.
constexpr std::int64_t row_alignment(std::int64_t row_bytes) {
  const std::int64_t bits = row_bytes | kWidestLoad;
  return bits & -bits;
}

// Takes values, so that a call which passes can keep them in registers.
template <typename... Args>
[[noreturn, gnu::cold, gnu::noinline]] void refuse_call(const Problem& problem, std::int64_t m, fmt::string_view why,
                                                        Args... args) {
  reject("{}: {}", describe(at_m(problem, m)), fmt::vformat(why, fmt::make_format_args(args...)));
}

class Checker {
 public:
  Checker(const Problem& problem, std::int64_t m) : problem_(problem), m_(m) {}

  template <typename... Args>
  [[noreturn]] void refuse(fmt::format_string<Args&...> why, Args... args) const {
    refuse_call(problem_, m_, why, args...);
  }

  void optional_pointer(const char* name, const void* address, std::int64_t alignment) const {
    if ((reinterpret_cast<std::uintptr_t>(address) & (alignment - 1)) != 0) {
      refuse("the pointer {} = {} is misaligned; it must be a multiple of {} bytes", name, address, alignment);
    }
  }

  void pointer(const char* name, const void* address, std::int64_t alignment) const {
    if (address == nullptr) refuse("the pointer {} is null; pass device memory", name);
    optional_pointer(name, address, alignment);
  }

  // A stride between fewer than two items is never used.
  void stride(const char* name, const char* field, std::int64_t bytes, std::int64_t count,
              std::int64_t alignment) const {
    if (count < 2) return;
    constexpr double kAddressSpace = 0x1p56;
    if (bytes < 0 || static_cast<double>(bytes) * static_cast<double>(count) > kAddressSpace) {
      refuse("the {} stride of {}, {}, is negative or beyond the address space; give bytes, or leave it dense", field,
             name, bytes);
    }
    if ((bytes & (alignment - 1)) != 0) {
      refuse("the {} stride of {}, {}, is misaligned; it must be a multiple of {} bytes", field, name, bytes,
             alignment);
    }
  }

  void matrix(const char* name, const void* data, const Strides& given, const Strides& strides, std::int64_t rows,
              std::int64_t row_bytes, std::int64_t alignment) const {
    pointer(name, data, alignment);
    stride(name, "row", strides.row, rows, alignment);
    stride(name, "batch", strides.batch, problem_.l, alignment);
    // A lone row's stride counts too where the batch stride follows from it.
    const bool sets_batch_stride = problem_.l > 1 && given.batch == kDense;
    if ((rows > 1 || sets_batch_stride) && strides.row < row_bytes) {
      refuse("the row stride of {}, {}, is less than a row's {} bytes; strides count bytes", name, strides.row,
             row_bytes);
    }
  }

  void scales(const char* name, const char* scale_name, const void* data, const Strides& strides, Format format,
              Layout layout) const {
    const std::int64_t alignment = scale_alignment(format, layout);
    pointer(scale_name, data, alignment);
    stride(name, "scale batch", strides.scale_batch, problem_.l, alignment);
  }

  void output(const void* data, const Strides& given, const Strides& strides) const {
    const std::int64_t row_bytes = bytes_of(problem_.out_dtype, output_columns(problem_));
    matrix("c", data, given, strides, grouped_rows(problem_, m_), row_bytes, bytes_of(problem_.out_dtype, 1));
    if (problem_.l == 1) return;
    const bool batches_follow = strides.batch >= (m_ - 1) * strides.row + row_bytes;
    const bool batches_interleave =
        strides.batch >= row_bytes && strides.row >= (problem_.l - 1) * strides.batch + row_bytes;
    if (!batches_follow && !batches_interleave) {
      refuse("with a batch stride of {} the batches of c overlap; give each its own memory", strides.batch);
    }
  }

  // The call's weights, and what each of their rows adds.
  void weights(const char* name, const char* scale_name, const char* bias_name, const Arguments& arguments,
               const Strides& strides) const {
    const std::int64_t row_bytes = problem_.k / 2;
    const Format format = format_of(problem_.op);
    matrix(name, arguments.b, arguments.b_strides, strides, problem_.n, row_bytes, row_alignment(row_bytes));
    scales(name, scale_name, arguments.b_scale, strides, format, problem_.b_scale_layout);
    if (problem_.b_layout != Layout::plain && strides.row != row_bytes) {
      refuse("the {} layout has no row stride; leave that of {} dense", name_of(problem_.b_layout), name);
    }
    stride(name, "batch", strides.batch, problem_.experts, row_alignment(row_bytes));
    if (const std::int64_t given = arguments.b_strides.scale_batch; given != kDense) {
      if (is_stacked(problem_.b_scale_layout))
        refuse("stacked scales have no stride; leave that of {} dense", scale_name);
      stride(name, "scale batch", given, problem_.experts, scale_alignment(format, problem_.b_scale_layout));
    }
    if (arguments.bias == nullptr) return;
    if (!is_unscaled(arguments.bias_dtype)) refuse("{}_dtype must be bf16, fp16 or fp32", bias_name);
    optional_pointer(bias_name, arguments.bias, bytes_of(arguments.bias_dtype, 1));
  }

  void limit(float value) const {
    if (!(value > 0)) refuse("limit = {} must be above zero", value);
    if (std::isfinite(value) && problem_.activation == Activation::none) {
      refuse("limit = {} is given, but there is no activation; leave it infinite", value);
    }
  }

 private:
  [[nodiscard]] std::int64_t scale_alignment(Format format, Layout layout) const {
    return layout == Layout::plain ? row_alignment(scales_per_row(problem_, format)) : kWidestLoad;
  }

  const Problem& problem_;
  std::int64_t m_;
};

}  // namespace fp4jit
