// A product's `alpha` and `a_global_scale`, each a number or a tensor that kernels read.
#pragma once

#include "python/dlpack.hpp"

namespace fp4jit::python {

// One value for a whole tensor. It is `number`, unless a GPU holds it.
struct GlobalScale {
  float number = 1.0F;
  Tensor device;
};

GlobalScale read_global_scale(nb::handle scale, const char* name, const Tensor& first);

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

// `static_scale` is that of an FP8 A, or null. It takes the place of a global scale.
Factors read_factors(nb::handle alpha, nb::handle a_global_scale, nb::handle static_scale, const Problem& problem,
                     const Tensor& first);

// Kernels multiply by one value from the device. Where there are two, this enqueues the framework's product of them.
void apply_a_global_scale(Factors& factors);

}  // namespace fp4jit::python
