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

// The first of so many bytes that the access touches.
std::optional<u64> first_within(const Access& access, u64 address, u32 bytes) {
  std::optional<u64> first;
  for_each_lane(access.lanes, [&](int lane) {
    const u64 shared = std::max(address, access.address[lane]);
    if (!first && shared < std::min(address + bytes, access.address[lane] + access.bytes)) first = shared;
  });
  return first;
}

std::string describe_race(u64 address, int wave, const Instruction& other, const std::string& reason) {
  return fmt::format("a race on LDS byte {} with wave {}'s {}: {}", address, wave, other.quoted(), reason);
}

}  // namespace

void LdsRaces::begin_workgroup(u64 /*id*/, AddressSpaces& /*spaces*/) {
  uses_.assign(1, {});
  std::ranges::fill(writes_, 0);
  std::ranges::fill(reads_, 0);
  all_reads_.assign(1, {});
  std::fill_n(holders_.begin(), waves_seen_, std::array<u32, kRegisters>{});
  atomics_.clear();
  first_since_barrier_ = 1;
  at_barrier_ = {};
}

void LdsRaces::pass_barrier() {
  first_since_barrier_ = static_cast<u32>(uses_.size());
  for (int wave = 0; wave < waves_seen_; ++wave) at_barrier_[wave] = waits_.progress(wave);
}

std::optional<std::string> LdsRaces::why_unordered(const Use& earlier, const Use& use) const {
  const char* counter = earlier.counter == vector_memory ? "vmcnt" : "lgkmcnt";
  const bool was_read = earlier.instruction->opcode->direction == Direction::load && earlier.counter == local_memory;
  if (earlier.wave == use.wave) {
    const bool returned = earlier.number <= waits_.progress(use.wave).retired[earlier.counter];
    if (returned || was_read || earlier.counter == use.counter) return std::nullopt;
    return fmt::format("the byte is used before a wait on {} covers that load", counter);
  }
  const Progress& synchronised = at_barrier_[earlier.wave];
  if (earlier.number <= synchronised.retired[earlier.counter]) return std::nullopt;
  if (earlier.number > synchronised.issued[earlier.counter]) return "no barrier lies between them";
  // Three of AMD's kernels rely on a read's finishing before a later load's data has come all the way from memory.
  if (was_read && use.counter == vector_memory) return std::nullopt;
  return fmt::format("wave {} must wait for it on {} before the barrier", earlier.wave, counter);
}

void LdsRaces::check_writes(const Access& access, const Use& use) {
  const auto check = [&](u32 id, u64 address) {
    const Use& earlier = uses_[id];
    const auto reason = why_unordered(earlier, use);
    if (!reason) return;
    std::string race = describe_race(address, earlier.wave, *earlier.instruction, *reason);
    if (access.direction != Direction::load) fault("{}", race);
    if (all_reads_.back().race.empty()) all_reads_.back().race = std::move(race);
  };
  for_each_use(writes_, access, check);
  if (atomics_.empty() || access.direction == Direction::atomic) return;
  for_each_word(access, [&](u64 word) {
    for (const u32 earlier : std::span(atomics_[word]).first(waves_seen_)) {
      if (earlier != 0) check(earlier, 4 * word);
    }
  });
}

void LdsRaces::check_reads(const Access& access, const Use& use) {
  bool races = false;
  for_each_use(reads_, access, [&](u32 id, u64 /*address*/) { races = races || why_unordered(uses_[id], use); });
  if (!races) return;
  // The read that a byte remembers may be an unused one, beside others that are used.
  for (Read& read : std::span(all_reads_).subspan(1)) {
    const Use& earlier = uses_[read.use];
    const auto reason = why_unordered(earlier, use);
    if (!reason) continue;
    for_each_lane(read.lanes, [&](int lane) {
      const auto address = first_within(access, read.address[lane], read.bytes);
      if (!address) return;
      if (read.is_used) fault("{}", describe_race(*address, earlier.wave, *earlier.instruction, *reason));
      if (read.race.empty()) read.race = describe_race(*address, use.wave, *use.instruction, *reason);
    });
  }
}

void LdsRaces::use_result(u32 place) {
  Read& read = all_reads_[place];
  if (!read.race.empty()) fault("it uses what {} read in {}", uses_[read.use].instruction->quoted(), read.race);
  read.is_used = true;
}

void LdsRaces::add_read(const Access& access, u32 id) {
  for (u32& holder : std::span(&holders_[uses_[id].wave][access.loaded], (access.bytes + 3) / 4)) {
    if (holder != 0) use_result(holder);  // some lanes keep it, and a register remembers one read
    holder = static_cast<u32>(all_reads_.size());
  }
  Read& own = all_reads_.emplace_back(Read{id, access.lanes, access.bytes});
  for_each_lane(access.lanes, [&, recent = first_since_barrier_](int lane) {
    own.address[lane] = static_cast<u32>(access.address[lane]);
    for (u32& read : std::span(&reads_[access.address[lane]], access.bytes)) read = read >= recent ? read : id;
  });
}

void LdsRaces::follow_registers(const Wave& wave, const Instruction& instruction) {
  auto& holders = holders_[wave.index];
  for (const u16 number : instruction.reads) {
    if (holders[number] != 0) use_result(std::exchange(holders[number], 0));
  }
  // What overwrites only part of a register leaves the rest to be used.
  if (wave.exec() != kAllLanes || instruction.keeps_rest || !instruction.dpp.empty()) return;
  for (const u16 number : instruction.writes) holders[number] = 0;
}

void LdsRaces::observe(Wave& wave, const Instruction& instruction, const Accesses& accesses) {
  follow_registers(wave, instruction);
  for (const Access& access : accesses) {
    if (access.space != Space::lds) continue;
    waves_seen_ = std::max(waves_seen_, wave.index + 1);
    const Counter counter = instruction.loads_to_lds ? vector_memory : local_memory;
    const Use use{&instruction, wave.index, counter, waits_.progress(wave.index).issued[counter]};
    const auto id = static_cast<u32>(uses_.size());
    uses_.push_back(use);
    if (access.direction == Direction::load) add_read(access, id);
    check_writes(access, use);
    if (access.direction == Direction::load) continue;
    check_reads(access, use);
    if (access.direction == Direction::atomic) {
      atomics_.resize((writes_.size() + 3) / 4);
      for_each_word(access, [&](u64 word) { atomics_[word][wave.index] = id; });
      continue;
    }
    for_each_lane(access.lanes, [&](int lane) { std::fill_n(&writes_[access.address[lane]], access.bytes, id); });
  }
}

}  // namespace fp4jit::sim
