// Addresses of a tile's operand rows.
#pragma once
#include "common/layouts.hip"
#include "common/tile.hip"

// Column offsets from common/layouts.hip are added to these.
struct Row {
  const u8* values;
  const u8* scales;  // only for FP4
};

// Only plain weights can have a stride of the caller's.
DEVICE i64 weight_row_stride(const KernelArguments& args) {
  return kWeightLayout == Layout::plain ? args.b_row_stride : kK / 2;
}

// Stacked scales of an expert can start in the middle of a tile of their layout.
constexpr bool kScalesMayStraddle = kGrouped && kWeightScaleLayout == Layout::aiter && kCompiledN % 32 != 0;

// For a row of the matrix that exists.
DEVICE Row weights_at(const KernelArguments& args, const Tile& tile, u32 row) {
  u32 scale_row = row;
  if constexpr (kScalesMayStraddle) scale_row += tile.expert * experts_of(args).stacked_rows;
  return {tile.inputs.b + code_row_offset<kWeightLayout>(row, weight_row_stride(args)),
          tile.inputs.b_scale + scale_row_offset<kWeightScaleLayout>(scale_row, kWeightScaleColumns)};
}

DEVICE Row weight_row(const KernelArguments& args, const Tile& tile, int column) {
  return weights_at(args, tile, tile.weight_row(column));
}

DEVICE Row activation_row(const KernelArguments& args, const Tile& tile, int index) {
  const u32 row = tile.input_row(index);
  return {tile.inputs.a + row * args.a_row_stride,
          tile.inputs.a_scale + scale_row_offset<kAScaleLayout>(row, kAScaleColumns)};
}

// Where A's rows have one.
DEVICE float row_factor(const Tile& tile, int index) {
  return reinterpret_cast<const float*>(tile.inputs.a_scale)[tile.input_row(index)];
}
