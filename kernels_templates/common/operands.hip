// Addresses of operand rows. A row beyond its matrix becomes the last row: what it yields is never stored,
// and no padding is ever read.
#pragma once
#include "common/layouts.hip"
#include "common/problem.hip"

// Column offsets from common/layouts.hip are added to these.
struct Row {
  const u8* values;
  const u8* scales;  // only for FP4
};

DEVICE Row weight_row(const KernelArguments& args, int batch, int n) {
  const u32 row = lesser(n, rows_n(args) - 1);
  const i64 stride = kWeightLayout == Layout::plain ? args.b_row_stride : kK / 2;
  return {args.b + batch * args.b_batch_stride + weight_row_offset<kWeightLayout>(row, stride),
          args.b_scale + batch * args.b_scale_batch_stride + scale_row_offset<kWeightScaleLayout>(row, kScaleColumns)};
}

DEVICE Row activation_row(const KernelArguments& args, int batch, int m) {
  const u32 row = lesser(m, rows_m(args) - 1);
  return {args.a + batch * args.a_batch_stride + row * args.a_row_stride,
          args.a_scale + batch * args.a_scale_batch_stride + scale_row_offset<kAScaleLayout>(row, kScaleColumns)};
}

DEVICE float activation_global_scale(const KernelArguments& args) {
  return args.a_global_scale_device ? *args.a_global_scale_device : args.a_global_scale;
}
