// What a mixture-of-experts layer's two products amount to.
#pragma once

#include <string>

#include "fp4jit/fp4jit.hpp"

namespace fp4jit {

// A layer's config.
std::string joined_configs(const std::string& up, const std::string& down);

// Its origin is the lesser of the two.
Explanation joined_explanations(const Explanation& up, const Explanation& down);

}  // namespace fp4jit
