// A mixture-of-experts layer as two grouped products that share their lists and a workspace.
#pragma once

#include <optional>

#include "kernel/kernel.hpp"

namespace fp4jit {

// The experts' outputs take the place of the converted input, which the first product has finished with.
struct LayerMemory {
  Lists lists;
  std::byte* intermediate = nullptr;
  std::byte* taken_intermediate = nullptr;  // where the second product converts it
  std::byte* outputs = nullptr;
  std::size_t bytes = 0;
};

// It depends on no variant, and grows with the tokens. With a null workspace it only measures.
LayerMemory carve_layer(const Layer& layer, const Target& target, void* workspace);

// Each product's share of the layer's arguments, without its memory.
GroupedCall up_call(const Layer& layer, const MoeArguments& arguments);
GroupedCall down_call(const Layer& layer, const MoeArguments& arguments);

// Throws for a pointer, a stride or an option that cannot be honoured. No tokens need no pointers.
// Allocates nothing unless it throws. The workspace fields are the dispatcher's to check.
void check_arguments(const Layer& layer, const MoeArguments& arguments);

// Enqueues the layer for checked arguments and at least one token. The kernels' configs are legal for its products.
void launch_layer(const Layer& layer, const Kernel& up, const Kernel& down, const MoeArguments& arguments,
                  const LayerMemory& memory, Stream stream);

}  // namespace fp4jit
