#include "lib/aiter_experts.hpp"

#include <algorithm>
#include <cstring>

#include "base/error.hpp"

namespace fp4jit::cli {
namespace {

// The kernels form byte offsets with 32 bits.
constexpr std::int64_t kLargestOperand = std::int64_t{1} << 31;
constexpr int kChoiceShift = 24;

}  // namespace

std::vector<AiterKernel> find_aiter_expert_kernels(const std::filesystem::path& folder) {
  return read_aiter_list(folder, {.path = "hsa/gfx950/fmoe/silu/fmoe_bf16_pertokenMXfp4_g1u1_silu.csv",
                                  .tile_m = "subgu_m",
                                  .tile_n = "subgu_n",
                                  .wanted = {{"vskip", false}, {"ps", false}, {"flat", false}}});
}

MoeProblem aiter_layer(const MoeProblem& sizes) {
  return {.op = Op::mxfp4,
          .tokens = sizes.tokens,
          .hidden = sizes.hidden,
          .intermediate = sizes.intermediate,
          .experts = sizes.experts,
          .topk = sizes.topk,
          .w13_layout = Layout::aiter,
          .w13_scale_layout = Layout::aiter,
          .w2_layout = Layout::aiter,
          .w2_scale_layout = Layout::aiter,
          .rule = Rule::rceil};
}

std::optional<std::string> objection_to(const AiterKernel& kernel, const MoeProblem& layer) {
  // They write y in steps of 256, and their last stores assume an even number of those.
  if (layer.hidden % 512 != 0) return "H must be a multiple of 512";
  if (layer.intermediate % kernel.tile_n != 0) return fmt::format("I must be a multiple of {}", kernel.tile_n);
  if (std::max(layer.experts * layer.intermediate, 2 * layer.tokens) * layer.hidden >= kLargestOperand) {
    return "w13 and y must each be under 2 GiB";
  }
  return std::nullopt;
}

SortedSlots sort_slots(const AiterKernel& kernel, const GroupedOperands& up, const Fp4Tensor& x) {
  const std::int64_t topk = up.problem.topk;
  const auto padding = static_cast<std::int32_t>(up.problem.m | topk << kChoiceShift);
  SortedSlots sorted;
  for (std::int32_t expert = 0; expert < up.problem.experts; ++expert) {
    for (std::int64_t slot = 0; slot < std::ssize(up.ids); ++slot) {
      if (up.ids[slot] != expert) continue;
      sorted.ids.push_back(static_cast<std::int32_t>(slot / topk | slot % topk << kChoiceShift));
      sorted.weights.push_back(up.slot_weights[slot]);
    }
    sorted.experts.resize(ceil_div(std::ssize(sorted.ids), kernel.tile_m), expert);
    sorted.ids.resize(sorted.experts.size() * kernel.tile_m, padding);
    sorted.weights.resize(sorted.ids.size());
  }

  Fp4Shape shape = with_layouts(x.shape, Layout::plain, Layout::aiter);
  shape.rows = std::ssize(sorted.ids);
  sorted.x_scales.resize(input_scale_bytes(shape));
  Fp4Row row(shape);
  for (std::int64_t line = 0; line < shape.rows; ++line) {
    if (sorted.ids[line] == padding) continue;
    row.read(x.shape, nullptr, x.scales.data(), sorted.ids[line] % (1 << kChoiceShift));
    row.write(shape, nullptr, sorted.x_scales.data(), line);
  }
  return sorted;
}

std::vector<std::byte> aiter_arguments(const MoeProblem& layer, const AiterLayerBuffers& buffers) {
  const std::int64_t h = layer.hidden;
  const std::int64_t i = layer.intermediate;
  // Each argument has 16 bytes to itself.
  std::vector<std::byte> block;
  const auto append = [&](auto... values) {
    ((block.resize(block.size() + 16), std::memcpy(&block[block.size() - 16], static_cast<void*>(&values), 8)), ...);
  };
  constexpr std::int64_t kUnused = 0;
  append(buffers.y, buffers.x, buffers.w13, buffers.id_count, buffers.w2);
  append(buffers.x_scales, buffers.w13_scales, buffers.w2_scales, kUnused);
  append(buffers.ids, buffers.weights, buffers.experts);
  append(h, i, layer.tokens, layer.experts);
  append(h / 2, h / 2, i / 2, 2 * h);                // bytes in a row of x, w13, w2 and y
  append(h * i, h * i / 2, h * i / 16, h * i / 32);  // and in an expert's w13 and w2, and their scales
  append(kUnused, layer.topk, kUnused, kUnused);
  return block;
}

}  // namespace fp4jit::cli
