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

template <typename Visit>
void for_each_word(const Access& access, Visit visit) {
  for_each_lane(access.lanes, [&](int lane) {
    for (u64 word = access.address[lane] / 4; 4 * word < access.address[lane] + access.bytes; ++word) visit(word);
  });
}

}  // namespace

void LdsRaces::begin_workgroup(u64 /*id*/, AddressSpaces& /*spaces*/) {
  uses_.assign(1, {});
  std::ranges::fill(writes_, 0);
  std::ranges::fill(reads_, 0);
  atomics_.clear();
  first_since_barrier_ = 1;
  at_barrier_ = {};
}

void LdsRaces::pass_barrier() {
  first_since_barrier_ = static_cast<u32>(uses_.size());
  for (int wave = 0; wave < waves_seen_; ++wave) at_barrier_[wave] = waits_.progress(wave);
}

void LdsRaces::require_done(const Use& earlier, const Use& use, u64 address) const {
  const char* counter = earlier.counter == vector_memory ? "vmcnt" : "lgkmcnt";
  const bool was_read = earlier.instruction->opcode->direction == Direction::load && earlier.counter == local_memory;
  if (earlier.wave == use.wave) {
    const bool returned = earlier.number <= waits_.progress(use.wave).retired[earlier.counter];
    if (returned || was_read || earlier.counter == use.counter) return;
    fault("it uses LDS byte {} before a wait on {} covers {}", address, counter, earlier.instruction->quoted());
  }
  const Progress& synchronised = at_barrier_[earlier.wave];
  const bool barrier_follows = earlier.number <= synchronised.issued[earlier.counter];
  if (earlier.number <= synchronised.retired[earlier.counter]) return;
  // Three of AMD's kernels rely on a read's finishing before a later load's data has come all the way from memory.
  if (was_read && barrier_follows && use.counter == vector_memory) return;
  fault("a race on LDS byte {} with wave {}'s {}: {}", address, earlier.wave, earlier.instruction->quoted(),
        barrier_follows ? fmt::format("that wave must wait for it on {} before the barrier", counter)
                        : "no barrier lies between them");
}

void LdsRaces::check_atomics(const Access& access, const Use& use) const {
  if (atomics_.empty() || access.direction == Direction::atomic) return;
  for_each_word(access, [&](u64 word) {
    for (const u32 earlier : std::span(atomics_[word]).first(waves_seen_)) {
      if (earlier != 0) require_done(uses_[earlier], use, 4 * word);
    }
  });
}

void LdsRaces::observe(Wave& wave, const Instruction& instruction, const Accesses& accesses) {
  for (const Access& access : accesses) {
    if (access.space != Space::lds) continue;
    waves_seen_ = std::max(waves_seen_, wave.index + 1);
    const Counter counter = instruction.loads_to_lds ? vector_memory : local_memory;
    const Use use{&instruction, wave.index, counter, waits_.progress(wave.index).issued[counter]};
    const auto id = static_cast<u32>(uses_.size());
    uses_.push_back(use);
    const auto check = [&](u32 earlier, u64 address) { require_done(uses_[earlier], use, address); };
    for_each_use(writes_, access, check);
    check_atomics(access, use);
    if (access.direction == Direction::load) {
      for_each_lane(access.lanes, [&, recent = first_since_barrier_](int lane) {
        for (u32& read : std::span(&reads_[access.address[lane]], access.bytes)) read = read >= recent ? read : id;
      });
      continue;
    }
    for_each_use(reads_, access, check);
    if (access.direction == Direction::atomic) {
      atomics_.resize((writes_.size() + 3) / 4);
      for_each_word(access, [&](u64 word) { atomics_[word][wave.index] = id; });
      continue;
    }
    for_each_lane(access.lanes, [&](int lane) { std::fill_n(&writes_[access.address[lane]], access.bytes, id); });
  }
}

}  // namespace fp4jit::sim
