#include "codegen/family.hpp"

namespace fp4jit {

std::span<const Family* const> cdna_families() { return {}; }

}  // namespace fp4jit
