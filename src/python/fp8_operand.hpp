// An fp4jit.Fp8Tensor, checked against its rule.
#pragma once

#include "python/fp4_operand.hpp"

namespace fp4jit::python {

struct Fp8Operand {
  Tensor codes;
  Rule rule = Rule::token;
  Tensor scales;            // without gaps; absent under the static rule
  nb::object static_scale;  // null under the other rules
};

bool is_fp8_tensor(nb::handle object);

Fp8Operand read_fp8(nb::handle object, const Fp4Names& names, Access access = Access::read);

}  // namespace fp4jit::python
