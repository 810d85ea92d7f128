// Orders LDS accesses byte by byte. Unless both only read or both are atomic, two waves' accesses need a barrier
// between them, and the first wave must have waited for its access before that barrier.
#pragma once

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
  void require_done(const Use& earlier, const Use& use, u64 address) const;
  void check_atomics(const Access& access, const Use& use) const;

  const Waits& waits_;
  std::vector<Use> uses_;
  std::vector<u32> writes_;  // for each byte, the last write's place in uses_; 0 for none
  std::vector<u32> reads_;   // and the first read in the latest span between barriers that had one
  // For each word, each wave's last atomic. They do not order each other, so none can stand for another.
  std::vector<std::array<u32, kMaxWaves>> atomics_;  // empty until there is one
  u32 first_since_barrier_ = 1;
  int waves_seen_ = 0;
  std::array<Progress, kMaxWaves> at_barrier_{};
};

}  // namespace fp4jit::sim
