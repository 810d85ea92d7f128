// Grouped products and the layer that two of them make: their rows and their tiles.
#pragma once

#include <string>

#include "core/problem.hpp"
#include "core/taken_rows.hpp"
#include "fp4jit/moe.hpp"

namespace fp4jit {

// Both are canonical.
struct Layer {
  Problem up;
  Problem down;
};

// It checks nothing.
Layer products_of(const MoeProblem& layer);

// Throws unless the layer can be computed, in the layer's own terms.
void validate(const MoeProblem& layer);

// Replaces each `native` layout by the concrete one.
MoeProblem resolve_layouts(MoeProblem layer, const Target* target);

// "mxfp4 layer 16x2880x2880 (4 of 32 experts)": tokens, hidden and intermediate.
std::string describe(const MoeProblem& layer);

// The rows of C at M = m, with those that no expert has. In a layer each slot, a token's choice of an expert, is a row.
constexpr std::int64_t grouped_rows(const Problem& problem, std::int64_t m) {
  return m * (is_routed(problem) ? problem.topk : problem.grouping == Grouping::masked ? problem.experts : 1);
}

// With so few tokens that slots seldom share an expert, each slot is a tile of its own, and no launch sorts them.
// Otherwise rows are in the order of their experts, and within one expert in that of the slots.
constexpr bool skips_sorting(const Problem& problem, std::int64_t m) {
  return is_routed(problem) && (m == 1 || 8 * m * problem.topk <= problem.experts);
}

// The most tiles of this height that any routing needs.
std::int64_t most_row_tiles(const Problem& problem, std::int64_t m, int tile_rows);

}  // namespace fp4jit
