// An fp4jit.Fp4Tensor, checked against its format and layouts.
#pragma once

#include "base/error.hpp"
#include "core/layouts.hpp"
#include "core/names.hpp"
#include "fp4jit/tensors.hpp"
#include "python/matrices.hpp"

namespace fp4jit::python {

// What messages call the operand and its parts.
struct Fp4Names {
  const char *whole, *codes, *scales;
};

struct Fp4Operand {
  Tensor codes;
  Tensor scales;
  Fp4Shape shape;
  float global_scale = 1.0F;
  Strides strides;
  bool column_major_scales = false;
};

bool is_fp4_tensor(nb::handle object);

// Leaves the sizes and strides to measure(), since what the leading axes count as may depend on another operand.
Fp4Operand read_fp4(nb::handle object, const Fp4Names& names, Access access = Access::read);
void measure(Fp4Operand& operand, Leading leading);

// The same for one matrix for each expert, whose number becomes the shape's L.
void measure_experts(Fp4Operand& operand);

// All the scales of a tensor in a stacked layout, or else those of one matrix, with their padding.
ScaleGrid scale_grid_of(const Fp4Shape& shape);

// Kernels read row-major scales, so column-major ones are copied to a new tensor in this stream.
void make_scales_row_major(Fp4Operand& operand, Stream stream);

// An enumerator from its name. Errors name the argument.
template <typename Enum>
Enum read_name(nb::handle text, std::string_view owner, std::string_view field) {
  const auto argument = [&] { return fmt::format("{}{}{}", owner, owner.empty() ? "" : ".", field); };
  if (!nb::isinstance<nb::str>(text)) {
    wrong_type(fmt::format("{} is a {}; expected a name", argument(), nb::inst_name(text).c_str()));
  }
  try {
    return parse_name<Enum>(nb::cast<const char*>(text));
  } catch (const Error& error) {
    reject("{}: {}", argument(), error.what());
  }
}

}  // namespace fp4jit::python
