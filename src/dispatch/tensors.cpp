// The device forms of fp4jit/tensors.hpp: one launch each.
#include "core/tensors.hpp"

#include <array>

#include "base/error.hpp"
#include "codegen/conversion.hpp"
#include "codegen/utility.hpp"
#include "common/rows_arguments.hip"
#include "core/fp8.hpp"
#include "dispatch/dispatcher.hpp"
#include "kernel/fp4_buffers.hpp"

namespace fp4jit {
namespace {

constexpr std::uintptr_t kWidestAccess = 16;

void check_aligned(std::string_view name, const void* pointer, std::uintptr_t alignment = kWidestAccess) {
  if (reinterpret_cast<std::uintptr_t>(pointer) % alignment != 0) {
    reject("the pointer {} = {} is misaligned; it must be a multiple of {} bytes", name, pointer, alignment);
  }
}

void check_codes_aligned(std::string_view name, const void* codes, Format format) {
  check_aligned(name, codes, block_size(format) / 2);
}

void check_stride_aligned(std::int64_t rows, std::int64_t row_stride) {
  if (rows > 1 && row_stride % kWidestAccess != 0) {
    reject("row_stride = {} is misaligned; it must be a multiple of {} bytes", row_stride, kWidestAccess);
  }
}

const Target* target_of(const Handle& handle) { return &Internals::dispatcher(handle).device().info().target; }

Function kernel_for(Dispatcher& dispatcher, const Conversion& conversion) {
  const auto digit = [](auto field) { return static_cast<char>('0' + static_cast<int>(field)); };
  const std::array key{digit(conversion.kind),         digit(conversion.format),       digit(conversion.rule),
                       digit(conversion.value_dtype),  digit(conversion.input_codes),  digit(conversion.input_scales),
                       digit(conversion.output_codes), digit(conversion.output_scales)};
  return dispatcher.kernels().utility({key.data(), key.size()}, "fp4jit_convert",
                                      [&] { return conversion_source(conversion); });
}

void convert(const Handle& handle, const Conversion& conversion, const Fp4Shape& shape, TensorArguments arguments,
             Stream stream) {
  if (shape.rows == 0) return;
  const std::int64_t earlier_rows = (shape.l - 1) * arguments.output.stacked_rows;
  ScaleGrid grid = padded_scale_grid(conversion.output_scales, earlier_rows + shape.rows, blocks_per_row(shape));
  grid.rows -= earlier_rows;
  if (grid.rows * grid.columns > std::int64_t{1} << 31) {
    fail(ErrorCode::unsupported, "a matrix of {} x {} has more than 2^31 blocks; convert its rows in parts", shape.rows,
         shape.k);
  }
  arguments.rows = static_cast<int>(shape.rows);
  arguments.batches = static_cast<int>(shape.l);
  arguments.blocks = static_cast<int>(blocks_per_row(shape));
  arguments.padded_rows = static_cast<int>(grid.rows);
  arguments.padded_blocks = static_cast<int>(grid.columns);
  Dispatcher& dispatcher = Internals::dispatcher(handle);
  dispatcher.device().launch({.function = kernel_for(dispatcher, conversion),
                              .grid_x = static_cast<std::uint32_t>(ceil_div(grid.rows * grid.columns, kUtilityThreads)),
                              .grid_y = static_cast<std::uint32_t>(shape.l),
                              .threads = kUtilityThreads,
                              .arguments = std::as_bytes(std::span(&arguments, 1))},
                             stream);
}

}  // namespace

Fp4Shape quantise(const Handle& handle, const Fp4Shape& shape, const void* values, void* codes, void* scales,
                  const QuantiseOptions& options, Stream stream) {
  const Quantisation call = check_quantise(shape, values, codes, scales, options, target_of(handle));
  check_aligned("values", values);
  check_codes_aligned("codes", codes, shape.format);
  check_aligned("global_scale_device", options.global_scale_device, sizeof(float));
  check_stride_aligned(shape.l * shape.rows, call.row_stride);
  convert(handle,
          {.kind = Conversion::Kind::quantise,
           .format = shape.format,
           .rule = call.rule,
           .value_dtype = options.dtype,
           .output_codes = call.shape.layout,
           .output_scales = call.shape.scale_layout},
          shape,
          {.output = fp4_buffers(call.shape, codes, scales),
           .values = kernel_pointer(values),
           .value_row_stride = call.row_stride,
           .global_scale_device = options.global_scale_device,
           .global_scale = options.global_scale},
          stream);
  return call.shape;
}

void quantize_fp8(const Handle& handle, std::int64_t rows, std::int64_t k, const void* values, void* codes,
                  void* scales, const Fp8Options& options, Stream stream) {
  const std::int64_t row_stride = check_quantise_fp8(rows, k, values, codes, scales, options);
  check_aligned("values", values);
  check_aligned("codes", codes);
  check_aligned("scales", scales, options.rule == Rule::token ? sizeof(float) : 1);
  check_aligned("global_scale_device", options.global_scale_device, sizeof(float));
  check_stride_aligned(rows, row_stride);
  if (rows == 0) return;
  const RowsArguments arguments{.given = kernel_pointer(values),
                                .row_stride = row_stride,
                                .taken = kernel_pointer(codes),
                                .taken_scales = kernel_pointer(scales),
                                .global_scale_device = options.global_scale_device,
                                .global_scale = options.global_scale,
                                .rows = static_cast<int>(rows)};
  Dispatcher& dispatcher = Internals::dispatcher(handle);
  const std::string key = fmt::format("{} {} {}", k, static_cast<int>(options.dtype), static_cast<int>(options.rule));
  const Function function = dispatcher.kernels().utility(
      key, "fp4jit_take", [&] { return fp8_quantiser_source(k, options.dtype, options.rule); });
  dispatcher.device().launch({.function = function,
                              .grid_x = converting_groups(rows, rows_converted_together(k)),
                              .threads = kConvertingThreads,
                              .arguments = std::as_bytes(std::span(&arguments, 1))},
                             stream);
}

void dequantise(const Handle& handle, const Fp4Shape& shape, const void* codes, const void* scales, void* values,
                const DequantiseOptions& options, Stream stream) {
  check_dequantise(shape, codes, scales, values, options);
  check_codes_aligned("codes", codes, shape.format);
  check_aligned("values", values);
  convert(handle,
          {.kind = Conversion::Kind::dequantise,
           .format = shape.format,
           .value_dtype = options.dtype,
           .input_codes = shape.layout,
           .input_scales = shape.scale_layout},
          shape,
          {.input = fp4_buffers(shape, codes, scales),
           .values = kernel_pointer(values),
           .value_row_stride = bytes_of(options.dtype, shape.k),
           .global_scale = options.global_scale},
          stream);
}

Fp4Shape repack(const Handle& handle, const Fp4Shape& shape, const void* codes, const void* scales, void* new_codes,
                void* new_scales, const RepackOptions& options, Stream stream) {
  const Fp4Shape to = check_repack(shape, codes, scales, new_codes, new_scales, options, target_of(handle));
  check_codes_aligned("codes", codes, shape.format);
  check_codes_aligned("new_codes", new_codes, shape.format);
  convert(handle,
          {.kind = Conversion::Kind::repack,
           .format = shape.format,
           .input_codes = shape.layout,
           .input_scales = shape.scale_layout,
           .output_codes = to.layout,
           .output_scales = to.scale_layout},
          shape,
          {.input = fp4_buffers(shape, codes, scales),
           .output = fp4_buffers(to, new_codes, new_scales),
           .column_major_scales = options.column_major_scales ? 1 : 0,
           .input_gate_run = static_cast<int>(gate_run(options.gate_layout, shape.rows)),
           .output_gate_run = static_cast<int>(gate_run(options.new_gate_layout, shape.rows))},
          stream);
  return to;
}

}  // namespace fp4jit
