// A product's `alpha` and `a_global_scale`, each a number or a tensor that kernels read.
#pragma once

#include "python/dlpack.hpp"

namespace fp4jit::python {

// Each is the field of that name in Arguments. A's global scale is in one of the first two too.
struct Factors {
  float alpha = 1.0F;
  Tensor alpha_device;
  Tensor column_alpha;
  Tensor expert_alpha;
  float a_global_scale = 1.0F;
  Tensor a_global_scale_device;
  bool alpha_is_whole = false;  // the caller has put it there
};

Factors read_factors(nb::handle alpha, nb::handle a_global_scale, const Problem& problem, const Tensor& first);

// Kernels multiply by one value from the device. Where there are two, this enqueues the framework's product of them.
void apply_a_global_scale(Factors& factors);

}  // namespace fp4jit::python
