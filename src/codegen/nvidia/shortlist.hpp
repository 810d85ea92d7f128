// Which of a family's variants are worth timing.
#pragma once

#include <vector>

#include "codegen/family.hpp"

namespace fp4jit::nvidia {

// Of these rising tile heights, those that suit the rows of a grouped product's experts best.
std::vector<int> grouped_heights(const Problem& problem, const std::vector<int>& legal);

// Sets split-K, through a cluster where the card has them.
void set_split(Config& config, int split, const Target& target);

// The knobs multiply to thousands of variants. These are the legal ones that the cost model gives a chance, in each way
// of launching that can be the fastest.
std::vector<Config> shortlist(const Family& family, const Problem& problem, const Target& target,
                              std::vector<Config> configs);

}  // namespace fp4jit::nvidia
