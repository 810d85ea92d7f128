// Quantising, dequantising and repacking, into tensors that Python has made. Host tensors take the host forms.
#include <nanobind/stl/string_view.h>

#include <algorithm>

#include "base/error.hpp"
#include "codegen/registry.hpp"
#include "core/given_scales.hpp"
#include "core/names.hpp"
#include "core/tensors.hpp"
#include "dispatch/dispatcher.hpp"
#include "python/extras.hpp"
#include "python/factors.hpp"
#include "python/fp8_operand.hpp"
#include "python/session.hpp"

namespace fp4jit::python {
namespace {

constexpr Fp4Names kInput{"x", "x.codes", "x.scales"};
constexpr Fp4Names kOutput{"out", "out.codes", "out.scales"};

// Plain matrices that follow each other are one matrix, which has no limit on batches.
bool merges(const Fp4Operand& operand) {
  return operand.shape.layout == Layout::plain && operand.shape.scale_layout == Layout::plain &&
         is_contiguous(operand.scales);
}

Leading leading_if(bool merged) { return merged ? Leading::rows : Leading::batches; }

// Conversions take no strides on the FP4 side, and write all of the scales' padding.
void measure_dense(Fp4Operand& operand, Leading leading, Access access) {
  measure(operand, leading);
  require_contiguous(operand.codes);
  if (access == Access::write) require_contiguous(operand.scales);
  const Fp4Shape& shape = operand.shape;
  const ScaleGrid grid = scale_grid_of(shape);
  const bool stacked = is_stacked(shape.scale_layout);
  const std::int64_t bytes = stacked ? element_count(operand.scales.sizes()) : operand.strides.scale_batch;
  if (shape.rows == 0 || bytes == grid.rows * grid.columns) return;
  if (shape.scale_layout == Layout::plain) refuse_strides(operand.scales, "no gaps between its matrices");
  if ((shape.l > 1 && !stacked) || access == Access::write) {
    reject("{} has shape {}; expected [{}, {}] for {}", operand.scales.name, shape_text(operand.scales.sizes()),
           grid.rows, grid.columns, stacked ? "all the rows" : "each matrix");
  }
}

template <typename OnHost, typename OnDevice>
void convert(const Tensor& first, OnHost on_host, OnDevice on_device) {
  const Handle* handle = first.place.kind == Place::host ? nullptr : &handle_for(first);
  const Stream stream = current_stream(first);
  const nb::gil_scoped_release unlocked;
  if (handle == nullptr) {
    on_host();
  } else {
    on_device(*handle, stream);
  }
}

void quantise_into(nb::handle x, nb::handle out, nb::handle rule) {
  const Tensor values = read_tensor(x, "x");
  QuantiseOptions options{.dtype = value_dtype(values)};
  Fp4Operand to = read_fp4(out, kOutput, Access::write);
  require_same_place(to.codes, values);
  measure_dense(to, leading_if(merges(to)), Access::write);
  require_shape(values, to.codes.leading(1), to.shape.k, "to match out.codes");
  if (!rule.is_none()) options.rule = read_name<Rule>(rule, "", "rule");
  options.global_scale = to.global_scale;
  options.row_stride = rows_of(values, Leading::rows).row_stride;
  convert(
      values, [&] { quantise(to.shape, values.data, to.codes.data, to.scales.data, options); },
      [&](const Handle& handle, Stream stream) {
        quantise(handle, to.shape, values.data, to.codes.data, to.scales.data, options, stream);
      });
}

void quantise_into_fp8(nb::handle x, nb::handle out) {
  const Tensor values = read_tensor(x, "x");
  const Fp8Operand to = read_fp8(out, kOutput, Access::write);
  require_same_place(to.codes, values);
  require_shape(to.codes, values.leading(1), values.sizes().back(), "the shape of x");
  require_contiguous(to.codes);
  const GlobalScale scale =
      to.static_scale.is_valid() ? read_global_scale(to.static_scale, "scale", values) : GlobalScale{};
  const Matrices given = rows_of(values, Leading::rows);
  const Fp8Options options{value_dtype(values), to.rule, scale.number, data_of<float>(scale.device), given.row_stride};
  convert(
      values, [&] { quantize_fp8(given.rows, given.columns, values.data, to.codes.data, to.scales.data, options); },
      [&](const Handle& handle, Stream stream) {
        quantize_fp8(handle, given.rows, given.columns, values.data, to.codes.data, to.scales.data, options, stream);
      });
}

void dequantise_into(nb::handle x, nb::handle out) {
  Fp4Operand from = read_fp4(x, kInput);
  measure_dense(from, leading_if(merges(from)), Access::read);
  const Tensor values = read_tensor(out, "out", Access::write);
  const DequantiseOptions options{.dtype = value_dtype(values), .global_scale = from.global_scale};
  require_same_place(values, from.codes);
  require_shape(values, from.codes.leading(1), from.shape.k, "the shape of x");
  require_contiguous(values);
  // Before the scales are copied, after which `out` could overlap them unseen.
  if (from.column_major_scales) check_dequantise(from.shape, from.codes.data, from.scales.data, values.data, options);
  make_scales_row_major(from, current_stream(from.codes));
  convert(
      from.codes, [&] { dequantise(from.shape, from.codes.data, from.scales.data, values.data, options); },
      [&](const Handle& handle, Stream stream) {
        dequantise(handle, from.shape, from.codes.data, from.scales.data, values.data, options, stream);
      });
}

void repack_into(nb::handle x, nb::handle out, nb::handle gate_layout, nb::handle new_gate_layout) {
  Fp4Operand from = read_fp4(x, kInput);
  Fp4Operand to = read_fp4(out, kOutput, Access::write);
  const auto order = read_name<GateLayout>(gate_layout, "", "gate_layout");
  const auto new_order = read_name<GateLayout>(new_gate_layout, "", "gate_layout");
  const Leading leading = leading_if(merges(from) && merges(to) && order == new_order);
  measure_dense(from, leading, Access::read);
  require_same_place(to.codes, from.codes);
  require_shape(to.codes, from.codes.leading(1), from.shape.k / 2, "the shape of x.codes");
  measure_dense(to, leading, Access::write);
  const RepackOptions options{to.shape.layout, to.shape.scale_layout, from.column_major_scales, order, new_order};
  convert(
      from.codes,
      [&] { repack(from.shape, from.codes.data, from.scales.data, to.codes.data, to.scales.data, options); },
      [&](const Handle& handle, Stream stream) {
        repack(handle, from.shape, from.codes.data, from.scales.data, to.codes.data, to.scales.data, options, stream);
      });
}

const Target& target_of(const Tensor& tensor) {
  return Internals::dispatcher(handle_for(tensor)).device().info().target;
}

// The one place where Python resolves `native`: for the GPU that holds `like`, unless that is None.
nb::tuple concrete_layouts(std::int64_t rows, std::int64_t k, nb::handle layout, nb::handle scale_layout,
                           nb::handle like) {
  const Target* target = nullptr;
  if (!like.is_none()) {
    const Tensor tensor = read_tensor(like, "x");
    if (tensor.place.kind != Place::host) target = &target_of(tensor);
  }
  const Layouts layouts = resolve_native(
      {read_name<Layout>(layout, "", "layout"), read_name<Layout>(scale_layout, "", "scale_layout")}, rows, k, target);
  return nb::make_tuple(name_of(layouts.codes), name_of(layouts.scales));
}

// Whether products on the device that holds `codes` refuse their layout.
bool is_foreign(nb::handle codes, nb::handle layout) {
  const Tensor tensor = read_tensor(codes, "codes");
  if (tensor.place.kind == Place::host && !simulates()) return false;
  const Target& target = target_of(tensor);
  return std::ranges::none_of(families_for(target), [&](const Family* family) {
    return family->reads(read_name<Layout>(layout, "", "layout"));
  });
}

nb::tuple scale_tile(nb::handle scale_layout) {
  const auto layout = read_name<Layout>(scale_layout, "", "scale_layout");
  const ScaleGrid tile = padded_scale_grid(layout, 1, 1);
  return nb::make_tuple(tile.rows, tile.columns, is_stacked(layout));
}

// These two check the dtypes as well.
nb::list values_shape(nb::handle x) {
  const Tensor values = read_tensor(x, "x");
  value_dtype(values);
  return list_of(values.sizes());
}

nb::list fp4_shape(nb::handle x) {
  Fp4Operand operand = read_fp4(x, kInput);
  measure(operand, Leading::batches);
  return list_of(joined(operand.codes.leading(1), operand.shape.k));
}

}  // namespace

void bind_conversions(nb::module_& module) {
  const auto any = nb::arg().none();
  module.def("quantize", quantise_into, any, any, any);
  module.def("quantize_fp8", quantise_into_fp8, any, any);
  module.def("dequantize", dequantise_into, any, any);
  module.def("repack", repack_into, any, any, any, any);
  module.def("concrete_layouts", concrete_layouts, nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none());
  module.def("is_foreign", is_foreign);
  module.def("scale_tile", scale_tile);
  module.def("values_shape", values_shape, any);
  module.def("fp4_shape", fp4_shape, any);
  module.def("default_global_scale", default_global_scale);
  module.def("block_size", [](nb::handle format) { return block_size(read_name<Format>(format, "", "format")); });

  module.def("format_of", [](nb::handle op) { return name_of(format_of(read_name<Op>(op, "", "op"))); });
}

}  // namespace fp4jit::python
