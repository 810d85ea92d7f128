// The inputs of a grouped or an activated product on the host, and seeded random ones.
#pragma once

#include <limits>
#include <vector>

#include "core/experts.hpp"
#include "core/operands.hpp"

namespace fp4jit {

struct GroupedOperands {
  Problem problem;
  // A as a product of one batch would have it, with the type in which it arrives. A layer's second product has
  // TakenRows.
  Operands inputs;
  Fp4Tensor weights;  // an even number of matrices, which the experts have in turn

  // Each is empty or as Arguments has it. Alpha leaves out the global scale of A, which is that of `inputs`.
  Bytes bias;
  DType bias_dtype = DType::fp32;
  std::vector<float> column_alpha;
  std::vector<float> expert_alpha;
  float alpha = 1.0F;
  float limit = std::numeric_limits<float>::infinity();
  float mid_global = 1.0F;

  std::vector<std::int64_t> ids;                     // of the slots' experts, or else the groups' ends or counts
  std::vector<std::vector<std::int64_t>> other_ids;  // for calls that are only timed
  bool int64_ids = false;
  std::vector<std::int32_t> expert_map;
  std::vector<float> slot_weights;
  bool weight_on_input = false;
};

// For a valid problem with M > 0. The routing is uniform, and the same for both products of a layer. The experts that
// it uses are the last ones. There are no optional operands, and results are near 1 where an activation takes them.
GroupedOperands random_grouped_operands(const Problem& problem, const Target& target, std::uint64_t seed,
                                        Spread spread = Spread::ordinary);

// One draw can suit a tile's height or fill the chip by chance. So the calls that are timed take several in turn.
void draw_other_ids(GroupedOperands& operands, std::uint64_t seed);

// A row of C that an expert has.
struct GroupedRow {
  std::int64_t row = 0;
  std::int64_t slot = 0;  // in a layer; else the row again
  std::int64_t expert = 0;
};

// By rising row.
std::vector<GroupedRow> rows_with_experts(const GroupedOperands& operands);

}  // namespace fp4jit
