#include <array>

#include "codegen/cdna/cdna_family.hpp"

namespace fp4jit {

std::span<const Family* const> cdna_families() {
  static const std::array families{&cdna::direct_family(), &cdna::tiled_family(), &cdna::sweep_family(),
                                   &cdna::slot_family()};
  return families;
}

}  // namespace fp4jit
