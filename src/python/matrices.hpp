// A tensor's axes as the batches, rows and columns that kernels address. What does not fit is refused by name.
#pragma once

#include <string>
#include <vector>

#include "python/dlpack.hpp"

namespace fp4jit::python {

// What the axes before the last two count as.
enum class Leading { rows, batches };

// Strides count bytes. That of an axis of one item is the dense one, whatever the tensor says.
struct Matrices {
  std::int64_t batches, rows, columns;
  std::int64_t batch_stride, row_stride, column_stride;
};

Matrices matrices_of(const Tensor& tensor, Leading leading);

// The same where each row is contiguous and overlaps no other.
Matrices rows_of(const Tensor& tensor, Leading leading);

std::int64_t element_count(Sizes sizes);
bool is_contiguous(const Tensor& tensor);
void require_contiguous(const Tensor& tensor);

// From the first byte to the end of the last element. No stride is negative.
std::int64_t extent_bytes(const Tensor& tensor);

std::string shape_text(Sizes sizes);
std::vector<std::int64_t> joined(Sizes leading, std::int64_t last);
void require_shape(const Tensor& tensor, Sizes leading, std::int64_t last, std::string_view why);
[[noreturn]] void refuse_strides(const Tensor& tensor, std::string_view expected);

}  // namespace fp4jit::python
