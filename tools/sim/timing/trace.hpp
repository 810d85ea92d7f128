// What the timing model knows of a launch: some workgroups' instructions, and how workgroups share cache lines.
#pragma once

#include <map>
#include <unordered_map>
#include <utility>

#include "sim/execute/workgroup.hpp"

namespace fp4jit::sim {

// The MI355X, from AMD's documents.
namespace chip {
constexpr u32 kComputeUnits = 256;
constexpr u32 kXcds = 8;
constexpr u32 kSimds = 4;
constexpr u32 kLdsBytes = 160 * 1024;
constexpr u32 kLdsGranule = 1280;
constexpr u32 kVgprsPerSimd = 512;
constexpr u32 kWavesPerSimd = 8;
constexpr u32 kLineBytes = 128;
constexpr u32 kL1Lines = 256;
constexpr u32 kL1BytesPerCycle = 64;
constexpr u32 kLdsBanks = 64;
constexpr u32 kIssueCycles = 4;
constexpr double kInfinityCacheBytes = 256 << 20;
constexpr double kCyclesPerUs = 2400;
constexpr double kHbmBytesPerCycle = 8e6 / kCyclesPerUs;
constexpr double kFabricBytesPerCycle = kXcds * 1024;  // from the Infinity Cache to all L2s
}  // namespace chip

// As many as registers and LDS allow; 0 if not even one fits.
u32 workgroups_per_cu(const Dispatch& dispatch);

enum class Step : u8 {
  valu,
  matrix,
  lds,
  scalar_load,
  preload,  // of arguments, which the firmware does for the kernel
  load,
  store,
  update,  // an atomic that returns nothing
  atomic,
  write_back,
  invalidate,
  wait,
  barrier,
  end
};

struct Event {
  Step step;
  u8 lines = 0;    // that miss the L1 or the scalar cache; for a wait, vmcnt
  u16 cycles = 0;  // that its unit is busy; for a wait, lgkmcnt
  u16 delay = 0;   // cycles of scalar instructions before it
};

struct Trace {
  std::vector<std::vector<Event>> waves;
  double instructions = 0;
  double code_bytes = 0;  // distinct
  double matrix_cycles = 0;
  double lds_cycles = 0;
  double lds_conflict_cycles = 0;
  double requested_lines = 0;
  double missed_lines = 0;
  double written_bytes = 0;
  std::map<const Allocation*, double> distinct_lines;
};

// Keeps the longest of the workgroups that it sees, which is the one that others wait for.
class Tracer final : public Observer {
 public:
  explicit Tracer(const Dispatch& dispatch) : kernel_(*dispatch.kernel), waves_(dispatch.waves()) {}
  void begin_workgroup(u64 id, AddressSpaces& spaces) override;
  void observe(Wave& wave, const Instruction& instruction, const Accesses& accesses) override;
  void end_workgroup() override;
  Trace take_longest() { return std::exchange(longest_, {}); }

 private:
  Event memory_event(int wave, const Access& access, bool returns_value);
  Event lds_event(const Accesses& accesses);
  Event scalar_event(int wave, const Instruction& instruction, const Access& access);

  const KernelInfo& kernel_;
  int waves_;
  Trace current_;
  Trace longest_;
  std::array<u32, kMaxWaves> delay_{};
  std::array<i64, kMaxWaves> lines_so_far_{};
  std::unordered_map<u64, i64> last_use_;        // of a line, as lines_so_far_ of the wave that used it
  std::unordered_map<u64, u32> scalar_readers_;  // of a line, a bit for each wave
  std::vector<bool> seen_code_;
};

// Learns from the first few loads of the workgroups that run together how many of their lines they have in common.
class SharingProbe final : public Observer {
 public:
  void begin_workgroup(u64 id, AddressSpaces& spaces) override;
  void observe(Wave& wave, const Instruction& instruction, const Accesses& accesses) override;

  // The parts of a workgroup's lines that no other brings into its XCD's L2, or onto the chip.
  [[nodiscard]] double private_to_xcd(const Allocation* allocation) const;
  [[nodiscard]] double private_to_chip(const Allocation* allocation) const;

 private:
  struct Users {
    u64 last_workgroup = ~u64{0};
    u32 xcds = 0;
  };
  struct Uses {
    double by_workgroups = 0;
    double by_xcds = 0;
    double by_chip = 0;
  };
  u64 workgroup_ = 0;
  std::unordered_map<u64, Users> lines_;
  std::map<const Allocation*, Uses> uses_;
};

// Workgroups that are about as long as each other, and the trace of one of them.
struct Kind {
  Trace trace;
  u64 workgroups = 0;
  double fabric_lines = 0;  // per workgroup: L2 misses
  double hbm_lines = 0;     // per workgroup: Infinity Cache misses
};

// Neighbours of one kind.
struct Stretch {
  std::size_t kind = 0;
  u64 workgroups = 0;
};

struct Profile {
  std::vector<Kind> kinds;
  std::vector<Stretch> grid;  // in the order in which workgroups start
  u32 workgroups_per_cu = 0;
};

// Turns each kind's distinct lines into its misses.
void divide_traffic(Profile& profile, const SharingProbe& sharing);

}  // namespace fp4jit::sim
