#include "codegen/hopper/geometry.hpp"

namespace fp4jit {

std::span<const Family* const> hopper_families() {
  static const std::array<const Family*, 2> families{&hopper::mma_family(), &hopper::wgmma_family()};
  return families;
}

}  // namespace fp4jit
