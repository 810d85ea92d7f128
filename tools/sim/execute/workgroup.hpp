// Runs one workgroup at a time, to its end.
#pragma once

#include <random>
#include <span>

#include "sim/execute/access.hpp"
#include "sim/execute/program.hpp"

namespace fp4jit::sim {

struct Dispatch {
  const KernelInfo* kernel = nullptr;
  std::array<u32, 3> grid{1, 1, 1};
  std::array<u32, 3> block{1, 1, 1};
  u32 dynamic_lds_bytes = 0;
  std::vector<std::byte> arguments;

  [[nodiscard]] u64 workgroups() const { return u64{grid[0]} * grid[1] * grid[2]; }
  [[nodiscard]] u32 threads() const { return block[0] * block[1] * block[2]; }
  [[nodiscard]] int waves() const { return static_cast<int>(threads() + kLanes - 1) / kLanes; }
  [[nodiscard]] u32 lds_bytes() const { return kernel->lds_bytes + dynamic_lds_bytes; }
};

// Sees each instruction before it takes effect. It may fault, and it must leave the wave as it found it.
class Observer {
 public:
  virtual ~Observer() = default;
  virtual void begin_workgroup(u64 /*id*/, AddressSpaces& /*spaces*/) {}
  // `accesses` is empty for all but memory instructions.
  virtual void observe(Wave& wave, const Instruction& instruction, const Accesses& accesses) = 0;
  virtual void pass_barrier() {}
  virtual void end_workgroup() {}
};

struct RunOptions {
  bool multiplies = true;  // false skips the matrix instructions' arithmetic
  u32 probe_loads = 0;     // not 0: a wave ends after so many loads from memory, or before its first write to it
  u64 instruction_budget = 0;
};

class WorkgroupRunner {
 public:
  WorkgroupRunner(const Dispatch& dispatch, u64 seed);
  ~WorkgroupRunner();
  WorkgroupRunner(const WorkgroupRunner&) = delete;
  WorkgroupRunner& operator=(const WorkgroupRunner&) = delete;

  // A fault names the kernel, the workgroup, the wave and the instruction.
  void run(u64 id, std::span<Observer* const> observers, const RunOptions& options);

 private:
  enum class State { running, at_barrier, ended };
  struct Slot {
    Wave wave;
    State state = State::running;
    u32 loads = 0;
    const Instruction* current = nullptr;
  };

  void enter(Slot& slot, u64 id) const;
  void run_to_barrier();
  void step(Slot& slot);
  [[noreturn]] void exceed_budget() const;

  const Dispatch& dispatch_;
  const Program& program_;
  std::shared_ptr<Allocation> arguments_;
  AddressSpaces spaces_;
  std::vector<Slot> slots_;
  std::vector<Slot*> order_;
  std::mt19937_64 random_;
  Accesses accesses_;

  // Of the run in progress.
  std::span<Observer* const> observers_;
  RunOptions options_;
  u64 executed_ = 0;
  Slot* active_ = nullptr;
};

}  // namespace fp4jit::sim
