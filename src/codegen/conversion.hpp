// The step that converts the rows of A once, ahead of a product: kernels_templates/common/take_rows.hip.
#pragma once

#include <algorithm>
#include <optional>

#include "codegen/source_builder.hpp"
#include "core/taken_rows.hpp"

namespace fp4jit {

// Of one row.
struct RowConversion {
  DType given = DType::bf16;
  Layout given_scale_layout = Layout::plain;
  bool is_quantised = false;  // the given values already are those of codes
  TakenRows taken;
  bool folded = false;  // as folded_rows() has it
  Op op = Op::mxfp4_w4a8;
};

// For a problem with an FP8 bound, under a family that folds scales or not. None where the product takes A as it is
// given, or converts it as it would for `mxfp4`.
std::optional<RowConversion> row_conversion(const Problem& problem, const Target& target, bool folded);

// The source must define kK and kRule.
void emit_conversion(const RowConversion& conversion, SourceBuilder& source);

// How many rows a workgroup converts at a time.
int rows_converted_together(std::int64_t taken_k);

// HIP counts a grid's threads in 32 bits, and the kernel loops over the rows beyond.
constexpr std::uint32_t converting_groups(std::int64_t rows, int together) {
  return static_cast<std::uint32_t>(std::min(ceil_div(rows, together), std::int64_t{1} << 20));
}

// Where the call before leaves a few compute units idle, the step's workgroups would all crowd onto those. So they ask
// for shared memory that they do not use: this much where each unit is to take one, and less where it must take more.
inline int lone_converter_bytes(const Target& target) { return target.shared_bytes / 2; }
constexpr std::uint32_t spreading_bytes(int lone_bytes, std::int64_t groups, int units) {
  constexpr std::int64_t kMostSpread = 4;
  const std::int64_t each = ceil_div(groups, units);
  return each > kMostSpread ? 0 : static_cast<std::uint32_t>(2 * std::int64_t{lone_bytes} / (each + 1));
}

// What that step adds to a call, roughly. A layer's first product has it anyway.
double conversion_us(const Problem& problem, const Target& target, bool folded);

}  // namespace fp4jit
