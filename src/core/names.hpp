// The spellings of enumerators in flags, files and messages.
#pragma once

#include <string_view>

#include "fp4jit/types.hpp"

namespace fp4jit {

// Each of these throws for a value that is no enumerator.
std::string_view name_of(Op op);
std::string_view name_of(Format format);
std::string_view name_of(DType dtype);
std::string_view name_of(Layout layout);
std::string_view name_of(Rule rule);

// Throws with the list of valid names.
template <typename Enum>
Enum parse_name(std::string_view text);

}  // namespace fp4jit
