#include "sim/check/coherence.hpp"

#include <algorithm>

namespace fp4jit::sim {
namespace {

bool is_atomic(const Instruction& instruction) { return instruction.opcode->direction == Direction::atomic; }
bool has_device_scope(const Instruction& instruction) { return instruction.sc1 || is_atomic(instruction); }

}  // namespace

void Coherence::merge(Knowledge& into, const Knowledge& from) {
  for (const auto& [wave, reach] : from) {
    Reach& own = into[wave];
    own = {std::max(own.completed, reach.completed), std::max(own.written_back, reach.written_back)};
  }
}

void Coherence::begin_workgroup(u64 id, AddressSpaces& /*spaces*/) {
  workgroup_ = id;
  barriers_ = 0;
  has_written_ = false;
  std::ranges::fill(waves_, State{});
}

// Adds what the wave's own waits have proved.
Coherence::Knowledge& Coherence::refresh(int wave) {
  State& state = waves_[wave];
  const u32 retired = waits_.progress(wave).retired[vector_memory];
  if (state.has_stored) state.known[launch_wave(wave)].completed = retired;
  std::erase_if(state.pending, [&](const auto& pending) {
    if (pending.first <= retired) merge(state.known, *pending.second);
    return pending.first <= retired;
  });
  return state.known;
}

void Coherence::pass_barrier() {
  ++barriers_;
  if (!has_written_) return;
  Knowledge known;
  Knowledge at_invalidate;  // a workgroup's waves share their caches
  for (int wave = 0; wave < static_cast<int>(waves_.size()); ++wave) {
    merge(known, refresh(wave));
    merge(at_invalidate, waves_[wave].at_invalidate);
  }
  for (State& state : waves_) {
    state.known = known;
    state.at_invalidate = at_invalidate;
  }
}

u32& Coherence::last_write(u64 address) {
  if (last_page_.first != address / kPageBytes) last_page_ = {address / kPageBytes, &pages_[address / kPageBytes]};
  return (*last_page_.second)[address % kPageBytes];
}

// Covers the wave's own earlier stores, and those of its workgroup that it knows to be complete.
void Coherence::write_back(int wave) {
  const u32 number = waits_.progress(wave).issued[vector_memory];
  Knowledge covered = refresh(wave);
  covered[launch_wave(wave)].completed = number;
  for (auto& [writer, reach] : covered) {
    if (writer / kMaxWaves == workgroup_) reach.written_back = reach.completed;
  }
  waves_[wave].pending.emplace_back(number, std::make_shared<Knowledge>(std::move(covered)));
}

void Coherence::require_visible(const Write& write, int wave, const Instruction& reader, u64 address) {
  const Instruction& writer = *write.instruction;
  const auto refuse = [&](const char* reason) {
    fault("it may read stale data at {:#x}, which workgroup {}'s wave {} wrote with {}: {}", address,
          write.wave / kMaxWaves, write.wave % kMaxWaves, writer.quoted(), reason);
  };
  if (reader.form() == Form::scalar_load) refuse("the scalar cache does not see stores");
  if (write.wave == launch_wave(wave) || (is_atomic(writer) && has_device_scope(reader))) return;
  if (write.wave / kMaxWaves == workgroup_) {
    if (write.barriers == barriers_) refuse("no barrier lies between them");
    return;
  }
  const auto reach_in = [&](const Knowledge& knowledge) {
    const auto found = knowledge.find(write.wave);
    return found == knowledge.end() ? Reach{} : found->second;
  };
  const auto left_its_xcd = [&](Reach reach) {
    return (has_device_scope(writer) ? reach.completed : reach.written_back) >= write.number;
  };
  const Reach reach = reach_in(refresh(wave));
  if (reach.completed < write.number) refuse("no wait on vmcnt, followed by barriers and atomics, orders them");
  if (!left_its_xcd(reach)) refuse("that store has no sc1 and no buffer_wbl2 sc1 follows it, so it stays in its XCD");
  if (!has_device_scope(reader) && !left_its_xcd(reach_in(waves_[wave].at_invalidate))) {
    refuse("this load has no sc1 and no buffer_inv sc1 comes before it");
  }
}

void Coherence::read(int wave, const Instruction& instruction, const Access& access) {
  const Allocation* unwritten = nullptr;
  u32 last = 0;
  for_each_lane(access.lanes, [&](int lane) {
    if (access.allocation[lane] == unwritten) return;
    if (!written_.contains(access.allocation[lane])) {
      unwritten = access.allocation[lane];
      return;
    }
    for (u64 address = access.address[lane]; address < access.address[lane] + access.in_range[lane]; ++address) {
      const u32 id = last_write(address);
      if (id != 0 && id != std::exchange(last, id)) require_visible(writes_[id], wave, instruction, address);
    }
  });
}

// An atomic learns what earlier atomics on its address released, if it returns a value, and adds what it knows.
std::shared_ptr<const Coherence::Knowledge> Coherence::exchange(int wave, const Instruction& instruction,
                                                                const Write& previous) {
  if (previous.released && instruction.destination.present()) {
    waves_[wave].pending.emplace_back(waits_.progress(wave).issued[vector_memory], previous.released);
  }
  if (refresh(wave).empty()) return previous.released;
  auto released = std::make_shared<Knowledge>(waves_[wave].known);
  if (previous.released) merge(*released, *previous.released);
  return released;
}

void Coherence::write(int wave, const Instruction& instruction, const Access& access) {
  has_written_ = true;
  waves_[wave].has_stored |= !is_atomic(instruction);
  const Write own{&instruction, launch_wave(wave), waits_.progress(wave).issued[vector_memory], barriers_};
  writes_.push_back(own);
  const Allocation* noted = nullptr;
  for_each_lane(access.lanes, [&](int lane) {
    if (access.in_range[lane] == 0) return;
    if (access.allocation[lane] != noted) written_.insert(noted = access.allocation[lane]);
    if (is_atomic(instruction)) {
      auto released = exchange(wave, instruction, writes_[last_write(access.address[lane])]);
      if (released != writes_.back().released) writes_.emplace_back(own).released = std::move(released);
    }
    for (u64 i = 0; i < access.in_range[lane]; ++i)
      last_write(access.address[lane] + i) = static_cast<u32>(writes_.size() - 1);
  });
}

void Coherence::observe(Wave& wave, const Instruction& instruction, const Accesses& accesses) {
  if (instruction.sc1 && instruction.opcode->has(writes_back)) write_back(wave.index);
  if (instruction.sc1 && instruction.opcode->has(invalidates)) waves_[wave.index].at_invalidate = refresh(wave.index);
  if (accesses.count == 0 || accesses.parts[0].space != Space::global) return;
  const Access& access = accesses.parts[0];
  if (access.direction != Direction::store) read(wave.index, instruction, access);
  if (access.direction != Direction::load) write(wave.index, instruction, access);
}

}  // namespace fp4jit::sim
