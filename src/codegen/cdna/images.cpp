#include "codegen/cdna/images.hpp"

#include <bit>

#include "base/error.hpp"
#include "core/problem.hpp"

namespace fp4jit::cdna {
namespace {

constexpr int kUnitRows = 32;  // of the aiter scale layout

// A tile has rows from all over a matrix where it joins the halves of the weights, or gathers the scales of A.
bool reaches_too_far(const Problem& problem) {
  constexpr std::int64_t kReach = std::int64_t{1} << 32;
  if (is_gated(problem.activation) && problem.n * problem.k / 2 >= kReach) return true;
  return problem.grouping == Grouping::moe_up && problem.m * problem.topk * problem.k / 32 >= kReach;
}

}  // namespace

Stage stage_of(const Variant& variant, std::initializer_list<Side> sides) {
  const std::int64_t threads = std::int64_t{variant.config.waves()} * variant.target.wave_size;
  Stage stage;
  const auto add = [&](std::int64_t cells, int cell_bytes) {
    stage.copies += static_cast<int>(ceil_div(cells, threads));
    stage.bytes += round_up(cells, threads) * cell_bytes;
  };
  const std::int64_t chunks = variant.config.tile_k / 32;
  for (const Side& side : sides) {
    add(side.rows * chunks * side.pieces_per_chunk(), 16);
    if ((!side.packed && !side.fp8_scales) || side.held_scales) continue;
    const std::int64_t columns = chunks * side.scales_per_chunk;
    const bool whole_words = variant.problem.k / 32 * side.scales_per_chunk % 4 == 0;
    if (side.scale_layout == Layout::aiter) {
      add(side.rows * round_up(columns, 8) / 4, 4);
    } else {
      add(side.rows * (whole_words || side.scale_layout == Layout::blocked ? columns / 4 : chunks), 4);
    }
  }
  return stage;
}

std::optional<std::string> why_copies_illegal(const Variant& variant, std::initializer_list<Side> sides) {
  const Config& config = variant.config;
  if (variant.problem.k % 32 != 0) return "its 16-byte copies need K to be a multiple of 32; use the family direct";
  if (config.tile_m < kFragmentRows)
    return fmt::format("a tile of fewer than {} rows needs the family direct", kFragmentRows);
  if (breaks_scale_tiles(variant.problem)) return "these aiter scales are not in whole tiles; use the family direct";
  if (reaches_too_far(variant.problem)) return "its copies reach 2^32 bytes at most; use the family direct";
  if (!std::has_single_bit(static_cast<unsigned>(config.tile_k))) return "the tile's K must be a power of two";
  for (const Side& side : sides) {
    if (side.packed && side.scale_layout == Layout::aiter && side.rows % kUnitRows != 0) {
      return fmt::format("aiter scales are copied {} rows at a time, and the tile has {}", kUnitRows, side.rows);
    }
  }
  return std::nullopt;
}

}  // namespace fp4jit::cdna
