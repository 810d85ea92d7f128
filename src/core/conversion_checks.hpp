// Rules that the FP4 and the FP8 conversions share. Each throws for what breaks it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <string_view>

#include "fp4jit/types.hpp"

namespace fp4jit {

void check_tensor_size(std::string_view name, std::int64_t value, std::int64_t least, std::int64_t most);
void check_value_type(DType dtype);
void check_global_scale(float global_scale);

struct ValueRows {
  std::int64_t stride;
  std::size_t extent;
};

// For a caller's row stride, which may be kDense.
ValueRows value_rows(std::int64_t rows, std::int64_t row_bytes, std::int64_t row_stride);

struct NamedBuffer {
  std::string_view name;
  const void* start;
  std::size_t bytes;
  bool written;
};

// None is null unless it is empty, and none that is written overlaps another.
void check_regions(std::initializer_list<NamedBuffer> regions);

}  // namespace fp4jit
