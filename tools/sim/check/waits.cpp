#include "sim/check/waits.hpp"

#include <algorithm>
#include <optional>

namespace fp4jit::sim {
namespace {

std::optional<Counter> counter_of(const Instruction& instruction) {
  if (instruction.is_vector_memory() || instruction.opcode->has(writes_back | invalidates)) return vector_memory;
  if (instruction.is_lds()) return local_memory;
  if (instruction.form() == Form::scalar_load) return scalar_memory;
  return std::nullopt;
}

// AMD's expert kernels add what they have read from LDS to their output with no wait, after at least this many MFMAs.
// Only that atomic is excused, which fp4jit's kernels never use.
constexpr u32 kMultipliesInPlaceOfWait = 8;
bool adds_as_bf16(const Instruction& instruction, u16 number) {
  return instruction.text.starts_with("global_atomic_pk_add_bf16") && instruction.sources[1].index == number;
}

void retire(Progress& progress, Counter counter, u32 outstanding) {
  const u32 issued = progress.issued[counter];
  if (outstanding != Instruction::kNoWait && issued > outstanding) {
    progress.retired[counter] = std::max(progress.retired[counter], issued - outstanding);
  }
}

}  // namespace

std::string register_name(u16 number) {
  if (number >= kFirstAgpr) return fmt::format("a{}", number - kFirstAgpr);
  if (number >= kFirstVgpr) return fmt::format("v{}", number - kFirstVgpr);
  if (number >= kExec) return "exec";
  return number == kScc ? "scc" : number == kM0 ? "m0" : number >= kVcc ? "vcc" : fmt::format("s{}", number);
}

void Waits::begin_workgroup(u64 /*id*/, AddressSpaces& /*spaces*/) { std::ranges::fill(waves_, State{}); }

void Waits::observe(Wave& wave, const Instruction& instruction, const Accesses& /*accesses*/) {
  State& state = waves_[wave.index];
  Progress& progress = state.progress;
  if (instruction.form() == Form::wait) {
    retire(progress, vector_memory, instruction.vmcnt);
    retire(progress, local_memory, instruction.lgkmcnt);
    if (instruction.lgkmcnt == 0) retire(progress, scalar_memory, 0);
    return;
  }
  const std::optional<Counter> counter = counter_of(instruction);
  const auto require_returned = [&](u16 number, const char* verb) {
    const Load& load = state.loads[number];
    if (load.number <= progress.retired[load.counter]) return;
    const bool long_ago =
        load.counter == local_memory && state.multiplies - load.multiplies >= kMultipliesInPlaceOfWait;
    if (long_ago && adds_as_bf16(instruction, number)) return;
    fault("it {} {} before a wait on {} covers the load {}", verb, register_name(number),
          load.counter == vector_memory ? "vmcnt" : "lgkmcnt", load.instruction->quoted());
  };
  for (const u16 number : instruction.reads) require_returned(number, "reads");
  for (const u16 number : instruction.writes) {
    // Loads that return in order may overwrite one another.
    if (counter != state.loads[number].counter || counter == scalar_memory) require_returned(number, "overwrites");
  }
  if (instruction.form() == Form::matrix) ++state.multiplies;
  if (!counter) return;
  ++progress.issued[*counter];
  for (const u16 number : instruction.writes)
    state.loads[number] = {&instruction, progress.issued[*counter], *counter, state.multiplies};
}

}  // namespace fp4jit::sim
