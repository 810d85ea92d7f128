#include "sim/check/hazards.hpp"

#include "sim/check/waits.hpp"

namespace fp4jit::sim {
namespace {

constexpr u64 kLongestHazard = 20;

bool covers(const Operand& operand, u16 number) {
  return operand.is_register() && number >= operand.index && number < operand.index + operand.count;
}
bool is_matrix(const Instruction& instruction) { return instruction.form() == Form::matrix; }
bool is_permlane(const Instruction& instruction) {
  return instruction.form() == Form::cross_lane && instruction.opcode->has(swaps);
}
u32 passes(const Instruction& matrix) { return matrix.opcode->immediate / 4; }

bool reads_as_carry(const Instruction& reader, u16 number) {
  return reader.opcode->parameters[2].type == Type::mask && covers(reader.sources[2], number);
}

// Each of these gives the wait states that the second instruction owes the first.

u32 read_of_matrix_result(const Instruction& writer, const Instruction& reader, u16 number) {
  const Operand& addend = reader.sources[2];
  if (!is_matrix(reader) || !covers(addend, number)) return passes(writer) + 4;
  const bool accumulates = addend.index == writer.destination.index && addend.count == writer.destination.count;
  return accumulates && passes(reader) == passes(writer) ? 0 : passes(writer) + 2;
}

u32 read_of_valu_scalar(const Instruction& reader, u16 number) {
  if (reader.is_vector_memory()) return 5;
  if (reader.opcode->has(selects_lane) && covers(reader.sources[1], number)) return 4;
  return reader.is_valu() && !reads_as_carry(reader, number) ? 2 : 0;
}

u32 read_of_valu_vector(const Instruction& writer, const Instruction& reader, u16 number) {
  const Opcode& first = *writer.opcode;
  if (first.has(dot_product)) return reader.opcode == &first && covers(reader.sources[2], number) ? 0 : 3;
  if (is_matrix(reader) || is_permlane(reader) || !reader.dpp.empty()) return 2;
  if (!reader.is_valu()) return 0;
  const bool shifted = writer.destination.field.shift != 0 || (first.has(writes_byte) && writer.op_sel >> 2 != 0);
  const bool slow = first.has(transcendental) && !reader.opcode->has(transcendental);
  return shifted || slow || reader.opcode->has(selects_lane) ? 1 : 0;
}

u32 read_after_write(const Instruction& writer, const Instruction& reader, u16 number) {
  if (is_matrix(writer)) return read_of_matrix_result(writer, reader, number);
  if (writer.is_valu())
    return number < kFirstVgpr ? read_of_valu_scalar(reader, number) : read_of_valu_vector(writer, reader, number);
  return number == kM0 && reader.opcode->has(to_lds) ? 1 : 0;
}

u32 write_after_write(const Instruction& first, const Instruction& second, u16 /*number*/) {
  if (is_matrix(first)) return passes(first) + 4;
  // Writing the lower half of a register reads the upper, which is not forwarded.
  if (first.opcode == second.opcode && first.destination.field.shift != 0 && second.keeps_rest) return 1;
  return first.opcode->has(dot_product) && first.opcode != second.opcode ? 3 : 0;
}

u32 write_after_read(const Instruction& reader, const Instruction& /*writer*/, u16 /*number*/) {
  return is_matrix(reader) ? passes(reader) - 1 : 2;
}

u32 mask_after_write(const Instruction& writer, const Instruction& user, u16 /*number*/) {
  if (!writer.is_valu()) return 0;
  if (!user.dpp.empty()) return 5;
  return is_matrix(user) || is_permlane(user) || user.opcode->has(selects_lane) ? 4 : 0;
}

const Operand* late_read(const Instruction& instruction) {
  if (is_matrix(instruction)) return &instruction.sources[2];
  const bool wide_store = instruction.is_vector_memory() && instruction.sources[1].count > 2;
  return wide_store && !instruction.sources[3].is_register() ? &instruction.sources[1] : nullptr;
}

}  // namespace

void Hazards::begin_workgroup(u64 /*id*/, AddressSpaces& /*spaces*/) {
  for (State& state : waves_) state.clock += kLongestHazard;
}

void Hazards::observe(Wave& wave, const Instruction& instruction, const Accesses& /*accesses*/) {
  State& state = waves_[wave.index];
  const auto require_gap = [&](const Use& earlier, u16 number, auto owed) {
    const u64 gap = state.clock - earlier.clock;
    if (gap >= kLongestHazard) return;
    if (const u32 needed = owed(*earlier.instruction, instruction, number); gap < needed) {
      fault("a hazard on {}: it needs {} wait states after {}, and has {}", register_name(number), needed,
            earlier.instruction->quoted(), gap);
    }
  };
  for (const u16 number : instruction.reads) require_gap(state.writers[number], number, read_after_write);
  require_gap(state.writers[kExec], kExec, mask_after_write);
  if (instruction.is_valu()) {
    for (const u16 number : instruction.writes) {
      require_gap(state.writers[number], number, write_after_write);
      require_gap(state.late_readers[number], number, write_after_read);
    }
  }
  state.clock += 1 + (instruction.opcode->has(idles) ? wave.read(instruction.sources[0]) & 15 : 0);
  for (const u16 number : instruction.writes) state.writers[number] = {&instruction, state.clock};
  if (const Operand* read = late_read(instruction); read != nullptr && read->is_vector()) {
    std::fill_n(&state.late_readers[read->index], read->count, Use{&instruction, state.clock});
  }
}

}  // namespace fp4jit::sim
