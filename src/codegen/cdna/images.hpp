// One round's copies into LDS, as kernels_templates/cdna/images.hip lays them out.
#pragma once

#include <initializer_list>

#include "codegen/cdna/partition.hpp"

namespace fp4jit::cdna {

struct Stage {
  int copies = 0;  // per wave
  std::int64_t bytes = 0;
};

Stage stage_of(const Variant& variant, std::initializer_list<Side> sides);

std::optional<std::string> why_copies_illegal(const Variant& variant, std::initializer_list<Side> sides);

}  // namespace fp4jit::cdna
