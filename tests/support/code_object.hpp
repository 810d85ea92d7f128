#pragma once

#include <cstddef>
#include <span>
#include <vector>

namespace fp4jit::test {

// The executable sections of a whole code object.
std::vector<std::byte> instructions_of(std::span<const std::byte> code_object);

}  // namespace fp4jit::test
