#include "core/layouts.hpp"

#include <algorithm>
#include <bit>
#include <vector>

#include "base/error.hpp"
#include "core/bit_mover.hpp"
#include "core/names.hpp"

namespace fp4jit {
namespace {

constexpr LayoutSpec kPlain{.codes = Tiling{}, .scales = Tiling{}};

constexpr LayoutSpec kAiter{.codes = Tiling{.row = {{{16, 16}}}, .column = {{{16, 1}}}},
                            .k_multiple = 64,
                            .scales = Tiling{.row = {{{16, 4}, {2, 1}}}, .column = {{{4, 64}, {2, 2}}}},
                            .padded_scale_rows = 256};

constexpr LayoutSpec kAiterStacked{
    .scales = kAiter.scales, .padded_scale_rows = kAiter.padded_scale_rows, .stacked = true};

constexpr LayoutSpec kBlocked{.scales = Tiling{.row = {{{32, 16}, {4, 4}}}, .column = {{{4, 1}}}}};

// Word t gets the values 8j + 2t and 8j + 2t + 1, for j from 0 to 3. These are the places of their bits, the least
// first, from which kernels_templates/nvidia/sm90_widen.hip takes them.
constexpr BitPlaces kSm90BitPlaces = [] {
  constexpr std::array<std::array<std::uint8_t, 8>, 4> kInWord{{{6, 7, 8, 15, 22, 23, 24, 31},
                                                                {2, 3, 4, 11, 18, 19, 20, 27},
                                                                {28, 29, 30, 5, 12, 13, 14, 21},
                                                                {0, 1, 26, 9, 16, 17, 10, 25}}};
  BitPlaces places{};
  for (std::size_t bit = 0; bit < places.size(); ++bit) places[bit] = bit / 8 % 4 * 32 + kInWord[bit / 32][bit % 8];
  return places;
}();

// A tile of codes is 16 bytes for each lane 4g + t of a warp: word t of two chunks of the rows 2g and 2g + 1.
constexpr LayoutSpec kSm90V1{.codes = Tiling{.row = {{{2, 4}, {8, 64}}}, .column = {{{4, 1}, {4, 16}, {2, 8}}}},
                             .k_multiple = 64,
                             .bit_places = &kSm90BitPlaces,
                             .scales = Tiling{.row = {{{2, 1}, {8, 4}}}, .column = {{{2, 2}}}},
                             .is_pair = true};

// Takes the digits off `index`, which leaves the number of its tile.
std::int64_t offset_in_tile(const Digits& digits, std::int64_t& index) {
  std::int64_t offset = 0;
  for (const Digit& digit : digits) {
    offset += (index & (digit.count - 1)) * digit.stride;
    index >>= std::countr_zero(static_cast<unsigned>(digit.count));
  }
  return offset;
}

// Units are powers of two, so a warm call need not divide.
std::int64_t whole_units(std::int64_t count, std::int64_t unit) { return (count + unit - 1) & -unit; }

const Tiling& code_tiling(Layout layout) {
  const LayoutSpec& spec = spec_of(layout);
  if (!spec.codes) reject("the layout {} is for scales; weights are plain, aiter or sm90-v1", name_of(layout));
  return *spec.codes;
}

bool holds_codes(Layout layout, std::int64_t rows, std::int64_t k) {
  return rows % code_tiling(layout).rows() == 0 && k % spec_of(layout).k_multiple == 0;
}

// Calls visit(byte of the row, offset in the matrix, count) for each run of a row's bytes that stay neighbours.
template <typename Visit>
void for_each_run(Layout layout, std::int64_t row, std::int64_t row_bytes, const Visit& visit) {
  const Tiling& tiling = code_tiling(layout);
  const Digit& least = tiling.column[0];
  const std::int64_t run = tiling.rows() * tiling.columns() == 1 ? row_bytes : least.stride == 1 ? least.count : 1;
  const std::int64_t start = tiling.row_offset(row, row_bytes);
  for (std::int64_t byte = 0; byte < row_bytes; byte += run) visit(byte, start + tiling.column_offset(byte), run);
}

}  // namespace

std::int64_t Tiling::row_offset(std::int64_t index, std::int64_t matrix_columns) const {
  const std::int64_t within = offset_in_tile(row, index);
  return index * rows() * whole_units(matrix_columns, columns()) + within;
}

std::int64_t Tiling::column_offset(std::int64_t index) const {
  const std::int64_t within = offset_in_tile(column, index);
  return index * rows() * columns() + within;
}

const LayoutSpec& spec_of(Layout layout) {
  switch (layout) {
    case Layout::plain: return kPlain;
    case Layout::aiter: return kAiter;
    case Layout::blocked: return kBlocked;
    case Layout::sm90_v1: return kSm90V1;
    case Layout::aiter_stacked: return kAiterStacked;
    case Layout::native: break;
  }
  reject("the layout {} is an alias; pass the concrete layout that repacking returned", name_of(layout));
}

void check_weight_layout(Layout layout, std::int64_t rows, std::int64_t k) {
  if (holds_codes(layout, rows, k)) return;
  reject("the {} weight layout needs N a multiple of {} and K a multiple of {}, not N = {} and K = {}; use plain",
         name_of(layout), code_tiling(layout).rows(), spec_of(layout).k_multiple, rows, k);
}

void check_scale_layout(Layout layout) { scale_tiling(layout); }

Layouts resolve_native(Layouts wanted, std::int64_t rows, std::int64_t k, const Target* target) {
  const bool codes = wanted.codes == Layout::native;
  const bool scales = wanted.scales == Layout::native;
  if (codes && scales && target != nullptr && target->features.wgmma && holds_codes(Layout::sm90_v1, rows, k)) {
    return {Layout::sm90_v1, Layout::sm90_v1};
  }
  if (const Layout named = codes ? wanted.scales : wanted.codes; (codes || scales) && is_pair(named)) {
    return {named, named};
  }
  if (codes) wanted.codes = holds_codes(Layout::aiter, rows, k) ? Layout::aiter : Layout::plain;
  if (scales) wanted.scales = Layout::aiter;
  return wanted;
}

void read_code_row(Layout layout, const std::uint8_t* matrix, std::int64_t row, std::span<std::uint8_t> codes) {
  for_each_run(layout, row, std::ssize(codes), [&](std::int64_t byte, std::int64_t offset, std::int64_t count) {
    std::copy_n(matrix + offset, count, codes.data() + byte);
  });
  if (const BitPlaces* places = spec_of(layout).bit_places) BitMover::of(*places).restore(codes);
}

void write_code_row(Layout layout, std::uint8_t* matrix, std::int64_t row, std::span<const std::uint8_t> codes) {
  std::vector<std::uint8_t> moved;
  if (const BitPlaces* places = spec_of(layout).bit_places) {
    moved.assign(codes.begin(), codes.end());
    BitMover::of(*places).move(moved);
    codes = moved;
  }
  for_each_run(layout, row, std::ssize(codes), [&](std::int64_t byte, std::int64_t offset, std::int64_t count) {
    std::copy_n(codes.data() + byte, count, matrix + offset);
  });
}

const Tiling& scale_tiling(Layout layout) {
  const LayoutSpec& spec = spec_of(layout);
  if (!spec.scales) reject("the layout {} is for codes; scales are plain, aiter or blocked", name_of(layout));
  return *spec.scales;
}

ScaleGrid padded_scale_grid(Layout layout, std::int64_t rows, std::int64_t columns) {
  const Tiling& tiling = scale_tiling(layout);
  return {whole_units(rows, std::max(tiling.rows(), spec_of(layout).padded_scale_rows)),
          whole_units(columns, tiling.columns())};
}

std::int64_t scale_bytes(Layout layout, std::int64_t rows, std::int64_t columns) {
  const ScaleGrid grid = padded_scale_grid(layout, rows, columns);
  return grid.rows * grid.columns;
}

std::int64_t scale_bytes_read(Layout layout, std::int64_t rows, std::int64_t columns) {
  const Tiling& tiling = scale_tiling(layout);
  return whole_units(rows, tiling.rows()) * whole_units(columns, tiling.columns());
}

}  // namespace fp4jit
