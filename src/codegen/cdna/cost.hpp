// A rough time for a gfx950 variant, good for ranking alone.
#pragma once

#include "codegen/cdna/cdna_family.hpp"

namespace fp4jit::cdna {

// Per lane, sums included. It errs on the high side, so that no legal variant spills.
int registers_of(const Variant& variant, const Partition& partition, const Pipeline& pipeline);

double rough_us(const Variant& variant, const Partition& partition, const Pipeline& pipeline);

}  // namespace fp4jit::cdna
