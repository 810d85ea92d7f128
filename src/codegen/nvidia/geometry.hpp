// What the two NVIDIA families share: the sizes that kernels_templates/nvidia/geometry.hip takes, and their rules.
#pragma once

#include <optional>
#include <string>

#include "codegen/family.hpp"
#include "codegen/nvidia/knobs.hpp"

namespace fp4jit::nvidia {

struct Geometry {
  explicit Geometry(const Variant& variant);

  // Of all warps' rings of weights.
  [[nodiscard]] std::int64_t stream_bytes(const Config& config) const;
  // The multiprocessors that its clusters can fill.
  [[nodiscard]] int usable_units(const Target& target) const;

  int steps;                 // along all of K
  int slice_steps;           // of the longest slice
  int held_steps;            // of activations, in shared memory
  int row_groups;            // of 16 weight rows, in one warp
  int token_groups;          // of 8
  int planes;                // 2 where an fp16 value of A becomes the sum of two bf16 values
  int cluster_size;          // the slices that add their sums in a cluster
  int launched_together;     // the workgroups of a cluster: those, or neighbours
  int teams;                 // of warps in a workgroup. All below is of one team, but for shared_bytes.
  bool natural_order;        // images hold A in its own order
  bool exchanges;            // its sums take the way of exchange.hip, not of reduce.hip
  std::int64_t image_bytes;  // of one step's activations
  int widened_bytes;         // of one step of a tile's weights, if they are widened ahead
  int box_rows;              // of A, that TMA brings at once
  int group_bytes;           // of one step of a row group, with its scales

  // Places in shared memory. The sums overwrite the operands where their offset is 0.
  std::int64_t rings_offset;
  std::int64_t factors_offset;
  std::int64_t stage_offset = 0;
  std::int64_t sums_offset;
  std::int64_t control_offset;
  std::int64_t shared_bytes;
};

std::optional<std::string> why_geometry_illegal(const Variant& variant);
// Whether the tensor cores take A's values unchanged.
bool takes_a_as_it_is(const Problem& problem);

// Under stream-K, the tiles of a row that are dealt out by steps.
int shared_tiles(const Variant& variant);

// With the one step that writes C.
Program product_program(const Variant& variant, int feeder_warps);
void emit_geometry(const Variant& variant, SourceBuilder& source);

}  // namespace fp4jit::nvidia
