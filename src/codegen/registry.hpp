// Connects a caller's problem and config to the family that generates them.
#pragma once

#include <string_view>
#include <vector>

#include "codegen/conversion.hpp"
#include "codegen/family.hpp"

namespace fp4jit {

std::vector<const Family*> families_for(const Target& target);

// Null if the target has no such family.
const Family* find_family(std::string_view name, const Target& target);

// As the kernel sees it: see Variant.
Problem oriented(const Problem& problem, const Target& target, const Family& family);

// What the step ahead of the family's product does to A, if that is more than common/given_rows.hip does.
std::optional<RowConversion> conversion_for(const Family& family, const Problem& problem, const Target& target);
double conversion_us(const Family& family, const Problem& problem, const Target& target);

// For a variant that its family accepts.
Program program_of(const Family& family, const Problem& problem, const Config& config, const Target& target);

}  // namespace fp4jit
