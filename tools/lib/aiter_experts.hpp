// AMD's hand-written kernels for a whole MXFP4 expert layer, as they lie in an installation of ROCm/aiter.
#pragma once

#include "core/grouped_operands.hpp"
#include "lib/aiter_kernels.hpp"

namespace fp4jit::cli {

// Those for silu and bf16 that take sorted slots, and run a workgroup for each tile: `tile_m` slots of one expert by
// `tile_n` columns of the intermediate. `folder` is aiter's hsa/gfx950/fmoe/silu, or any folder on the way there.
std::vector<AiterKernel> find_aiter_expert_kernels(const std::filesystem::path& folder);

// The layer that they compute at these sizes, with aiter's layouts and its rule for scales.
MoeProblem aiter_layer(const MoeProblem& sizes);

// Why the kernel cannot compute a layer from aiter_layer(), if it cannot.
std::optional<std::string> objection_to(const AiterKernel& kernel, const MoeProblem& layer);

// What aiter's sorting step makes of a routing. Each expert's slots are padded to whole tiles.
struct SortedSlots {
  std::vector<std::int32_t> ids;  // a token, with its choice's number in the top byte. Padding names one token too many
  std::vector<float> weights;
  std::vector<std::int32_t> experts;  // of each tile
  Bytes x_scales;                     // a row for each of `ids`
};
SortedSlots sort_slots(const AiterKernel& kernel, const GroupedOperands& up, const Fp4Tensor& x);

// Device pointers. The kernel adds to y.
struct AiterLayerBuffers {
  const void* y;
  const void* x;
  const void* w13;
  const void* id_count;
  const void* w2;
  const void* x_scales;
  const void* w13_scales;
  const void* w2_scales;
  const void* ids;
  const void* weights;
  const void* experts;
};
std::vector<std::byte> aiter_arguments(const MoeProblem& layer, const AiterLayerBuffers& buffers);

}  // namespace fp4jit::cli
