// The numbers and small tensors that go with a call's operands.
#pragma once

#include <initializer_list>

#include "python/matrices.hpp"

namespace fp4jit::python {

float read_number(nb::handle number, const char* argument);
std::int64_t read_whole_number(nb::handle number, std::string_view argument);

// For a rule that the caller has named. The library would take `even` for the default of `mxfp4-w4a8`.
void require_followed(Op op, Rule rule);

// Infinite for None.
float read_limit(nb::handle limit, const char* argument, Activation activation);

// A tensor without gaps on the device of `first`. None gives an absent one, and a tensor without axes has the shape
// [1].
Tensor read_extra(nb::handle object, const char* name, const Tensor& first, Access access = Access::read);

bool has_shape(const Tensor& tensor, std::initializer_list<std::int64_t> shape);

// An absent tensor passes these two.
void require_shape(const Tensor& tensor, std::initializer_list<std::int64_t> shape, std::string_view why);
// One fp32 value for each expert, or for gated weights two.
void require_expert_factors(const Tensor& factors, std::int64_t experts, Activation activation);

// The type of a bias that may be absent.
inline DType bias_dtype(const Tensor& bias) { return bias ? value_dtype(bias) : DType::fp32; }

template <typename Value>
const Value* data_of(const Tensor& tensor) {
  return reinterpret_cast<const Value*>(tensor.data);
}

}  // namespace fp4jit::python
