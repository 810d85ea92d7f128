// Where each byte of a weight or scale matrix lies. Every offset is a row's part plus a column's part,
// so a lane forms its row's address once.
#pragma once
#include "common/prelude.hip"

// `row_stride` is the bytes per row: K / 2 in the aiter layout.
template <Layout kLayout>
CONSTEXPR i64 weight_row_offset(u32 row, i64 row_stride) {
  if constexpr (kLayout == Layout::aiter) return (row & ~15u) * row_stride + row % 16 * 16;
  return row * row_stride;
}

template <Layout kLayout>
CONSTEXPR u32 weight_byte_offset(u32 byte) {
  if constexpr (kLayout == Layout::aiter) return byte / 16 * 256 + byte % 16;
  return byte;
}

template <Layout kLayout>
CONSTEXPR i64 scale_row_offset(u32 row, int columns) {
  if constexpr (kLayout == Layout::aiter) {
    return static_cast<i64>(row / 32) * (32 * round_up(columns, 8)) + (row % 16 * 4 + row / 16 % 2);
  }
  if constexpr (kLayout == Layout::blocked) {
    return static_cast<i64>(row / 128) * (128 * round_up(columns, 4)) + (row % 32 * 16 + row / 32 % 4 * 4);
  }
  return static_cast<i64>(row) * columns;
}

template <Layout kLayout>
CONSTEXPR u32 scale_column_offset(u32 column) {
  if constexpr (kLayout == Layout::aiter) return column / 8 * 256 + column % 4 * 64 + column / 4 % 2 * 2;
  if constexpr (kLayout == Layout::blocked) return column / 4 * 512 + column % 4;
  return column;
}
