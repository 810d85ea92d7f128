// The work that a problem is expected to bring. A grouped product's is known only on the device, so these take its rows
// to fall to the experts at random, and masked groups to be half full. For any other problem they are exact.
#pragma once

#include <cstdint>

#include "fp4jit/types.hpp"

namespace fp4jit {

// Of one batch. The second is at least 1.
double expected_rows(const Problem& problem);
std::int64_t expected_row_tiles(const Problem& problem, int tile_rows);

// The standard deviation of the number of row tiles.
double row_tile_deviation(const Problem& problem, int tile_rows);

// Where each row tile fills this share of a round: the mean number of rounds, the last of which may be part empty.
double expected_rounds(const Problem& problem, int tile_rows, double share_of_round);

// The matrices of weights that are read.
double expected_matrices(const Problem& problem);

// Few matrices meet more rows than this.
std::int64_t rows_of_one_matrix(const Problem& problem);

}  // namespace fp4jit
