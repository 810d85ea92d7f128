// Loads take effect at once in the simulator. This rule makes that safe: no instruction may touch a load's registers
// before an s_waitcnt proves that the load has returned.
#pragma once

#include "sim/execute/workgroup.hpp"

namespace fp4jit::sim {

// Scalar loads share lgkmcnt with the LDS, but return in any order.
enum Counter : u8 { vector_memory, local_memory, scalar_memory };

// Operations are numbered from 1, by wave and counter.
struct Progress {
  std::array<u32, 3> issued{};
  std::array<u32, 3> retired{};
};

class Waits final : public Observer {
 public:
  explicit Waits(int waves) : waves_(waves) {}
  void begin_workgroup(u64 id, AddressSpaces& spaces) override;
  void observe(Wave& wave, const Instruction& instruction, const Accesses& accesses) override;

  // Counts the instruction being observed.
  [[nodiscard]] const Progress& progress(int wave) const { return waves_[wave].progress; }

 private:
  struct Load {
    const Instruction* instruction = nullptr;
    u32 number = 0;
    Counter counter = vector_memory;
    u32 multiplies = 0;  // that the wave had issued by then
  };
  struct State {
    Progress progress;
    u32 multiplies = 0;
    std::array<Load, kRegisters> loads;  // the last into each register
  };
  std::vector<State> waves_;
};

std::string register_name(u16 number);

}  // namespace fp4jit::sim
