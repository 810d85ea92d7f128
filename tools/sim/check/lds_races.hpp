// Orders LDS accesses byte by byte. Unless both only read or both are atomic, two waves' accesses need a barrier
// between them, and the first wave must have waited for its access before that barrier. A read may race if nothing uses
// its result, as where a loop reads ahead in its last round.
#pragma once

#include <optional>

#include "sim/check/waits.hpp"

namespace fp4jit::sim {

class LdsRaces final : public Observer {
 public:
  LdsRaces(const Waits& waits, u32 lds_bytes) : waits_(waits), writes_(lds_bytes), reads_(lds_bytes) {}
  void begin_workgroup(u64 id, AddressSpaces& spaces) override;
  void observe(Wave& wave, const Instruction& instruction, const Accesses& accesses) override;
  void pass_barrier() override;

 private:
  struct Use {
    const Instruction* instruction = nullptr;
    int wave = 0;
    Counter counter = local_memory;
    u32 number = 0;
  };
  struct Read {
    u32 use = 0;
    u64 lanes = 0;
    u32 bytes = 0;
    std::array<u32, kLanes> address{};
    bool is_used = false;
    std::string race;  // that it is in, for when it is used
  };
  [[nodiscard]] std::optional<std::string> why_unordered(const Use& earlier, const Use& use) const;
  void check_writes(const Access& access, const Use& use);
  void check_reads(const Access& access, const Use& use);
  void use_result(u32 place);
  void add_read(const Access& access, u32 id);
  void follow_registers(const Wave& wave, const Instruction& instruction);

  const Waits& waits_;
  std::vector<Use> uses_;
  std::vector<u32> writes_;  // for each byte, the last write's place in uses_; 0 for none
  std::vector<u32> reads_;   // and the first read in the latest span between barriers that had one
  std::vector<Read> all_reads_;
  // By wave and register, the place in all_reads_ of the unused result that it holds; 0 for none.
  std::array<std::array<u32, kRegisters>, kMaxWaves> holders_{};
  // For each word, each wave's last atomic. They do not order each other, so none can stand for another.
  std::vector<std::array<u32, kMaxWaves>> atomics_;  // empty until there is one
  u32 first_since_barrier_ = 1;
  int waves_seen_ = 0;
  std::array<Progress, kMaxWaves> at_barrier_{};
};

}  // namespace fp4jit::sim
