// How an activated tile is cut, as kernels_templates/common/epilogue.hip takes it. Problems here are oriented.
#pragma once

#include <algorithm>

#include "core/problem.hpp"

namespace fp4jit {

// Whether the product quantises its outputs for the layer's next one.
constexpr bool requantises(const Problem& seen) { return !is_unscaled(seen.out_dtype); }

// How many gate columns follow each other in a tile. Halves are joined in runs that keep their layout's tiles whole.
constexpr int tile_gate_run(const Problem& seen) {
  if (seen.gate_layout != GateLayout::halves) return static_cast<int>(gate_run(seen.gate_layout, seen.n));
  return seen.b_scale_layout == Layout::aiter && seen.n % 64 == 0 ? 32 : 16;
}

// The fewest columns, in fragments of 16, that give whole blocks of outputs.
constexpr int span_columns(const Problem& seen) {
  const int block = requantises(seen) ? block_size(format_of(seen.op)) : 8;
  return is_gated(seen.activation) ? 2 * std::max(block, tile_gate_run(seen)) : std::max(block, 16);
}

constexpr bool holds_whole_spans(const Problem& seen, int tile_n) {
  return seen.activation == Activation::none || tile_n % span_columns(seen) == 0;
}

}  // namespace fp4jit
