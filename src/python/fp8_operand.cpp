#include "python/fp8_operand.hpp"

#include <algorithm>

#include "core/problem.hpp"

namespace fp4jit::python {
namespace {

constexpr int kBlock = block_size(Format::mxfp4);

void require_fit(const Tensor& scales, const Tensor& codes, Rule rule) {
  const Sizes rows = codes.leading(1);
  if (rule == Rule::token) {
    require_fp32(scales);
    if (!std::ranges::equal(scales.sizes(), rows))
      require_shape(scales, rows, 1, "one for each row under the rule token");
  } else {
    require_scales(scales, Format::mxfp4);
    require_shape(scales, rows, codes.sizes().back() / kBlock, "one MXFP8 scale for every 32 codes");
  }
  require_same_place(scales, codes);
  require_contiguous(scales);
}

}  // namespace

bool is_fp8_tensor(nb::handle object) {
  static PyObject* type = nullptr;
  return is_of_class(object, "Fp8Tensor", type);
}

Fp8Operand read_fp8(nb::handle object, const Fp4Names& names, Access access) {
  static const nb::handle codes_name = interned("codes");
  static const nb::handle scales_name = interned("scales");
  static const nb::handle rule_name = interned("rule");
  Fp8Operand operand{.codes = read_tensor(nb::getattr(object, codes_name), names.codes, access),
                     .rule = read_name<Rule>(nb::getattr(object, rule_name), names.whole, "rule")};
  require_fp8(operand.codes);
  if (!is_for_fp8(operand.rule)) {
    reject("{}.rule is {}; expected token, static, rceil or floor", names.whole, name_of(operand.rule));
  }
  if (const std::int64_t k = operand.codes.sizes().back(); k == 0 || k % kBlock != 0) {
    reject("{} has shape {}; expected its last size to be a multiple of {}", names.codes,
           shape_text(operand.codes.sizes()), kBlock);
  }
  nb::object scales = nb::getattr(object, scales_name);
  if (operand.rule == Rule::static_scale) {
    operand.static_scale = std::move(scales);
    return operand;
  }
  operand.scales = read_tensor(scales, names.scales, access, Axes::any);
  require_fit(operand.scales, operand.codes, operand.rule);
  return operand;
}

}  // namespace fp4jit::python
