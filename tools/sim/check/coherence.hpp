// Reads of device memory that the same launch has written. Each XCD has its own L2, and no kernel may count on which
// XCD runs a workgroup, so another workgroup's store is visible only if all of this happened, in this order:
//   1. the store left its L2, by its own sc1 or by a later buffer_wbl2 sc1, and that was waited for;
//   2. barriers and atomics on one address lead from there to the reader;
//   3. the read bypasses its caches, by its own sc1 or after a buffer_inv sc1.
#pragma once

#include <map>
#include <set>
#include <unordered_map>

#include "sim/check/waits.hpp"

namespace fp4jit::sim {

class Coherence final : public Observer {
 public:
  Coherence(const Waits& waits, int waves) : waits_(waits), waves_(waves) {}
  void begin_workgroup(u64 id, AddressSpaces& spaces) override;
  void observe(Wave& wave, const Instruction& instruction, const Accesses& accesses) override;
  void pass_barrier() override;

 private:
  // How far one wave's memory operations are known to have got, by their numbers.
  struct Reach {
    u32 completed = 0;
    u32 written_back = 0;
  };
  using Knowledge = std::map<u64, Reach>;  // by wave of the launch

  struct Write {
    const Instruction* instruction = nullptr;
    u64 wave = 0;
    u32 number = 0;
    u32 barriers = 0;                           // that its workgroup had passed
    std::shared_ptr<const Knowledge> released;  // an atomic passes this on to the next
  };
  struct State {
    bool has_stored = false;
    Knowledge known;
    Knowledge at_invalidate;
    std::vector<std::pair<u32, std::shared_ptr<const Knowledge>>> pending;  // known once that operation completes
  };
  static constexpr u64 kPageBytes = 1024;
  using Page = std::array<u32, kPageBytes>;  // each byte's last write, as a place in writes_; 0 for none

  static void merge(Knowledge& into, const Knowledge& from);
  [[nodiscard]] u64 launch_wave(int wave) const { return workgroup_ * kMaxWaves + wave; }
  Knowledge& refresh(int wave);
  u32& last_write(u64 address);
  void write_back(int wave);
  void read(int wave, const Instruction& instruction, const Access& access);
  void require_visible(const Write& write, int wave, const Instruction& reader, u64 address);
  void write(int wave, const Instruction& instruction, const Access& access);
  std::shared_ptr<const Knowledge> exchange(int wave, const Instruction& instruction, const Write& previous);

  const Waits& waits_;
  std::vector<State> waves_;
  u64 workgroup_ = 0;
  u32 barriers_ = 0;
  bool has_written_ = false;
  std::vector<Write> writes_{Write{}};
  std::set<const Allocation*> written_;
  std::unordered_map<u64, Page> pages_;
  std::pair<u64, Page*> last_page_{~u64{0}, nullptr};
};

}  // namespace fp4jit::sim
