// What one call does: launches in order, and the workspace that they share. It is plain data, from which a call derives
// its grids without allocating.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <vector>

#include "base/arithmetic.hpp"
#include "common/arguments.hip"
#include "core/taken_rows.hpp"

namespace fp4jit {

// A workspace is the counters, then each Region. Every kernel leaves the counters zero and they keep their place, so
// that programs can share a workspace.
inline constexpr std::size_t kCounterBytes = std::size_t{16} * 1024;
inline constexpr std::size_t kWorkspaceAlignment = 256;

// The kernel that writes C.
inline constexpr const char* kProductKernel = "fp4jit_multiply";
inline constexpr const char* kSumKernel = "fp4jit_sum";

// Of one batch.
struct TileCount {
  std::int64_t row_tiles = 0;
  std::int64_t tiles = 0;
};

// A number for one batch that grows with M.
struct Amount {
  std::int64_t fixed = 0;
  std::int64_t per_row_tile = 0;
  std::int64_t per_tile = 0;

  [[nodiscard]] std::int64_t at(TileCount count) const {
    return fixed + per_row_tile * count.row_tiles + per_tile * count.tiles;
  }
  [[nodiscard]] bool any() const { return (fixed | per_row_tile | per_tile) != 0; }
};

// The steps around a product have grids that follow from the call's options, and may not be needed at all.
enum class Role { product, listing, summing, converting };

// One launch, whose grid is (groups, L).
struct Step {
  const char* kernel = kProductKernel;
  int threads = 0;
  int dynamic_shared_bytes = 0;
  Amount groups;
  std::int64_t most_groups = std::numeric_limits<std::int64_t>::max();  // the kernel loops over the work beyond
  bool dependent = false;                                               // may start before the previous kernel ends
  int tma_rows = 0;  // if not 0, the kernel also takes a tensor map of A, in boxes of this many rows
  Role role = Role::product;
};

struct Program {
  std::vector<Step> steps;
  Amount counters;
  std::array<Amount, kRegions> region_bytes;

  // The registry fills in the rest.
  int rows_per_tile = 0;
  std::int64_t tiles_per_row_tile = 0;
  bool swapped = false;        // the kernels take A as their weights, and B as their one row of activations
  bool sums_tokens = false;    // as in Schedule; a token then counts as one row tile
  bool converts_rows = false;  // as in Family

  // Where the first step converts A as conversion.hpp has it: a row of the result.
  std::optional<TakenRows> taken;
  int rows_converted_together = 0;

  // The one that writes C.
  [[nodiscard]] const Step& product() const {
    return steps.at(steps.size() - (steps.back().role == Role::summing ? 2 : 1));
  }

  Amount& bytes_of(Region region) { return region_bytes.at(static_cast<std::size_t>(region)); }

  [[nodiscard]] TileCount with_row_tiles(std::int64_t count) const { return {count, count * tiles_per_row_tile}; }

  // Without a grouping.
  [[nodiscard]] TileCount tiles_at(std::int64_t m) const { return with_row_tiles(ceil_div(m, rows_per_tile)); }

  // Calls place(region's index, offset) for each region, and returns where the last one ends.
  template <typename Place>
  std::size_t lay_out(TileCount count, std::int64_t batches, const Place& place) const {
    std::int64_t end = kCounterBytes;
    for (std::size_t region = 0; region < region_bytes.size(); ++region) {
      const std::int64_t offset = round_up(end, kWorkspaceAlignment);
      place(region, offset);
      end = offset + region_bytes[region].at(count) * batches;
    }
    return end;
  }

  [[nodiscard]] bool uses_counters() const { return counters.any(); }
  [[nodiscard]] bool uses_workspace() const {
    bool any = uses_counters();
    for (const Amount& bytes : region_bytes) any |= bytes.any();
    return any;
  }
  [[nodiscard]] std::size_t workspace_bytes(std::int64_t m, std::int64_t batches) const {
    return uses_workspace() ? lay_out(tiles_at(m), batches, [](std::size_t, std::int64_t) {}) : 0;
  }
};

}  // namespace fp4jit
