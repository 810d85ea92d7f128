#include "sim/check/definedness.hpp"

#include <algorithm>
#include <cstring>

#include "sim/execute/matrix.hpp"

namespace fp4jit::sim {
namespace {

constexpr Lanes kDefined{};

std::span<u32> words_of(Wave& wave, u16 number) {
  return number < kFirstVgpr ? std::span(&wave.scalars[number], 1) : std::span<u32>(wave.vector(number));
}

u64 lanes_with(const Lanes& words, u32 mask) {
  u64 lanes = 0;
  for (int lane = 0; lane < kLanes; ++lane) lanes |= u64{(words[lane] & mask) != 0} << lane;
  return lanes;
}

// For one register of a matrix operand: from the lanes that hold values to those that hold their scales.
u64 by_run(u64 lanes, const Operand& operand, int side, int word) {
  if (!is_fp8(operand)) return lanes;
  u64 runs = 0;
  for_each_lane(lanes, [&](int lane) { runs |= u64{1} << fp8_half_run(side, lane, word).lane; });
  return runs;
}

bool all_marked_defined(const Content* contents, u32 bytes) {
  static constexpr auto kAllDefined = [] {
    std::array<Content, 64> all{};
    all.fill(Content::defined);
    return all;
  }();
  return bytes == 16 ? std::memcmp(contents, kAllDefined.data(), 16) == 0
                     : std::memcmp(contents, kAllDefined.data(), bytes) == 0;
}

}  // namespace

Definedness::Story Definedness::Shadow::first_story(const std::vector<u16>& numbers) const {
  for (const u16 number : numbers) {
    if (stories_[number] != nullptr) return stories_[number];
  }
  return nullptr;
}

const Lanes& Definedness::Shadow::bits(int number) const {
  return stories_[number] != nullptr ? bits_[number] : kDefined;
}

void Definedness::Shadow::set(int number, const Lanes& bits, u64 lanes, Story story) {
  Story& own = stories_[number];
  if (own == nullptr && story == nullptr) return;
  bits_.resize(kRegisters);
  if (own == nullptr) bits_[number] = kDefined;
  blend(bits_[number], bits, lanes);
  count_ -= own != nullptr ? 1 : 0;
  own = bits_[number] == kDefined ? nullptr : story != nullptr ? story : own;
  count_ += own != nullptr ? 1 : 0;
}

void Definedness::Shadow::clear() {
  stories_ = {};
  count_ = 0;
}

void Definedness::begin_workgroup(u64 /*id*/, AddressSpaces& spaces) {
  for (Shadow& shadow : waves_) shadow.clear();
  spaces.lds().forget_all();
  spaces.scratch().forget_all();
}

void Definedness::require_defined(const Shadow& shadow, const Operand& operand, u64 lanes, const char* what) {
  for (int number = operand.index; number < operand.index + operand.count; ++number) {
    if (shadow.story(number) != nullptr &&
        (!operand.is_vector() || (lanes_with(shadow.bits(number), ~0U) & lanes) != 0)) {
      fault("{} depends on {}", what, *shadow.story(number));
    }
  }
}

// Runs the instruction again with other values in the undefined bits. Whatever then changes is undefined. This needs
// no rule for each opcode, and it sees that masks, shifts and selects drop garbage.
void Definedness::follow_arithmetic(Wave& wave, Shadow& shadow, const Instruction& instruction, Story story) {
  std::vector<std::pair<u16, Lanes>> saved;
  for (const auto* numbers : {&instruction.reads, &instruction.writes}) {
    for (const u16 number : *numbers)
      std::ranges::copy(words_of(wave, number), saved.emplace_back(number, kDefined).second.begin());
  }
  std::vector<Lanes> first(instruction.writes.size(), kDefined);
  std::vector<Lanes> changed(instruction.writes.size(), kDefined);
  constexpr std::array<u32, 5> kTrials{0, ~0U, 0x7b7b7b7b, 0xbf80bc01, 0x40554055};
  for (const u32 trial : kTrials) {
    for (const auto& [number, values] : saved) {
      const Lanes& undefined = shadow.bits(number);
      // Operands get different values, or a difference of two would look defined.
      const u32 filler = trial == kTrials.back() ? trial * (2 * number + 1) : trial;
      const auto words = words_of(wave, number);
      for (std::size_t i = 0; i < words.size(); ++i) words[i] = (values[i] & ~undefined[i]) | (filler & undefined[i]);
    }
    instruction.opcode->execute(wave, instruction);
    for (std::size_t result = 0; result < first.size(); ++result) {
      const auto words = words_of(wave, instruction.writes[result]);
      if (trial == kTrials.front()) std::ranges::copy(words, first[result].begin());
      for (std::size_t i = 0; i < words.size(); ++i) changed[result][i] |= words[i] ^ first[result][i];
    }
  }
  for (const auto& [number, values] : saved)
    std::copy_n(values.begin(), words_of(wave, number).size(), words_of(wave, number).begin());
  for (std::size_t result = 0; result < first.size(); ++result)
    shadow.set(instruction.writes[result], changed[result], kAllLanes, story);
  require_defined(shadow, {.kind = Operand::Kind::scalar, .index = kExec, .count = 2}, 1, "the EXEC mask");
}

void Definedness::follow_matrix(const Wave& wave, Shadow& shadow, const Instruction& instruction, Story story) {
  // By operand, a bit for each run. FP4 has no NaN, so garbage in it does no harm where it meets zeros.
  const int side = matrix_side(instruction);
  std::array<u64, 2> garbage{};
  std::array<u64, 2> spoils_all{};
  std::array<u64, 2> nonzero{};
  for (int operand = 0; operand < 2; ++operand) {
    const Operand& data = instruction.sources[operand];
    const Operand& scale = instruction.sources[3 + operand];
    const u32 magnitudes = is_fp8(data) ? 0x7f7f7f7f : 0x77777777;
    for (int word = 0; word < data.count; ++word) {
      garbage[operand] |= by_run(lanes_with(shadow.bits(data.index + word), ~0U), data, side, word);
      nonzero[operand] |=
          by_run(lanes_with(wave.vector(data.index + word), magnitudes), data, side, word) | garbage[operand];
    }
    spoils_all[operand] = garbage[operand];
    if (!scale.is_register()) continue;
    const u64 lanes = lanes_with(shadow.bits(scale.index), 0xffU << scale_shift(instruction, operand));
    spoils_all[operand] = scale.is_vector() || lanes == 0 ? lanes : kAllLanes;
    if (is_fp8(data)) spoils_all[operand] |= garbage[operand];
  }
  std::array<u64, 32> columns{};  // that are undefined, by row
  for (int lane = 0; lane < kLanes; ++lane) {
    const u64 spoilt = bit(spoils_all[0], lane) ? kAllLanes
                                                : spoils_all[1] | (bit(garbage[0], lane) ? nonzero[1] : 0) |
                                                      (bit(nonzero[0], lane) ? garbage[1] : 0);
    columns[lane % side] |= spoilt >> (lane / side * side);
  }
  const Operand& addend = instruction.sources[2];
  std::array<Lanes, 16> results;
  for (int word = 0; word < instruction.destination.count; ++word) {
    results[word] = addend.is_vector() ? shadow.bits(addend.index + word) : kDefined;
    for (int first = 0; first < kLanes; first += side) {
      const u64 row = columns[accumulator_row(side, word, first)];
      for (int j = 0; j < side; ++j) results[word][first + j] = bit(row, j) || results[word][first + j] != 0 ? ~0U : 0;
    }
  }
  for (int word = 0; word < instruction.destination.count; ++word) {
    shadow.set(instruction.destination.index + word, results[word], kAllLanes, story);
  }
}

void Definedness::add_from_memory(const Instruction& instruction, const Access& access, Bytes& bytes) {
  for_each_lane(access.lanes, [&](int lane) {
    const Allocation* allocation = access.allocation[lane];
    const u64 address = access.address[lane];
    if (access.in_range[lane] == 0 || allocation->all_defined()) return;
    if (all_marked_defined(allocation->contents(address), access.in_range[lane])) return;
    for (u32 i = 0; i < access.in_range[lane]; ++i) {
      if (allocation->is_defined(address + i)) continue;
      bytes.undefined[lane] |= u64{1} << i;
      if (bytes.story != nullptr) continue;
      constexpr std::array kPlaces{"never-written device memory", "uninitialised LDS", "uninitialised scratch"};
      const bool passed_on = *allocation->contents(address + i) == Content::tainted;
      bytes.story = &*stories_
                          .insert(passed_on ? allocation->taint_story()
                                            : fmt::format("{}, read by {}", kPlaces[static_cast<int>(access.space)],
                                                          instruction.quoted()))
                          .first;
    }
  });
}

void Definedness::add_from_registers(const Shadow& shadow, const Instruction& instruction, const Access& access,
                                     Bytes& bytes) {
  for (u32 i = 0; shadow.any() && i < access.bytes; ++i) {
    const u32 place = i + (instruction.opcode->has(high_half) ? 2 : 0);
    const int number = access.stored + static_cast<int>(place / 4);
    if (shadow.story(number) == nullptr) continue;
    for_each_lane(lanes_with(shadow.bits(number), 0xffU << place % 4 * 8) & access.lanes, [&](int lane) {
      bytes.undefined[lane] |= u64{1} << i;
      bytes.story = shadow.story(number);
    });
  }
}

void Definedness::put_in_memory(const Instruction& instruction, const Access& access, const Bytes& bytes) {
  const Allocation* told = nullptr;
  for_each_lane(access.lanes, [&](int lane) {
    if (access.in_range[lane] == 0) return;
    Allocation& allocation = *access.allocation[lane];
    // An atomic builds on what is there, which another lane may just have spoilt.
    if (access.direction != Direction::atomic) allocation.define(access.address[lane], access.in_range[lane]);
    for_each_lane(bytes.undefined[lane] & ((1U << access.in_range[lane]) - 1), [&](int i) {
      *allocation.contents(access.address[lane] + i) = Content::tainted;
      if (std::exchange(told, &allocation) == &allocation) return;
      const std::string origin = bytes.story->substr(0, bytes.story->find(" and stored by "));
      allocation.note_taint(access.space == Space::global ? origin + " and stored by " + instruction.quoted() : origin);
    });
  });
}

void Definedness::put_in_registers(Shadow& shadow, const Instruction& instruction, const Access& access,
                                   const Bytes& bytes) {
  if (!instruction.destination.present() || (bytes.story == nullptr && !shadow.any())) return;
  for (u32 word = 0; 4 * word < access.bytes; ++word) {
    Lanes bits{};
    for (int lane = 0; bytes.story != nullptr && lane < kLanes; ++lane) {
      for_each_lane(bytes.undefined[lane] >> 4 * word & 15, [&](int i) { bits[lane] |= 0xffU << 8 * i; });
      if (instruction.opcode->has(sign_extends) && bits[lane] != 0) bits[lane] = ~0U;
    }
    shadow.set(static_cast<int>(access.loaded + word), bits, access.lanes, bytes.story);
  }
}

void Definedness::follow_memory(Shadow& shadow, const Instruction& instruction, const Accesses& accesses) {
  for (const int source : {0, 2, 3}) {
    const bool is_data = source == 2 && instruction.is_lds();
    if (shadow.any() && !is_data)
      require_defined(shadow, instruction.sources[source], accesses.parts[0].lanes, "the address");
  }
  Bytes bytes;
  for (const Access& access : accesses) {
    if (!instruction.loads_to_lds) bytes = {};
    if (access.direction != Direction::store) {
      add_from_memory(instruction, access, bytes);
      const Bytes old = bytes;
      if (access.direction == Direction::atomic) add_from_registers(shadow, instruction, access, bytes);
      put_in_registers(shadow, instruction, access, old);
    } else if (!instruction.loads_to_lds) {
      add_from_registers(shadow, instruction, access, bytes);
    }
    if (access.direction != Direction::load) put_in_memory(instruction, access, bytes);
  }
}

void Definedness::observe(Wave& wave, const Instruction& instruction, const Accesses& accesses) {
  Shadow& shadow = waves_[wave.index];
  if (instruction.is_memory()) return follow_memory(shadow, instruction, accesses);
  if (!shadow.any()) return;
  Story story = shadow.first_story(instruction.reads);
  if (story != nullptr && instruction.form() == Form::control) fault("the branch depends on {}", *story);
  const bool overwrites_all = (wave.exec() == kAllLanes && !instruction.keeps_rest && instruction.dpp.empty()) ||
                              instruction.form() == Form::control;
  if (story == nullptr && overwrites_all) {
    for (const u16 number : instruction.writes) shadow.set(number, kDefined, kAllLanes, nullptr);
    return;
  }
  if (story == nullptr) story = shadow.first_story(instruction.writes);
  if (story == nullptr) return;
  if (instruction.form() == Form::matrix) return follow_matrix(wave, shadow, instruction, story);
  follow_arithmetic(wave, shadow, instruction, story);
}

}  // namespace fp4jit::sim
