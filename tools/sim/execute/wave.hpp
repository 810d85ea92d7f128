// The architectural state of one wave.
#pragma once

#include "sim/execute/instruction.hpp"

namespace fp4jit::sim {

struct Wave {
  std::array<Lanes, kRegisters - kFirstVgpr> vectors;
  std::array<u32, kFirstVgpr> scalars;
  u64 code_base = 0;  // where the code object lies in device memory
  u32 pc = 0;         // the next instruction's address in the code object
  int index = 0;      // in the workgroup

  Lanes& vector(int number) { return vectors[number - kFirstVgpr]; }
  [[nodiscard]] const Lanes& vector(int number) const { return vectors[number - kFirstVgpr]; }

  [[nodiscard]] u64 pair(int number) const { return scalars[number] | u64{scalars[number + 1]} << 32; }
  void set_pair(int number, u64 value) {
    scalars[number] = static_cast<u32>(value);
    scalars[number + 1] = static_cast<u32>(value >> 32);
  }
  [[nodiscard]] u64 exec() const { return pair(kExec); }

  // One word of any operand; 0 if it is absent.
  [[nodiscard]] u32 read(const Operand& operand, int lane = 0, int word = 0) const {
    if (operand.is_vector()) return vector(operand.index + word)[lane];
    return operand.is_register() ? scalars[operand.index + word] : operand.words[word];
  }
  [[nodiscard]] u64 read_pair(const Operand& operand, int lane = 0) const {
    return read(operand, lane, 0) | u64{read(operand, lane, 1)} << 32;
  }
};

// Copies the chosen lanes.
void blend(Lanes& destination, const Lanes& values, u64 lanes);

}  // namespace fp4jit::sim
