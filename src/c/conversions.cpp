// The C forms of fp4jit/tensors.hpp.
#include "c/boundary.hpp"
#include "core/tensors.hpp"

using namespace fp4jit;
using namespace fp4jit::c;

namespace {

// The structs' sizes in release 0.1, which stay valid.
constexpr std::size_t kFirstTensorBytes = 72;
constexpr std::size_t kFirstConvertOptionsBytes = 64;

struct Tensor {
  Fp4Shape shape;
  void* codes;
  void* scales;
};

Tensor tensor_of(const fp4jit_tensor* pointer, const char* name) {
  const auto given = sized(required(pointer, name), FP4JIT_TENSOR_INIT, kFirstTensorBytes, name);
  Fp4Shape shape{.rows = given.rows, .k = given.k, .l = given.l};
  read_name(given.format, shape.format);
  read_name(given.layout, shape.layout);
  read_name(given.scale_layout, shape.scale_layout);
  return {shape, given.codes, given.scales};
}

void report_layouts(const Fp4Shape& shape, fp4jit_tensor& output) {
  output.layout = c_name(shape.layout);
  output.scale_layout = c_name(shape.scale_layout);
}

enum class Conversion { quantise, dequantise, repack };

fp4jit_convert_options options_for(Conversion conversion, const fp4jit_convert_options* pointer) {
  const fp4jit_convert_options defaults = FP4JIT_CONVERT_OPTIONS_INIT;
  const auto given = pointer == nullptr ? defaults : sized(*pointer, defaults, kFirstConvertOptionsBytes, "options");
  if (conversion != Conversion::quantise &&
      (given.rule != nullptr || given.global_scale_device != nullptr || given.row_stride != FP4JIT_DENSE)) {
    reject("rule, global_scale_device and row_stride are for fp4jit_quantise alone; leave them at their defaults");
  }
  if (conversion == Conversion::repack && (given.dtype != nullptr || given.global_scale != 1)) {
    reject("dtype and global_scale are not for fp4jit_repack; leave them at their defaults");
  }
  if (read_switch(given.column_major_scales, "column_major_scales") && conversion != Conversion::repack) {
    reject("column_major_scales is for fp4jit_repack alone; repack such scales first");
  }
  if (conversion != Conversion::repack && (given.gate_layout != nullptr || given.new_gate_layout != nullptr)) {
    reject("gate_layout and new_gate_layout are for fp4jit_repack alone; leave them null");
  }
  return given;
}

}  // namespace

fp4jit_status fp4jit_tensor_bytes(const fp4jit_tensor* tensor, size_t* code_bytes, size_t* scale_bytes) {
  return guarded([&] {
    const Fp4Shape shape = tensor_of(tensor, "tensor").shape;
    give(code_bytes, code_buffer_bytes(shape));
    give(scale_bytes, scale_buffer_bytes(shape));
  });
}

fp4jit_status fp4jit_quantise(const fp4jit_handle* handle, const void* values, fp4jit_tensor* output,
                              const fp4jit_convert_options* options) {
  return guarded([&] {
    const Tensor to = tensor_of(output, "output");
    const auto given = options_for(Conversion::quantise, options);
    QuantiseOptions how{.global_scale = static_cast<float>(given.global_scale),
                        .global_scale_device = given.global_scale_device,
                        .row_stride = given.row_stride};
    read_name(given.dtype, how.dtype);
    if (given.rule != nullptr) how.rule = parse_name<Rule>(given.rule);
    report_layouts(handle == nullptr ? quantise(to.shape, values, to.codes, to.scales, how)
                                     : quantise(*handle, to.shape, values, to.codes, to.scales, how, given.stream),
                   *output);
  });
}

fp4jit_status fp4jit_quantize_fp8(const fp4jit_handle* handle, int64_t rows, int64_t k, const void* values, void* codes,
                                  void* scales, const fp4jit_convert_options* options) {
  return guarded([&] {
    const auto given = options_for(Conversion::quantise, options);
    Fp8Options how{.global_scale = static_cast<float>(given.global_scale),
                   .global_scale_device = given.global_scale_device,
                   .row_stride = given.row_stride};
    read_name(given.dtype, how.dtype);
    read_name(given.rule, how.rule);
    if (handle == nullptr) return quantize_fp8(rows, k, values, codes, scales, how);
    quantize_fp8(*handle, rows, k, values, codes, scales, how, given.stream);
  });
}

fp4jit_status fp4jit_dequantise(const fp4jit_handle* handle, const fp4jit_tensor* input, void* values,
                                const fp4jit_convert_options* options) {
  return guarded([&] {
    const Tensor from = tensor_of(input, "input");
    const auto given = options_for(Conversion::dequantise, options);
    DequantiseOptions how{.global_scale = static_cast<float>(given.global_scale)};
    read_name(given.dtype, how.dtype);
    if (handle == nullptr) return dequantise(from.shape, from.codes, from.scales, values, how);
    dequantise(*handle, from.shape, from.codes, from.scales, values, how, given.stream);
  });
}

fp4jit_status fp4jit_repack(const fp4jit_handle* handle, const fp4jit_tensor* input, fp4jit_tensor* output,
                            const fp4jit_convert_options* options) {
  return guarded([&] {
    const Tensor from = tensor_of(input, "input");
    const Tensor to = tensor_of(output, "output");
    if (with_layouts(from.shape, to.shape.layout, to.shape.scale_layout) != to.shape) {
      reject("output differs from input in its format or sizes; only the layouts may differ");
    }
    const auto given = options_for(Conversion::repack, options);
    RepackOptions how{.layout = to.shape.layout,
                      .scale_layout = to.shape.scale_layout,
                      .column_major_scales = given.column_major_scales == 1};
    read_name(given.gate_layout, how.gate_layout);
    read_name(given.new_gate_layout, how.new_gate_layout);
    report_layouts(handle == nullptr
                       ? repack(from.shape, from.codes, from.scales, to.codes, to.scales, how)
                       : repack(*handle, from.shape, from.codes, from.scales, to.codes, to.scales, how, given.stream),
                   *output);
  });
}

fp4jit_status fp4jit_quantize(const fp4jit_handle* handle, const void* values, fp4jit_tensor* output,
                              const fp4jit_convert_options* options) {
  return fp4jit_quantise(handle, values, output, options);
}

fp4jit_status fp4jit_dequantize(const fp4jit_handle* handle, const fp4jit_tensor* input, void* values,
                                const fp4jit_convert_options* options) {
  return fp4jit_dequantise(handle, input, values, options);
}
