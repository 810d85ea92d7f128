#include "python/factors.hpp"

#include "base/error.hpp"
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

void read_a_global_scale(nb::handle scale, const Problem& problem, const Tensor& first, Factors& factors) {
  const bool counts = problem.op == Op::nvfp4 && a_encoding_of(problem) == AEncoding::quantised;
  if (scale.is_none()) {
    if (!counts) return;
    // No default would do: under 1, values near 1e-3 become zeros and those above 2688 are clipped.
    reject(
        "a_global_scale is None; expected the largest magnitude of a / 2688, under which the op nvfp4 quantises it. "
        "The op nvfp4-w4a16 takes a as it is");
  }
  if (Tensor tensor = counts ? tensor_of(scale, "a_global_scale", first) : Tensor{}) {
    if (element_count(tensor.sizes()) != 1) require_shape(tensor, {1}, "one value for all of a");
    if (tensor.place.kind != Place::host) {
      factors.a_global_scale_device = std::move(tensor);
      return;
    }
    factors.a_global_scale = *data_of<float>(tensor);  // waits for nothing, and lets the value be checked
  } else {
    factors.a_global_scale = read_number(scale, "a_global_scale");
  }
  if (!factors.alpha_is_whole) factors.alpha *= factors.a_global_scale;
}

}  // namespace

Factors read_factors(nb::handle alpha, nb::handle a_global_scale, const Problem& problem, const Tensor& first) {
  Factors factors;
  read_alpha(alpha, problem, first, factors);
  // The operator wraps a scale that alpha holds already, which saves the launch that would multiply two tensors.
  factors.alpha_is_whole = PyTuple_CheckExact(a_global_scale.ptr()) != 0 && nb::len(a_global_scale) == 1;
  read_a_global_scale(factors.alpha_is_whole ? PyTuple_GetItem(a_global_scale.ptr(), 0) : a_global_scale, problem,
                      first, factors);
  return factors;
}

void apply_a_global_scale(Factors& factors) {
  const Tensor& scale = factors.a_global_scale_device;
  if (!scale || factors.alpha_is_whole) return;
  factors.alpha_device = factors.alpha_device ? scalar_product(factors.alpha_device, scale) : scale;
}

}  // namespace fp4jit::python
