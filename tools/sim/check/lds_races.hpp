// Orders LDS accesses byte by byte. Another wave sees a write once the writer has waited for it and both have then
// passed a barrier; a byte may be overwritten once a barrier follows other waves' reads.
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
  void require_write_done(const Use& write, const Use& use, u64 address) const;
  void require_read_done(u32 read, const Use& use, u64 address) const;

  const Waits& waits_;
  std::vector<Use> uses_;
  std::vector<u32> writes_;  // for each byte, the last write's place in uses_; 0 for none
  std::vector<u32> reads_;   // and the first read since the last barrier, if there is one
  u32 first_since_barrier_ = 1;
  int waves_seen_ = 0;
  std::array<Progress, kMaxWaves> at_barrier_{};
};

}  // namespace fp4jit::sim
