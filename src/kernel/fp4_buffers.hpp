#pragma once

#include "common/utility_arguments.hip"
#include "core/tensors.hpp"

namespace fp4jit {

// The utility kernels describe their inputs and outputs alike, and never write to an input.
inline unsigned char* kernel_pointer(const void* pointer) {
  return static_cast<unsigned char*>(const_cast<void*>(pointer));
}

inline Fp4Buffers fp4_buffers(const Fp4Shape& shape, const void* codes, const void* scales) {
  return {kernel_pointer(codes), kernel_pointer(scales), code_matrix_bytes(shape), scale_matrix_bytes(shape),
          static_cast<int>(stacked_rows(shape))};
}

}  // namespace fp4jit
