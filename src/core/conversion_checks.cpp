#include "core/conversion_checks.hpp"

#include <cmath>

#include "base/error.hpp"
#include "core/names.hpp"
#include "core/problem.hpp"

namespace fp4jit {
namespace {

bool overlap(const NamedBuffer& one, const NamedBuffer& other) {
  const auto first = reinterpret_cast<std::uintptr_t>(one.start);
  const auto second = reinterpret_cast<std::uintptr_t>(other.start);
  return first < second + other.bytes && second < first + one.bytes;
}

}  // namespace

void check_tensor_size(std::string_view name, std::int64_t value, std::int64_t least, std::int64_t most) {
  if (value < least || value > most) {
    reject("a tensor with {} = {} is out of range; it must be from {} to {}", name, value, least, most);
  }
}

void check_value_type(DType dtype) {
  if (!is_unscaled(dtype)) reject("values cannot be {}; use bf16, fp16 or fp32", name_of(dtype));
}

void check_global_scale(float global_scale) {
  if (!(global_scale > 0 && std::isnormal(global_scale) && std::isnormal(1.0F / global_scale))) {
    reject("the global scale is {}; it must be from 2^-126 to 2^126", global_scale);
  }
}

ValueRows value_rows(std::int64_t rows, std::int64_t row_bytes, std::int64_t row_stride) {
  const std::int64_t stride = row_stride == kDense ? row_bytes : row_stride;
  if (stride < row_bytes || (rows != 0 && stride > (std::int64_t{1} << 56) / rows)) {
    reject("row_stride = {} is out of range; it counts bytes, and a row has {}", stride, row_bytes);
  }
  return {stride, static_cast<std::size_t>(rows == 0 ? 0 : (rows - 1) * stride + row_bytes)};
}

void check_regions(std::initializer_list<NamedBuffer> regions) {
  for (const NamedBuffer& region : regions) {
    if (region.start == nullptr && region.bytes != 0) {
      reject("{} is null; it needs {} bytes", region.name, region.bytes);
    }
    for (const NamedBuffer& other : regions) {
      if (&other != &region && region.written && overlap(region, other)) {
        reject("{} overlaps {}; give it {} bytes of its own", region.name, other.name, region.bytes);
      }
    }
  }
}

}  // namespace fp4jit
