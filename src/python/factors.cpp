#include "python/factors.hpp"

#include <cmath>

#include "base/error.hpp"
#include "core/names.hpp"
#include "core/problem.hpp"
#include "python/extras.hpp"

namespace fp4jit::python {
namespace {

// Absent for a number. One value that kernels could not read, such as a CPU tensor's in a call on a GPU, is a number.
Tensor tensor_of(nb::handle factor, const char* name, const Tensor& first) {
  if (PyFloat_Check(factor.ptr()) != 0 || !nb::hasattr(factor, "__dlpack__")) return {};
  // NumPy's scalars are on the host, and DLPack lacks some of their types.
  if (nb::hasattr(factor, "__array_interface__") && nb::cast<int>(factor.attr("ndim")) == 0) return {};
  Tensor tensor = read_tensor(factor, name, Access::read, Axes::any);
  if (element_count(tensor.sizes()) == 1 && (tensor.place != first.place || !is_fp32(tensor))) return {};
  require_fp32(tensor);
  require_same_place(tensor, first);
  require_contiguous(tensor);
  return tensor;
}

void read_alpha(nb::handle alpha, const Problem& problem, const Tensor& first, Factors& factors) {
  Tensor tensor = tensor_of(alpha, "alpha", first);
  if (!tensor) {
    factors.alpha = read_number(alpha, "alpha");
  } else if (element_count(tensor.sizes()) == 1) {
    factors.alpha_device = std::move(tensor);
  } else if (!is_grouped(problem)) {
    if (!has_shape(tensor, {1, problem.n})) require_shape(tensor, {problem.n}, "for the rows of b, or one value");
    factors.column_alpha = std::move(tensor);
  } else if (has_shape(tensor, {problem.experts, problem.n})) {
    factors.column_alpha = std::move(tensor);
  } else {
    require_expert_factors(tensor, problem.experts, problem.activation);
    factors.expert_alpha = std::move(tensor);
  }
}

// No default would do: under 1, nvfp4 makes zeros of values near 1e-3 and clips those above 2688.
[[noreturn]] void refuse_missing_scale(const Problem& problem) {
  if (problem.op == Op::nvfp4) {
    reject(
        "a_global_scale is None; expected the largest magnitude of a / 2688, under which the op nvfp4 quantises it. "
        "The op nvfp4-w4a16 takes a as it is");
  }
  reject("a_global_scale is None; expected the largest magnitude of a / 448, under which the rule static quantises it");
}

GlobalScale read_a_global_scale(nb::handle scale, const Problem& problem, const Tensor& first) {
  if (takes_global_scale(problem)) {
    if (scale.is_none()) refuse_missing_scale(problem);
    return read_global_scale(scale, "a_global_scale", first);
  }
  if (scale.is_none()) return {};
  if (problem.a_dtype == DType::fp8)
    reject("a_global_scale is given; expected None, since an Fp8Tensor has its scales");
  if (problem.op == Op::mxfp4_w4a8) {
    reject(
        "a_global_scale is given; expected None, since the rule {} chooses its own scales. The rule static takes one",
        name_of(problem.rule));
  }
  return {.number = read_number(scale, "a_global_scale")};
}

}  // namespace

GlobalScale read_global_scale(nb::handle scale, const char* name, const Tensor& first) {
  Tensor tensor = tensor_of(scale, name, first);
  if (tensor && element_count(tensor.sizes()) != 1) require_shape(tensor, {1}, "one value for all of a");
  if (tensor && tensor.place.kind != Place::host) return {.device = std::move(tensor)};
  // Reading a host tensor waits for nothing, and lets the value be checked.
  return {.number = tensor ? *data_of<float>(tensor) : read_number(scale, name)};
}

Factors read_factors(nb::handle alpha, nb::handle a_global_scale, nb::handle static_scale, const Problem& problem,
                     const Tensor& first) {
  Factors factors;
  read_alpha(alpha, problem, first, factors);
  // The operator wraps a scale that alpha holds already, which saves the launch that would multiply two tensors.
  factors.alpha_is_whole = PyTuple_CheckExact(a_global_scale.ptr()) != 0 && nb::len(a_global_scale) == 1;
  GlobalScale scale = read_a_global_scale(
      factors.alpha_is_whole ? PyTuple_GetItem(a_global_scale.ptr(), 0) : a_global_scale, problem, first);
  if (static_scale.is_valid()) {
    scale = read_global_scale(static_scale, "a.scales", first);
    if (!std::isnormal(scale.number) || scale.number < 0) {
      reject("a.scales is {}; expected a positive normal fp32 number under the rule static", scale.number);
    }
  } else {
    factors.a_global_scale = scale.number;
  }
  if (!factors.alpha_is_whole) factors.alpha *= scale.number;
  factors.a_global_scale_device = std::move(scale.device);
  return factors;
}

void apply_a_global_scale(Factors& factors) {
  const Tensor& scale = factors.a_global_scale_device;
  if (!scale || factors.alpha_is_whole) return;
  factors.alpha_device = factors.alpha_device ? scalar_product(factors.alpha_device, scale) : scale;
}

}  // namespace fp4jit::python
