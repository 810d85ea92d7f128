// Where each byte of a matrix of codes or scales lies. A layout is one description, which the host follows here and the
// generator hands to kernels. docs/formats.md draws the layouts.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>

#include "core/target.hpp"
#include "fp4jit/types.hpp"

namespace fp4jit {

// One digit of a row's or a column's number: it counts to `count`, a power of two, and each unit is `stride` bytes.
struct Digit {
  int count = 1;
  int stride = 0;
};

// The least digit first.
using Digits = std::array<Digit, 3>;

// A matrix is whole tiles, row of tiles by row of tiles. The digits place a byte within its tile.
struct Tiling {
  Digits row;
  Digits column;

  [[nodiscard]] constexpr int rows() const { return row[0].count * row[1].count * row[2].count; }
  [[nodiscard]] constexpr int columns() const { return column[0].count * column[1].count * column[2].count; }

  // A byte's offset is the sum of these two.
  [[nodiscard]] std::int64_t row_offset(std::int64_t index, std::int64_t matrix_columns) const;
  [[nodiscard]] std::int64_t column_offset(std::int64_t index) const;
};

// For each bit of a row's 16 bytes of codes, where among them it goes.
using BitPlaces = std::array<std::uint8_t, 128>;

struct LayoutSpec {
  std::optional<Tiling> codes;            // whose columns are bytes; such a matrix has no padding
  int k_multiple = 1;                     // that codes need
  const BitPlaces* bit_places = nullptr;  // applied before the tiling, which must then keep words of 4 bytes whole
  std::optional<Tiling> scales;
  int padded_scale_rows = 1;  // a buffer's rows are a multiple of this, and of a tile's
  bool is_pair = false;       // weights have it for both their codes and their scales, or for neither
  bool stacked = false;       // the rows of all batches are one matrix
};

// Throws for `native`, which is an alias.
const LayoutSpec& spec_of(Layout layout);

inline bool is_pair(Layout layout) { return layout != Layout::native && spec_of(layout).is_pair; }

inline bool is_stacked(Layout layout) { return layout != Layout::native && spec_of(layout).stacked; }

// Each throws unless the layout is concrete and can hold such a matrix.
void check_weight_layout(Layout layout, std::int64_t rows, std::int64_t k);
void check_scale_layout(Layout layout);

struct Layouts {
  Layout codes;
  Layout scales;
};

// `native` becomes a concrete layout; the others stay. Without a target, it becomes one that every chip reads.
Layouts resolve_native(Layouts wanted, std::int64_t rows, std::int64_t k, const Target* target);

// One row's codes, two to a byte and in the order of K, from and to their places in a matrix.
void read_code_row(Layout layout, const std::uint8_t* matrix, std::int64_t row, std::span<std::uint8_t> codes);
void write_code_row(Layout layout, std::uint8_t* matrix, std::int64_t row, std::span<const std::uint8_t> codes);

// Throws for a layout that holds no scales.
const Tiling& scale_tiling(Layout layout);

struct ScaleGrid {
  std::int64_t rows;
  std::int64_t columns;
};

ScaleGrid padded_scale_grid(Layout layout, std::int64_t rows, std::int64_t columns);

// One scale matrix with all its padding, which is also the distance between dense batches.
std::int64_t scale_bytes(Layout layout, std::int64_t rows, std::int64_t columns);

// The part of it that kernels may read, which is its tiles: engines pad `aiter` scales no further.
std::int64_t scale_bytes_read(Layout layout, std::int64_t rows, std::int64_t columns);

}  // namespace fp4jit
