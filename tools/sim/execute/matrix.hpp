// Where a matrix instruction keeps its values. In a square product of `side` rows, lane l of either operand holds
// row l % side, and the (l / side)th run of K values, with its scale. Only the values of an FP8 operand lie otherwise.
#pragma once

#include "sim/execute/instruction.hpp"

namespace fp4jit::sim {

inline int matrix_side(const Instruction& instruction) { return instruction.destination.count == 4 ? 16 : 32; }

inline bool is_fp8(const Operand& operand) { return operand.count == 8; }

// A lane holds FP8 values as two halves of runs: one in its first four registers, and one K / 2 later in the others.
struct HalfRun {
  int lane;   // that holds the run's scale, and would hold it all in FP4
  int first;  // place in the run
};
constexpr HalfRun fp8_half_run(int side, int lane, int word) {
  const int k = 16 * (lane / side + word / 4 * (kLanes / side));
  return {lane % side + k / 32 * side, k % 32};
}

// The opcode of an f8f6f4 instruction, whose fields cbsz and blgp name its operands' formats.
const Opcode* find_matrix_opcode(std::string_view name, i64 first_format, i64 second_format);

// The first operand's row in accumulator `word` of a lane. The second operand's row is lane % side.
constexpr int accumulator_row(int side, int word, int lane) { return 8 * (word / 4) + 4 * (lane / side) + word % 4; }

// Where the scale of operand 0 or 1 starts in its source. Only a VGPR gives the byte that op_sel chooses; anything else
// gives an fp32's exponent field.
inline int scale_shift(const Instruction& instruction, int operand) {
  if (!instruction.sources[3 + operand].is_vector()) return 23;
  return 8 * (instruction.op_sel >> operand & 1) + 16 * (instruction.op_sel_hi >> operand & 1);
}

}  // namespace fp4jit::sim
