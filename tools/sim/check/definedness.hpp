// Follows never-written memory, bit by bit through registers and byte by byte through memory. Reading it is harmless,
// as kernels read padding all the time. It is a fault once it decides an address or a branch, or the host reads it.
#pragma once

#include <set>

#include "sim/execute/workgroup.hpp"

namespace fp4jit::sim {

class Definedness final : public Observer {
 public:
  explicit Definedness(int waves) : waves_(waves) {}
  void begin_workgroup(u64 id, AddressSpaces& spaces) override;
  void observe(Wave& wave, const Instruction& instruction, const Accesses& accesses) override;

 private:
  // Where undefined bits came from. Null stands for none.
  using Story = const std::string*;

  // The undefined bits of a wave's registers. A scalar's are in lane 0.
  class Shadow {
   public:
    [[nodiscard]] bool any() const { return count_ != 0; }
    [[nodiscard]] Story story(int number) const { return stories_[number]; }
    [[nodiscard]] Story first_story(const std::vector<u16>& numbers) const;
    [[nodiscard]] const Lanes& bits(int number) const;
    void set(int number, const Lanes& bits, u64 lanes, Story story);
    void clear();

   private:
    std::array<Story, kRegisters> stories_{};
    std::vector<Lanes> bits_;  // allocated on first use
    int count_ = 0;
  };

  static void require_defined(const Shadow& shadow, const Operand& operand, u64 lanes, const char* what);
  static void follow_arithmetic(Wave& wave, Shadow& shadow, const Instruction& instruction, Story story);
  static void follow_matrix(const Wave& wave, Shadow& shadow, const Instruction& instruction, Story story);
  void follow_memory(Shadow& shadow, const Instruction& instruction, const Accesses& accesses);

  // A bit for each undefined byte of each lane's data.
  struct Bytes {
    std::array<u64, kLanes> undefined{};
    Story story = nullptr;
  };
  void add_from_memory(const Instruction& instruction, const Access& access, Bytes& bytes);
  static void add_from_registers(const Shadow& shadow, const Instruction& instruction, const Access& access,
                                 Bytes& bytes);
  static void put_in_memory(const Instruction& instruction, const Access& access, const Bytes& bytes);
  static void put_in_registers(Shadow& shadow, const Instruction& instruction, const Access& access,
                               const Bytes& bytes);

  std::vector<Shadow> waves_;
  std::set<std::string> stories_;
};

}  // namespace fp4jit::sim
