#include "codegen/utility.hpp"

#include "codegen/conversion.hpp"
#include "codegen/source_builder.hpp"
#include "core/problem.hpp"

namespace fp4jit {

std::string conversion_source(const Conversion& conversion) {
  return SourceBuilder()
      .constant("kConversion", static_cast<int>(conversion.kind))
      .constant("kFormat", conversion.format)
      .constant("kRule", conversion.rule)
      .constant("kValueType", conversion.value_dtype)
      .constant("kInputCodes", conversion.input_codes)
      .constant("kInputScales", conversion.input_scales)
      .constant("kOutputCodes", conversion.output_codes)
      .constant("kOutputScales", conversion.output_scales)
      .include("common/convert.hip")
      .text();
}

std::string fp8_quantiser_source(std::int64_t k, DType value_dtype, Rule rule) {
  SourceBuilder source;
  source.constant("kK", static_cast<int>(k))
      .constant("kRule", rule)
      .constant("kTakenRowBytes", static_cast<int>(k))
      .constant("kTakenScaleBytes", static_cast<int>(fp8_scale_bytes(rule, k)))
      .macro("begin_small_step(...)", "");
  emit_conversion({.given = value_dtype, .taken = {DType::fp8, 1, k}}, source);
  return source.include("common/take_step.hip").text();
}

std::string reference_source(const Problem& problem) {
  const DType quantised = problem.op == Op::mxfp4_w4a8 ? DType::fp32 : DType::fp4;
  return SourceBuilder()
      .constant("kFormat", format_of(problem.op))
      .constant("kAType", a_encoding_of(problem) == AEncoding::wide ? problem.a_dtype : quantised)
      .constant("kOutType", problem.out_dtype)
      .constant("kAScaleLayout", canonical(problem).a_scale_layout)
      .constant("kWeightLayout", problem.b_layout)
      .constant("kWeightScaleLayout", problem.b_scale_layout)
      .include("common/reference.hip")
      .text();
}

}  // namespace fp4jit
