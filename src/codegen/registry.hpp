// Connects a caller's problem and config to the family that generates them.
#pragma once

#include <string_view>
#include <vector>

#include "codegen/family.hpp"
#include "codegen/launch_plan.hpp"

namespace fp4jit {

std::vector<const Family*> families_for(const Target& target);

// Null if the target has no such family.
const Family* find_family(std::string_view name, const Target& target);

// With N = 1 and two FP4 operands the large one is A. Kernels stream their weights, so the operands trade places.
bool is_swapped(const Problem& problem);
Problem oriented(const Problem& problem);

// For a variant that its family accepts.
LaunchPlan launch_plan_of(const Family& family, const Problem& problem, const Config& config, const Target& target);

}  // namespace fp4jit
