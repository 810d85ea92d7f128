// A product is tuned by calls of itself, but a layer's two overlap each other. This tries a few pairs in the layer.
#pragma once

#include <array>
#include <vector>

#include "db/entry.hpp"
#include "device/device.hpp"
#include "fp4jit/moe.hpp"
#include "jit/compiler.hpp"

namespace fp4jit {

// `winners` are those of the first and the second product. Returns the entries that should take their place: none if
// no other pair is clearly faster, or if the layer is too long for its launches to matter.
std::vector<Entry> pair_products(const MoeProblem& layer, const std::array<Entry, 2>& winners, Device& device,
                                 Compiler& compiler);

}  // namespace fp4jit
