// What the simulator offers beyond the HIP calls that it stands in for.
//
// The simulator does a stream's work at once, on the calling thread. So a fault is returned by the call that caused
// it (hipErrorLaunchFailure) and leaves the device usable, and the settings and results below belong to the calling
// thread. A graph launch uses the settings of the thread that launches it.
#pragma once

#include <cstddef>
#include <cstdint>

namespace fp4jit::sim {

// Passes LLVM's reading of the machine code to `reply`: a line "<byte offset> <byte size> <instruction>" for each
// instruction. On failure it passes the reason instead and returns false. It must not throw.
using Reply = void (*)(void* receiver, const char* text, std::size_t length);
using Disassembler = bool (*)(void* context, const std::byte* code, std::size_t bytes, Reply reply, void* receiver);

// Which workgroups a launch executes. They are numbered x + grid.x * (y + grid.y * z) and cut into aligned runs.
// The launch executes the first run, then the last eight, then seeded others, and is timed as if all had run.
//
//   everything            {}
//   check some tiles      {.runs = 12, .run_length = split_k, .kernel = the product's name}, over poisoned outputs
//   estimate a call       {.runs = 1, .run_length = split_k, .timing_only = true}
//
// The estimate takes all workgroups to be like the first ones, unless the launch executes them all or surveys them.
struct Sampling {
  std::uint32_t runs = 0;        // 0: every workgroup
  std::uint32_t run_length = 1;  // workgroups that must run together, such as the K slices of one tile
  const char* kernel = nullptr;  // samples this kernel alone, so that those that feed it run in full; null: all
  bool timing_only = false;      // skips matrix arithmetic and all checks but bounds: the outputs mean nothing
  bool surveys = false;          // for workgroups that differ: the launch chooses its own runs, all over the grid
  std::uint32_t feeders = 0;     // not 0: other kernels than `kernel` are surveyed, with so many first workgroups
  const char* spared = nullptr;  // limits that to one kernel, so that the others still run in full
};

// One launch, scaled to its whole grid. The fields from `us` on are zero unless the launch was timed: it is while
// sampling is on, or while its stream holds a recorded event.
struct Counters {
  std::uint32_t vgprs = 0;  // per lane, accumulators included
  std::uint32_t sgprs = 0;
  std::uint32_t lds_bytes = 0;
  std::uint32_t waves_per_workgroup = 0;
  std::uint32_t workgroups_per_cu = 0;  // as many as registers and LDS allow
  std::uint64_t workgroups = 0;
  std::uint64_t workgroups_executed = 0;

  double us = 0;  // an estimate for cold caches, the launch included
  double instructions = 0;
  double requested_bytes = 0;  // by loads, in whole cache lines
  double hbm_read_bytes = 0;
  double written_bytes = 0;
  double lds_conflict_share = 0;   // of the LDS's busy cycles
  double mfma_utilisation = 0;     // of all the chip's matrix units, over `us`
  const char* largest_stall = "";  // what waves waited for most, in words; a static string
  double largest_stall_share = 0;  // of a wave's life
};

struct Extension {
  const char* identity;  // names the simulator and its timing model, for provenance

  // Why the last failed call failed. Valid until the thread's next call.
  const char* (*diagnostic)();
  // Used by the thread's module loads from now on; set it just before each.
  void (*set_disassembler)(Disassembler disassembler, void* context);
  // Restarts the sequence from which each launch draws its order of workgroups and waves, and its sample.
  void (*set_seed)(std::uint64_t seed);
  void (*set_sampling)(const Sampling* sampling);  // copies it, names included
  // A workgroup that executes more instructions than this is taken never to end. 0 restores the default.
  void (*set_instruction_budget)(std::uint64_t instructions);
  // Where the sampling names a kernel, the last launch of that one.
  void (*last_launch)(Counters* counters);
};

// The library exports `const Extension* fp4jit_sim_extension(std::uint32_t version)`, which gives null for any
// version but its own.
constexpr std::uint32_t kExtensionVersion = 3;
constexpr const char* kExtensionSymbol = "fp4jit_sim_extension";
using GetExtension = const Extension* (*)(std::uint32_t version);

}  // namespace fp4jit::sim
