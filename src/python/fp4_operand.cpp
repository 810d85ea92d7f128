#include "python/fp4_operand.hpp"

#include <algorithm>
#include <cmath>

#include "base/error.hpp"
#include "core/given_scales.hpp"
#include "core/names.hpp"
#include "core/tensors.hpp"
#include "python/session.hpp"

namespace fp4jit::python {
namespace {

struct Fields {
  nb::handle codes = interned("codes"), scales = interned("scales"), format = interned("format"),
             layout = interned("layout"), scale_layout = interned("scale_layout"),
             global_scale = interned("global_scale");
};

void measure_plain_scales(Fp4Operand& operand, Leading leading) {
  const Tensor& scales = operand.scales;
  const std::int64_t blocks = blocks_per_row(operand.shape);
  require_shape(scales, operand.codes.leading(1), blocks,
                operand.shape.format == Format::mxfp4 ? "one plain mxfp4 scale for every 16 bytes of codes"
                                                      : "one plain nvfp4 scale for every 8 bytes of codes");
  const Matrices grid = matrices_of(scales, leading);
  operand.strides.scale_batch = grid.batch_stride;
  if (grid.column_stride == 1 && grid.row_stride == blocks) return;
  operand.column_major_scales = grid.row_stride == 1 && grid.column_stride == grid.rows &&
                                (grid.batches == 1 || grid.batch_stride == grid.rows * blocks);
  if (!operand.column_major_scales) refuse_strides(scales, "row-major or column-major matrices with no gaps");
  operand.strides.scale_batch = grid.rows * blocks;
}

void measure_shuffled_scales(Fp4Operand& operand) {
  const Tensor& scales = operand.scales;
  const Fp4Shape& shape = operand.shape;
  const Sizes batch_axes = operand.codes.leading(2);
  require_contiguous(scales);
  const ScaleGrid grid = scale_grid_of(shape);
  const bool stacked = is_stacked(shape.scale_layout);
  switch (fit_of_shuffled_scales(shape, batch_axes, scales.sizes())) {
    case ScaleFit::fits: break;
    case ScaleFit::wrong_size:
      reject("{} has shape {}; expected [{}, {}] for {} of codes {} under the scale layout {}", scales.name,
             shape_text(scales.sizes()), grid.rows, grid.columns, stacked ? "all the rows" : "each matrix",
             shape_text(operand.codes.sizes()), name_of(shape.scale_layout));
    case ScaleFit::batches_unclear:
      reject(
          "{} has shape {}; expected {}, since each matrix of codes {} has {} scales of its own. If all the rows' "
          "scales were shuffled together, reshape the codes to two axes, or for experts name the layout aiter-stacked",
          scales.name, shape_text(scales.sizes()), shape_text(joined(joined(batch_axes, grid.rows), grid.columns)),
          shape_text(operand.codes.sizes()), name_of(shape.scale_layout));
  }
  operand.strides.scale_batch = stacked ? kDense : element_count(scales.sizes()) / shape.l;
}

}  // namespace

bool is_fp4_tensor(nb::handle object) {
  static PyObject* type = nullptr;
  return is_of_class(object, "Fp4Tensor", type);
}

Fp4Operand read_fp4(nb::handle object, const Fp4Names& names, Access access) {
  if (!is_fp4_tensor(object)) {
    wrong_type(fmt::format("{} is a {}; expected an fp4jit.Fp4Tensor(codes, scales)", names.whole,
                           nb::inst_name(object).c_str()));
  }
  static const Fields fields;
  const auto field = [&](nb::handle name) { return nb::getattr(object, name); };
  Fp4Operand operand{
      .codes = read_tensor(field(fields.codes), names.codes, access),
      .scales = read_tensor(field(fields.scales), names.scales, access),
      .shape = {.format = read_name<Format>(field(fields.format), names.whole, "format"),
                .layout = read_name<Layout>(field(fields.layout), names.whole, "layout"),
                .scale_layout = read_name<Layout>(field(fields.scale_layout), names.whole, "scale_layout")}};
  require_codes(operand.codes);
  require_scales(operand.scales, operand.shape.format);
  require_same_place(operand.scales, operand.codes);

  const nb::object global_scale = field(fields.global_scale);
  const bool is_number = nb::try_cast(global_scale, operand.global_scale);
  const bool is_mx = operand.shape.format == Format::mxfp4;
  const float value = operand.global_scale;
  if (!is_number || (is_mx ? value != 1.0F : !(std::isnormal(value) && value > 0))) {
    reject("{}.global_scale is {}; expected {}", names.whole, nb::repr(global_scale).c_str(),
           is_mx ? "1, since mxfp4 has none" : "a positive normal fp32 number");
  }
  return operand;
}

void measure(Fp4Operand& operand, Leading leading) {
  Fp4Shape& shape = operand.shape;
  const Tensor& codes = operand.codes;
  const Matrices matrices = rows_of(codes, leading);
  // The library has no empty batch, but it has empty matrices.
  shape.l = std::max<std::int64_t>(matrices.batches, 1);
  shape.rows = matrices.batches == 0 ? 0 : matrices.rows;
  shape.k = 2 * matrices.columns;
  operand.strides = {.row = matrices.row_stride, .batch = matrices.batch_stride};
  if (shape.k == 0 || shape.k % block_size(shape.format) != 0) {
    reject("{} has shape {}; expected rows of K/2 bytes, with K a multiple of {} for {}", codes.name,
           shape_text(codes.sizes()), block_size(shape.format), name_of(shape.format));
  }
  try {
    check_weight_layout(shape.layout, shape.rows, shape.k);
    check_scale_layout(shape.scale_layout);
  } catch (const Error& error) {
    reject("{}: {}", codes.name, error.what());
  }
  if (shape.layout != Layout::plain && matrices.row_stride != matrices.columns) {
    refuse_strides(codes, "no gaps between the rows of shuffled codes");
  }
  if (shape.scale_layout == Layout::plain) return measure_plain_scales(operand, leading);
  measure_shuffled_scales(operand);
}

void measure_experts(Fp4Operand& operand) {
  const Tensor& codes = operand.codes;
  if (codes.rank != 3 || codes.shape[0] == 0) {
    reject("{} has shape {}; expected [E, N, K/2], a matrix for each expert", codes.name, shape_text(codes.sizes()));
  }
  measure(operand, Leading::batches);
}

ScaleGrid scale_grid_of(const Fp4Shape& shape) {
  return padded_scale_grid(shape.scale_layout, (shape.l - 1) * stacked_rows(shape) + shape.rows, blocks_per_row(shape));
}

void make_scales_row_major(Fp4Operand& operand, Stream stream) {
  if (!operand.column_major_scales) return;
  Tensor copy = empty_like(operand.scales, operand.scales.sizes(), "uint8", operand.scales.name);
  const RepackOptions options{
      .layout = operand.shape.layout, .scale_layout = Layout::plain, .column_major_scales = true};
  if (copy.place.kind == Place::host) {
    repack(operand.shape, nullptr, operand.scales.data, nullptr, copy.data, options);
  } else {
    const Handle& handle = handle_for(copy);
    const nb::gil_scoped_release unlocked;
    repack(handle, operand.shape, nullptr, operand.scales.data, nullptr, copy.data, options, stream);
  }
  operand.scales = std::move(copy);
  operand.column_major_scales = false;
}

}  // namespace fp4jit::python
