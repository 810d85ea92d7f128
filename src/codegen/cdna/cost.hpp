// A rough time for a gfx950 variant, good for ranking alone.
#pragma once

#include "codegen/cdna/cdna_family.hpp"

namespace fp4jit::cdna {

// Per lane, sums included. It errs on the high side, so that a legal variant seldom spills.
int registers_of(const Variant& variant, const Partition& partition, const Pipeline& pipeline);

// As kSumsApart in kernels_templates/cdna/instructions.hip.
bool keeps_sums_apart(const Variant& variant, const Partition& partition, const Pipeline& pipeline);

// The launch of quant=separate, if there is one.
double prepare_cycles(const Variant& variant);

// For `direct` and `tiled` without a grouping.
double dense_us(const Variant& variant, const Partition& partition, const Pipeline& pipeline);

// For the rest, in rounds_cost.cpp.
double rounds_us(const Variant& variant, const Partition& partition, const Pipeline& pipeline, const Prices& prices);

}  // namespace fp4jit::cdna
