#include "sim/check/lds_races.hpp"

#include <algorithm>

namespace fp4jit::sim {
namespace {

// Visits each use of the accessed bytes, skipping repeats, of which there are many.
template <typename Visit>
void for_each_use(const std::vector<u32>& cells, const Access& access, Visit visit) {
  u32 last = 0;
  for_each_lane(access.lanes, [&](int lane) {
    const u32* first = &cells[access.address[lane]];
    for (u32 i = 0; i < access.bytes; ++i) {
      if (first[i] != last && first[i] != 0) visit(last = first[i], access.address[lane] + i);
    }
  });
}

}  // namespace

void LdsRaces::begin_workgroup(u64 /*id*/, AddressSpaces& /*spaces*/) {
  uses_.assign(1, {});
  std::ranges::fill(writes_, 0);
  std::ranges::fill(reads_, 0);
  first_since_barrier_ = 1;
  at_barrier_ = {};
}

void LdsRaces::pass_barrier() {
  first_since_barrier_ = static_cast<u32>(uses_.size());
  for (int wave = 0; wave < waves_seen_; ++wave) at_barrier_[wave] = waits_.progress(wave);
}

void LdsRaces::require_write_done(const Use& write, const Use& use, u64 address) const {
  const char* counter = write.counter == vector_memory ? "vmcnt" : "lgkmcnt";
  if (write.wave == use.wave) {
    if (write.counter == use.counter || write.number <= waits_.progress(use.wave).retired[write.counter]) return;
    fault("it uses LDS byte {} before a wait on {} covers {}", address, counter, write.instruction->quoted());
  }
  const auto is_atomic = [](const Use& either) { return either.instruction->opcode->direction == Direction::atomic; };
  const Progress& synchronised = at_barrier_[write.wave];
  if (write.number <= synchronised.retired[write.counter] || (is_atomic(write) && is_atomic(use))) return;
  fault("a race on LDS byte {} with wave {}'s {}: {}", address, write.wave, write.instruction->quoted(),
        write.number <= synchronised.issued[write.counter]
            ? fmt::format("that wave must wait for it on {} before the barrier", counter)
            : "no barrier lies between them");
}

void LdsRaces::require_read_done(u32 read, const Use& use, u64 address) const {
  if (read < first_since_barrier_ || uses_[read].wave == use.wave) return;
  fault("a race on LDS byte {} with wave {}'s {}: no barrier lies between them", address, uses_[read].wave,
        uses_[read].instruction->quoted());
}

void LdsRaces::observe(Wave& wave, const Instruction& instruction, const Accesses& accesses) {
  for (const Access& access : accesses) {
    if (access.space != Space::lds) continue;
    waves_seen_ = std::max(waves_seen_, wave.index + 1);
    const Counter counter = instruction.loads_to_lds ? vector_memory : local_memory;
    const Use use{&instruction, wave.index, counter, waits_.progress(wave.index).issued[counter]};
    const auto id = static_cast<u32>(uses_.size());
    uses_.push_back(use);
    for_each_use(writes_, access, [&](u32 write, u64 address) { require_write_done(uses_[write], use, address); });
    if (access.direction == Direction::load) {
      for_each_lane(access.lanes, [&, recent = first_since_barrier_](int lane) {
        for (u32& read : std::span(&reads_[access.address[lane]], access.bytes)) read = read >= recent ? read : id;
      });
      continue;
    }
    for_each_use(reads_, access, [&](u32 read, u64 address) { require_read_done(read, use, address); });
    for_each_lane(access.lanes, [&](int lane) { std::fill_n(&writes_[access.address[lane]], access.bytes, id); });
  }
}

}  // namespace fp4jit::sim
