// Where a matrix instruction keeps its values. In a square product of `side` rows, lane l of either operand holds
// row l % side, and the (l / side)th run of K values.
#pragma once

#include "sim/execute/instruction.hpp"

namespace fp4jit::sim {

inline int matrix_side(const Instruction& instruction) { return instruction.destination.count == 4 ? 16 : 32; }

// The first operand's row in accumulator `word` of a lane. The second operand's row is lane % side.
constexpr int accumulator_row(int side, int word, int lane) { return 8 * (word / 4) + 4 * (lane / side) + word % 4; }

// Where the scale of operand 0 or 1 starts in its source. Only a VGPR gives the byte that op_sel chooses; anything else
// gives an fp32's exponent field.
inline int scale_shift(const Instruction& instruction, int operand) {
  if (!instruction.sources[3 + operand].is_vector()) return 23;
  return 8 * (instruction.op_sel >> operand & 1) + 16 * (instruction.op_sel_hi >> operand & 1);
}

}  // namespace fp4jit::sim
