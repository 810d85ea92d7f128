// Pairs of instructions that software must keep apart (CDNA4 manual, tables 11 and 38). The compiler pads its own code,
// and not inline assembly.
#pragma once

#include "sim/execute/workgroup.hpp"

namespace fp4jit::sim {

class Hazards final : public Observer {
 public:
  explicit Hazards(int waves) : waves_(waves) {}
  void begin_workgroup(u64 id, AddressSpaces& spaces) override;
  void observe(Wave& wave, const Instruction& instruction, const Accesses& accesses) override;

 private:
  struct Use {
    const Instruction* instruction = nullptr;
    u64 clock = 0;  // just after it
  };
  struct State {
    u64 clock = 0;  // in wait states
    std::array<Use, kRegisters> writers;
    std::array<Use, kRegisters> late_readers;  // which read the register some cycles after they issue
  };
  std::vector<State> waves_;
};

}  // namespace fp4jit::sim
