#include "core/tensors.hpp"

#include <cstdlib>
#include <cstring>

#include "base/error.hpp"
#include "core/conversion_checks.hpp"
#include "core/names.hpp"

namespace fp4jit {
namespace {

void check_shape(const Fp4Shape& shape) {
  const auto format_name = name_of(shape.format);
  check_tensor_size("rows", shape.rows, 0, kMaxRows);
  check_tensor_size("K", shape.k, 1, kMaxDepth);
  check_tensor_size("L", shape.l, 1, kMaxBatch);
  if (shape.k % block_size(shape.format) != 0) {
    reject("K = {} is no multiple of {}, the block size of {}; pad K with zeros", shape.k, block_size(shape.format),
           format_name);
  }
  if (shape.rows * shape.k > (std::int64_t{1} << 46) / shape.l)
    reject("a tensor holds more than 2^46 values; split it");
  check_weight_layout(shape.layout, shape.rows, shape.k);
  check_scale_layout(shape.scale_layout);
}

// No target's choice takes more bytes than that for none.
Fp4Shape resolved(Fp4Shape shape, const Target* target = nullptr) {
  const Layouts layouts = resolve_native({shape.layout, shape.scale_layout}, shape.rows, shape.k, target);
  shape = with_layouts(shape, layouts.codes, layouts.scales);
  check_shape(shape);
  return shape;
}

void check_values(const Fp4Shape& shape, DType dtype, float global_scale) {
  check_value_type(dtype);
  if (shape.format == Format::mxfp4 && global_scale != 1.0F) {
    reject("mxfp4 has no global scale, but {} was given; leave it at 1 or use nvfp4", global_scale);
  }
  check_global_scale(global_scale);
}

void check_gate_layouts(const Fp4Shape& shape, const RepackOptions& options) {
  if (name_of(options.gate_layout) == name_of(options.new_gate_layout)) return;
  for (const GateLayout layout : {options.gate_layout, options.new_gate_layout}) {
    const std::int64_t unit = 2 * gate_run(layout, 2);
    if (shape.rows % unit != 0) {
      reject("the gate layout {} needs a multiple of {} rows, not {}", name_of(layout), unit, shape.rows);
    }
  }
}

// The input's line that becomes this line of the output.
std::int64_t line_before_repack(const Fp4Shape& shape, const RepackOptions& options, std::int64_t line) {
  if (options.gate_layout == options.new_gate_layout) return line;
  const std::int64_t row = line % shape.rows;
  const std::int64_t from = gate_run(options.gate_layout, shape.rows);
  const std::int64_t to = gate_run(options.new_gate_layout, shape.rows);
  return line - row + gate_row(row / (2 * to) * to + row % to, from) + row / to % 2 * from;
}

void read_column_major(const Fp4Shape& shape, const void* scales, std::int64_t line, Bytes& row) {
  const auto* first =
      static_cast<const std::uint8_t*>(scales) + line / shape.rows * scale_matrix_bytes(shape) + line % shape.rows;
  for (std::int64_t block = 0; block < std::ssize(row); ++block) row[block] = first[block * shape.rows];
}

}  // namespace

std::size_t input_scale_bytes(const Fp4Shape& shape) {
  return (shape.l - 1) * scale_matrix_bytes(shape) +
         scale_bytes_read(shape.scale_layout, (shape.l - 1) * stacked_rows(shape) + shape.rows, blocks_per_row(shape));
}

std::int64_t scale_at(const Fp4Shape& shape, std::int64_t batch, std::int64_t row, std::int64_t block) {
  const Tiling& tiling = scale_tiling(shape.scale_layout);
  return batch * scale_matrix_bytes(shape) +
         tiling.row_offset(batch * stacked_rows(shape) + row, blocks_per_row(shape)) + tiling.column_offset(block);
}

void Fp4Row::read(const Fp4Shape& shape, const void* code_buffer, const void* scale_buffer, std::int64_t line) {
  const auto [batch, row] = std::div(line, shape.rows);
  if (code_buffer != nullptr) {
    read_code_row(shape.layout, static_cast<const std::uint8_t*>(code_buffer) + batch * code_matrix_bytes(shape), row,
                  codes);
  }
  if (scale_buffer == nullptr) return;
  const std::uint8_t* const first = static_cast<const std::uint8_t*>(scale_buffer) + scale_at(shape, batch, row, 0);
  const Tiling& tiling = scale_tiling(shape.scale_layout);
  for (std::int64_t block = 0; block < std::ssize(scales); ++block) scales[block] = first[tiling.column_offset(block)];
}

void Fp4Row::write(const Fp4Shape& shape, void* code_buffer, void* scale_buffer, std::int64_t line) const {
  const auto [batch, row] = std::div(line, shape.rows);
  if (code_buffer != nullptr) {
    write_code_row(shape.layout, static_cast<std::uint8_t*>(code_buffer) + batch * code_matrix_bytes(shape), row,
                   codes);
  }
  if (scale_buffer == nullptr) return;
  std::uint8_t* const first = static_cast<std::uint8_t*>(scale_buffer) + scale_at(shape, batch, row, 0);
  const Tiling& tiling = scale_tiling(shape.scale_layout);
  for (std::int64_t block = 0; block < std::ssize(scales); ++block) first[tiling.column_offset(block)] = scales[block];
}

std::size_t code_buffer_bytes(const Fp4Shape& shape) { return code_matrix_bytes(resolved(shape)) * shape.l; }
std::size_t scale_buffer_bytes(const Fp4Shape& shape) {
  const Fp4Shape concrete = resolved(shape);
  if (!is_stacked(concrete.scale_layout)) return scale_matrix_bytes(concrete) * shape.l;
  return scale_bytes(concrete.scale_layout, shape.l * shape.rows, blocks_per_row(shape));
}

Quantisation check_quantise(const Fp4Shape& shape, const void* values, const void* codes, const void* scales,
                            const QuantiseOptions& options, const Target* target) {
  const Fp4Shape concrete = resolved(shape, target);
  check_values(shape, options.dtype, options.global_scale);
  const bool is_mx = shape.format == Format::mxfp4;
  const Rule rule = options.rule.value_or(is_mx ? Rule::even : Rule::modelopt);
  if (const auto name = name_of(rule); format_of(rule) != shape.format) {
    reject("the rule {} is not for {}; use {}", name, name_of(shape.format),
           is_mx ? "even, floor, rceil or ceil" : "modelopt or vllm");
  }
  if (is_mx && options.global_scale_device != nullptr)
    reject("mxfp4 has no global scale; leave global_scale_device null");

  const ValueRows rows = value_rows(shape.l * shape.rows, bytes_of(options.dtype, shape.k), options.row_stride);
  check_regions({{"values", values, rows.extent, false},
                 {"codes", codes, code_buffer_bytes(shape), true},
                 {"scales", scales, scale_buffer_bytes(concrete), true}});
  return {concrete, rule, rows.stride};
}

void check_dequantise(const Fp4Shape& shape, const void* codes, const void* scales, const void* values,
                      const DequantiseOptions& options) {
  check_shape(shape);
  check_values(shape, options.dtype, options.global_scale);
  const std::size_t value_bytes = bytes_of(options.dtype, shape.l * shape.rows * shape.k);
  check_regions({{"codes", codes, code_buffer_bytes(shape), false},
                 {"scales", scales, input_scale_bytes(shape), false},
                 {"values", values, value_bytes, true}});
}

Fp4Shape check_repack(const Fp4Shape& shape, const void* codes, const void* scales, const void* new_codes,
                      const void* new_scales, const RepackOptions& options, const Target* target) {
  check_shape(shape);
  if (options.column_major_scales && shape.scale_layout != Layout::plain) {
    reject("only plain scales can be column-major, not {} ones", name_of(shape.scale_layout));
  }
  check_gate_layouts(shape, options);
  const bool with_scales = scales != nullptr || new_scales != nullptr;
  const bool with_codes = codes != nullptr || new_codes != nullptr || !with_scales;
  const Fp4Shape to =
      resolved(with_layouts(shape, options.layout, options.scale_layout), with_codes && with_scales ? target : nullptr);
  const std::size_t code_bytes = with_codes ? code_buffer_bytes(shape) : 0;
  check_regions({{"codes", codes, code_bytes, false},
                 {"scales", scales, with_scales ? input_scale_bytes(shape) : 0, false},
                 {"new_codes", new_codes, code_bytes, true},
                 {"new_scales", new_scales, with_scales ? scale_buffer_bytes(to) : 0, true}});
  // A part that is left out keeps its layout.
  return with_layouts(shape, with_codes ? to.layout : shape.layout,
                      with_scales || shape.rows == 0 ? to.scale_layout : shape.scale_layout);
}

void dequantise(const Fp4Shape& shape, const void* codes, const void* scales, void* values,
                const DequantiseOptions& options) {
  check_dequantise(shape, codes, scales, values, options);
  std::int64_t index = 0;
  const int size = block_size(shape.format);
  Fp4Row row(shape);
  for (std::int64_t line = 0; line < shape.l * shape.rows; ++line) {
    row.read(shape, codes, scales, line);
    for (std::int64_t first = 0; first < shape.k; first += size) {
      const float factor = scale_value(shape.format, row.scales[first / size]) * options.global_scale;
      for (std::int64_t i = first; i < first + size; ++i) {
        store_value(options.dtype, values, index++, kE2m1Values[row.codes[i / 2] >> (i % 2 * 4) & 15] * factor);
      }
    }
  }
}

Fp4Shape repack(const Fp4Shape& shape, const void* codes, const void* scales, void* new_codes, void* new_scales,
                const RepackOptions& options) {
  const Fp4Shape to = check_repack(shape, codes, scales, new_codes, new_scales, options);
  if (new_scales != nullptr) std::memset(new_scales, 0, scale_buffer_bytes(to));
  Fp4Row row(shape);
  for (std::int64_t line = 0; line < shape.l * shape.rows; ++line) {
    const std::int64_t source = line_before_repack(shape, options, line);
    row.read(shape, codes, options.column_major_scales ? nullptr : scales, source);
    if (options.column_major_scales && scales != nullptr) read_column_major(shape, scales, source, row.scales);
    row.write(to, new_codes, new_scales, line);
  }
  return to;
}

Fp4Tensor make_fp4_tensor(const Fp4Shape& shape) {
  return {resolved(shape), Bytes(code_buffer_bytes(shape)), Bytes(scale_buffer_bytes(shape))};
}

Fp4Tensor quantised(const Fp4Shape& shape, const void* values, const QuantiseOptions& options) {
  Fp4Tensor tensor = make_fp4_tensor(shape);
  quantise(shape, values, tensor.codes.data(), tensor.scales.data(), options);
  return tensor;
}

Fp4Tensor repacked(const Fp4Tensor& tensor, Layout layout, Layout scale_layout) {
  const Fp4Shape& from = tensor.shape;
  Fp4Tensor result = make_fp4_tensor(with_layouts(from, layout, scale_layout));
  repack(from, tensor.codes.data(), tensor.scales.data(), result.codes.data(), result.scales.data(),
         {.layout = layout, .scale_layout = scale_layout});
  return result;
}

void poison_padding(const Fp4Shape& shape, Bytes& scales) {
  Bytes poisoned(scales.size(), nan_scale(shape.format));
  Fp4Row row(shape);
  for (std::int64_t line = 0; line < shape.l * shape.rows; ++line) {
    row.read(shape, nullptr, scales.data(), line);
    row.write(shape, nullptr, poisoned.data(), line);
  }
  scales = std::move(poisoned);
}

}  // namespace fp4jit
