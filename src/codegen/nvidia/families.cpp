#include <array>

#include "codegen/nvidia/nvidia_family.hpp"

namespace fp4jit {

std::span<const Family* const> nvidia_families() {
  static const std::array<const Family*, 3> families{&nvidia::mma_family(), &nvidia::wgmma_family(),
                                                     &nvidia::wgmma8_family()};
  return families;
}

}  // namespace fp4jit
