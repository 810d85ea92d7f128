#include "python/extras.hpp"

#include <algorithm>
#include <limits>

#include "base/error.hpp"
#include "core/names.hpp"
#include "core/problem.hpp"

namespace fp4jit::python {

float read_number(nb::handle number, const char* argument) {
  double value = 0;
  if (!nb::try_cast(number, value)) {
    wrong_type(fmt::format("{} is a {}; expected a number", argument, nb::inst_name(number).c_str()));
  }
  return static_cast<float>(value);
}

std::int64_t read_whole_number(nb::handle number, std::string_view argument) {
  std::int64_t value = 0;
  if (!nb::try_cast(number, value)) {
    wrong_type(fmt::format("{} is a {}; expected a whole number", argument, nb::inst_name(number).c_str()));
  }
  return value;
}

void require_followed(Op op, Rule rule) {
  if (op != Op::mxfp4_w4a8 || is_for_fp8(rule)) return;
  reject("rule is {}; expected token, static, rceil or floor for the op {}", name_of(rule), name_of(op));
}

float read_limit(nb::handle limit, const char* argument, Activation activation) {
  if (limit.is_none()) return std::numeric_limits<float>::infinity();
  const float value = read_number(limit, argument);
  if (activation == Activation::none) reject("{} is {}; expected None, since there is no activation", argument, value);
  if (!(value > 0)) reject("{} is {}; expected a number above zero, or None", argument, value);
  return value;
}

Tensor read_extra(nb::handle object, const char* name, const Tensor& first, Access access) {
  if (object.is_none()) return {};
  Tensor tensor = read_tensor(object, name, access, Axes::any);
  require_same_place(tensor, first);
  require_contiguous(tensor);
  return tensor;
}

bool has_shape(const Tensor& tensor, std::initializer_list<std::int64_t> shape) {
  return std::ranges::equal(tensor.sizes(), shape);
}

void require_shape(const Tensor& tensor, std::initializer_list<std::int64_t> shape, std::string_view why) {
  if (tensor) require_shape(tensor, Sizes(shape).first(shape.size() - 1), Sizes(shape).back(), why);
}

void require_expert_factors(const Tensor& factors, std::int64_t experts, Activation activation) {
  if (!factors) return;
  require_fp32(factors);
  if (is_gated(activation)) return require_shape(factors, {experts, 2}, "for each expert's gate rows and up rows");
  require_shape(factors, {experts}, "one value for each expert");
}

}  // namespace fp4jit::python
