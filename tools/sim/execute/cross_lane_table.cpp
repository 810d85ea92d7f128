// Instructions that move values between lanes, or depend on a lane's number.
#include "sim/execute/table.hpp"

namespace fp4jit::sim {
namespace {

template <typename ValueOf>
void write_active(Wave& wave, const Instruction& instruction, ValueOf value_of) {
  Lanes values;
  for (int lane = 0; lane < kLanes; ++lane) values[lane] = value_of(lane);
  blend(wave.vector(instruction.destination.index), values, wave.exec());
}

void read_lane(Wave& wave, const Instruction& instruction) {
  const Operand& selector = instruction.sources[1];
  const int lane = selector.present() ? static_cast<int>(wave.read(selector) & 63) : std::countr_zero(wave.exec()) & 63;
  wave.scalars[instruction.destination.index] = wave.read(instruction.sources[0], lane);
}

void write_lane(Wave& wave, const Instruction& instruction) {
  wave.vector(instruction.destination.index)[wave.read(instruction.sources[1]) & 63] =
      wave.read(instruction.sources[0]);
}

template <int kFirstLane>
void count_lower_lanes(Wave& wave, const Instruction& instruction) {
  write_active(wave, instruction, [&](int lane) {
    const auto lower = static_cast<u32>(((u64{1} << lane) - 1) >> kFirstLane);
    return std::popcount(wave.read(instruction.sources[0], lane) & lower) + wave.read(instruction.sources[1], lane);
  });
}

// Trades the first register's odd groups of lanes with the second's even groups.
template <int kGroup>
void swap_groups(Wave& wave, const Instruction& instruction) {
  Lanes& first = wave.vector(instruction.destination.index);
  Lanes& second = wave.vector(instruction.sources[0].index);
  for_each_lane(wave.exec(), [&](int lane) {
    if (!bit(wave.exec(), lane ^ kGroup))
      fault("lane {} trades with an inactive lane, which the manual leaves open", lane);
    if ((lane & kGroup) == 0) std::swap(first[lane + kGroup], second[lane]);
  });
}

void swap_registers(Wave& wave, const Instruction& instruction) {
  for_each_lane(wave.exec(), [&](int lane) {
    std::swap(wave.vector(instruction.destination.index)[lane], wave.vector(instruction.sources[0].index)[lane]);
  });
}

void move_two_words(Wave& wave, const Instruction& instruction) {
  std::array<Lanes, 2> values;
  for (int word = 0; word < 2; ++word) {
    for (int lane = 0; lane < kLanes; ++lane) {
      values[word][lane] = wave.read(instruction.sources[word], lane, instruction.op_sel >> word & 1);
    }
  }
  for (int word = 0; word < 2; ++word)
    blend(wave.vector(instruction.destination.index + word), values[word], wave.exec());
}

u32 read_if_active(const Wave& wave, const Operand& source, int lane) {
  return bit(wave.exec(), lane) ? wave.read(source, lane) : 0;
}

int addressed_lane(const Wave& wave, const Instruction& instruction, int lane) {
  return static_cast<int>((wave.read(instruction.sources[0], lane) + instruction.offsets[0]) / 4 % kLanes);
}

void gather(Wave& wave, const Instruction& instruction) {
  write_active(wave, instruction, [&](int lane) {
    return read_if_active(wave, instruction.sources[1], addressed_lane(wave, instruction, lane));
  });
}

void scatter(Wave& wave, const Instruction& instruction) {
  Lanes values{};
  for_each_lane(wave.exec(), [&](int lane) {
    values[addressed_lane(wave, instruction, lane)] = wave.read(instruction.sources[1], lane);
  });
  blend(wave.vector(instruction.destination.index), values, wave.exec());
}

void swizzle(Wave& wave, const Instruction& instruction) {
  const int pattern = instruction.offsets[0];
  if (pattern >= 0xc000) fault("the simulator lacks the rotate and FFT patterns");
  write_active(wave, instruction, [&](int lane) {
    const int in_quad = (lane & ~3) | (pattern >> 2 * (lane & 3) & 3);
    const int by_masks = (lane & 32) | ((((lane & pattern) | pattern >> 5) ^ pattern >> 10) & 31);
    return read_if_active(wave, instruction.sources[0], bit(pattern, 15) ? in_quad : by_masks);
  });
}

}  // namespace

void add_cross_lane_opcodes(Table& table) {
  table.add({
      {"v_readfirstlane_b32", {Form::cross_lane, read_lane, selects_lane}},
      {"v_readlane_b32", {Form::cross_lane, read_lane, selects_lane}},
      {"v_writelane_b32", {Form::cross_lane, write_lane, selects_lane | keeps_half}},
      {"v_mbcnt_lo_u32_b32", {Form::lanes, count_lower_lanes<0>}},
      {"v_mbcnt_hi_u32_b32", {Form::lanes, count_lower_lanes<32>}},
      {"v_permlane16_swap_b32", {Form::cross_lane, swap_groups<16>, swaps}},
      {"v_permlane32_swap_b32", {Form::cross_lane, swap_groups<32>, swaps}},
      {"v_swap_b32", {Form::lanes, swap_registers, swaps}},
      {"v_pk_mov_b32", {Form::packed, move_two_words}},
      {"ds_bpermute_b32", {Form::lds_shuffle, gather}},
      {"ds_permute_b32", {Form::lds_shuffle, scatter}},
      {"ds_swizzle_b32", {Form::lds_shuffle, swizzle}},
  });
}

}  // namespace fp4jit::sim
