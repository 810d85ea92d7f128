// Source of the kernels that are no tuned products.
#pragma once

#include <string>

#include "fp4jit/types.hpp"

namespace fp4jit {

// What the kernel fp4jit_convert is compiled for. A field that its kind does not use keeps its default.
struct Conversion {
  enum class Kind { quantise, dequantise, repack };

  Kind kind = Kind::quantise;
  Format format = Format::mxfp4;
  Rule rule = Rule::even;
  DType value_dtype = DType::bf16;
  Layout input_codes = Layout::plain;
  Layout input_scales = Layout::plain;
  Layout output_codes = Layout::plain;
  Layout output_scales = Layout::plain;
};

std::string conversion_source(const Conversion& conversion);

// The kernel fp4jit_take, as quantize_fp8 runs it. It is compiled for one K.
std::string fp8_quantiser_source(std::int64_t k, DType value_dtype, Rule rule);

// The kernels fp4jit_reference and fp4jit_screen. They take A as FP4 if the call would quantise it to that, and the
// values of FP8 as fp32.
std::string reference_source(const Problem& problem);

}  // namespace fp4jit
