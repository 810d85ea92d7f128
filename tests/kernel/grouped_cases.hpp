// Random grouped problems, their optional operands and their routing, and runs of them with chosen variants.
#pragma once

#include "harness.hpp"
#include "kernel/grouped_workload.hpp"

namespace fp4jit::test {

enum class Traffic {
  uniform,
  one_hot_expert,
  mostly_empty,
  all_skipped,
  hostile,  // ids of any value, and repeated ones; groups that decrease or overrun
};

inline constexpr std::array kTraffics{Traffic::uniform, Traffic::one_hot_expert, Traffic::mostly_empty,
                                      Traffic::all_skipped, Traffic::hostile};

std::string_view name_of(Traffic traffic);

// Draws the layouts of the weights, and rounds N and K up to what those need. N stays a multiple of `n_unit`.
void draw_layouts(Random& random, Problem& problem, std::int64_t n_unit);

void route(Random& random, Traffic traffic, GroupedOperands& operands);

// Each optional operand of one product, or not. Gates and ups then reach about 20, on both sides of the limit.
void draw_extras(Random& random, GroupedOperands& operands);

// An expert map, ids of 64 bits and weights on the input, each or not.
void draw_routing_options(Random& random, GroupedOperands& operands);

// Each runs over poisoned outputs and scratch, judges the result, and runs again for the same bits.
std::optional<std::string> check_product(GroupedOperands operands, const Config& config);
std::optional<std::string> check_layer(GroupedOperands up, GroupedOperands down, const Config& up_config,
                                       const Config& down_config);

}  // namespace fp4jit::test
