#pragma once

#include "common/utility_arguments.hip"
#include "core/tensors.hpp"

namespace fp4jit {

// The utility kernels describe their inputs and outputs alike, and never write to an input.
inline unsigned char* kernel_pointer(const void* pointer) {
  return static_cast<unsigned char*>(const_cast<void*>(pointer));
}

inline Fp4Buffers fp4_buffers(const Fp4Shape& shape, const void* codes, const void* scales) {
  return {kernel_pointer(codes), kernel_pointer(scales), codes_at(shape, 1, 0, 0), scale_at(shape, 1, 0, 0)};
}

}  // namespace fp4jit
