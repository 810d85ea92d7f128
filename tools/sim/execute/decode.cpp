// Binds a statement's operands and modifiers to the places where its opcode expects them.
#include <algorithm>

#include "sim/execute/instruction.hpp"
#include "sim/execute/matrix.hpp"
#include "sim/execute/syntax.hpp"

namespace fp4jit::sim {
namespace {

Operand scalar_register(u16 index, u8 count) { return {.kind = Operand::Kind::scalar, .index = index, .count = count}; }
Operand constant(u32 value) { return {.kind = Operand::Kind::constant, .words = {value, 0}}; }
bool is_16_bit(Type type) { return type == Type::b16 || type == Type::f16; }

void list_registers(const Operand& operand, std::vector<u16>& list) {
  for (int i = 0; operand.is_register() && i < operand.count; ++i) list.push_back(operand.index + i);
}

std::optional<Field> take_field(Statement& statement, std::string_view name) {
  const auto value = statement.take(name);
  if (!value || *value == "DWORD") return std::nullopt;
  const u8 width = value->starts_with("BYTE") ? 8 : 16;
  return Field{static_cast<u8>(width * (value->back() - '0')), width};
}

// The lane that a DPP control makes `lane` read; negative if there is none.
int dpp_source(std::string_view control, int amount, int lane) {
  const int row = lane & ~15;
  const int place = lane & 15;
  if (control == "quad_perm") return (lane & ~3) + (amount >> 2 * (lane & 3) & 3);
  if (control == "row_shl") return place + amount < 16 ? lane + amount : -1;
  if (control == "row_shr") return place >= amount ? lane - amount : -1;
  if (control == "row_ror") return row + ((place - amount) & 15);
  if (control == "row_mirror") return lane ^ 15;
  if (control == "row_half_mirror") return lane ^ 7;
  if (control == "row_newbcast") return row + amount;
  if (control == "row_bcast") return lane <= amount ? lane : amount == 15 ? row - 1 : 31;
  if (control == "wave_shl") return lane < 63 ? lane + 1 : -1;
  if (control == "wave_shr") return lane - 1;
  return (control == "wave_rol" ? lane + 1 : lane - 1) & 63;
}

void bind_dpp(Statement& statement, Instruction& instruction) {
  std::string_view control = "quad_perm";
  int amount = statement.take_list(control, 0, 2);
  for (const char* name : {"row_shl", "row_shr", "row_ror", "row_mirror", "row_half_mirror", "row_newbcast",
                           "row_bcast", "wave_shl", "wave_shr", "wave_rol", "wave_ror"}) {
    if (const auto value = statement.take(name)) {
      control = name;
      amount = value->empty() ? 0 : static_cast<int>(parse_integer(*value));
    }
  }
  const i64 rows = statement.take_integer("row_mask", 15);
  const i64 banks = statement.take_integer("bank_mask", 15);
  instruction.dpp_missing = statement.take_flag("bound_ctrl") ? Instruction::kDppZero : Instruction::kDppKeep;
  const i8 missing = instruction.dpp_missing;
  for (int lane = 0; lane < kLanes; ++lane) {
    const int source = dpp_source(control, amount, lane);
    const bool enabled = bit(rows, lane / 16) && bit(banks, lane / 4 % 4);
    instruction.dpp.push_back(!enabled ? Instruction::kDppKeep : source < 0 ? missing : static_cast<i8>(source));
  }
}

void bind_sdwa(Statement& statement, Instruction& instruction) {
  instruction.sources[0].field = take_field(statement, "src0_sel").value_or(Field{});
  instruction.sources[1].field = take_field(statement, "src1_sel").value_or(Field{});
  instruction.destination.field = take_field(statement, "dst_sel").value_or(instruction.destination.field);
  const auto unused = statement.take("dst_unused");
  if (unused == "UNUSED_SEXT") fault("UNUSED_SEXT");
  instruction.keeps_rest = unused == "UNUSED_PRESERVE" && instruction.destination.field.width < 32;
}

// op_sel has a bit for each source and then one for the destination, unless the opcode reads it as a Selector.
void bind_halves(Instruction& instruction) {
  const auto& parameters = instruction.opcode->parameters;
  const auto operands =
      std::ranges::count_if(parameters, [](Parameter p) { return p.type != Type::none && p.role == Role::operand; });
  for (int i = 0; i <= operands; ++i) {
    if (!bit(instruction.op_sel, i)) continue;
    if (i < operands ? is_16_bit(parameters[i].type) : instruction.opcode->has(keeps_half)) {
      (i < operands ? instruction.sources[i] : instruction.destination).field = {16, 16};
    } else if (std::ranges::count(parameters, Role::immediate, &Parameter::role) == 0) {
      fault("this op_sel");
    }
  }
}

void bind_alu(Statement& statement, Instruction& instruction) {
  const Opcode& opcode = *instruction.opcode;
  const bool scalar = opcode.form == Form::scalar;
  instruction.op_sel = statement.take_list("op_sel", 0);
  instruction.op_sel_hi = statement.take_list("op_sel_hi", opcode.form == Form::packed ? 7 : 0);
  instruction.clamp = statement.take_flag("clamp");
  if (opcode.form == Form::packed) {
    instruction.neg_lo = statement.take_list("neg_lo", 0);
    instruction.neg_hi = statement.take_list("neg_hi", 0);
  }
  const bool sets_condition = scalar && opcode.result == Type::mask;
  instruction.destination = sets_condition ? scalar_register(kScc, 1) : statement.take_operand();
  if (scalar && (opcode.carries || opcode.has(sets_scc))) instruction.carry = scalar_register(kScc, 1);
  if (!scalar && opcode.carries) instruction.carry = statement.take_operand();

  const bool has_table = statement.mnemonic().starts_with("v_bitop3");  // which is not printed if it is 0
  const auto selector =
      static_cast<u32>(has_table ? statement.take_integer("bitop3", 0) : instruction.op_sel | opcode.immediate);
  for (int i = 0; i < 5 && opcode.parameters[i].type != Type::none; ++i) {
    const auto [type, role] = opcode.parameters[i];
    Operand& source = instruction.sources[i];
    switch (role) {
      case Role::operand: source = statement.take_operand(opcode.form == Form::mixed ? Type::f32 : type); break;
      case Role::old_destination: source = instruction.destination; break;
      case Role::immediate: source = constant(selector); break;
      case Role::scc: source = scalar_register(kScc, 1); break;
      case Role::exec: source = scalar_register(kExec, 2); break;
    }
    if (opcode.form == Form::packed && type == Type::f32) source.words[1] = source.words[0];  // constants fill both
  }
  if (opcode.form == Form::lanes) bind_halves(instruction);
  if (opcode.has(keeps_half)) {
    instruction.keeps_rest = true;
    if (instruction.destination.field.width == 32)
      instruction.destination.field = {static_cast<u8>(opcode.has(high_half) ? 16 : 0), 16};
  }
  if (statement.mnemonic().ends_with("_sdwa")) bind_sdwa(statement, instruction);
  if (statement.mnemonic().ends_with("_dpp")) bind_dpp(statement, instruction);
  if (opcode.has(saves_exec | writes_exec)) list_registers(scalar_register(kExec, 2), instruction.writes);
}

// Instructions with a function of their own: a destination, then sources.
void bind_in_order(Statement& statement, Instruction& instruction) {
  const Opcode& opcode = *instruction.opcode;
  if (!opcode.has(no_destination)) instruction.destination = statement.take_operand();
  for (int i = 0; i < 5 && statement.operands_left() != 0; ++i) instruction.sources[i] = statement.take_operand();
  if (opcode.has(swaps)) {
    list_registers(instruction.destination, instruction.reads);
    list_registers(instruction.sources[0], instruction.writes);
  }
  instruction.keeps_rest = opcode.has(keeps_half);
}

void bind_matrix(Statement& statement, Instruction& instruction) {
  bind_in_order(statement, instruction);
  instruction.op_sel = statement.take_list("op_sel", 0);
  instruction.op_sel_hi = statement.take_list("op_sel_hi", 0);
  if (!statement.mnemonic().ends_with("f8f6f4")) return;
  instruction.opcode =
      find_matrix_opcode(statement.mnemonic(), statement.take_integer("cbsz", 0), statement.take_integer("blgp", 0));
}

// The pattern of ds_swizzle, back in the encoding of its offset field.
i32 swizzle_offset(std::string_view text) {
  if (!text.starts_with("swizzle(")) return static_cast<i32>(parse_integer(text));
  const auto words = split_words(text.substr(8, text.size() - 9));
  const auto number = [&](int i) { return static_cast<i32>(parse_integer(words.at(i))); };
  if (words[0] == "QUAD_PERM") return 0x8000 | number(1) | number(2) << 2 | number(3) << 4 | number(4) << 6;
  if (words[0] == "SWAP") return 31 | number(1) << 10;
  if (words[0] == "REVERSE") return 31 | (number(1) - 1) << 10;
  if (words[0] == "BROADCAST") return (32 - number(1)) | number(2) << 5;
  if (words[0] != "BITMASK_PERM") fault("the pattern {}", text);
  i32 offset = 0;
  for (int i = 0; i < 5; ++i) {
    const char rule = words.at(1).at(5 - i);
    offset |= (rule == 'p' ? 1 : rule == 'i' ? 1 | 1 << 10 : rule == '1' ? 1 << 5 : 0) << i;
  }
  return offset;
}

void bind_lds(Statement& statement, Instruction& instruction) {
  const Opcode& opcode = *instruction.opcode;
  if (opcode.direction == Direction::load || opcode.has(returns)) instruction.destination = statement.take_operand();
  for (int i = 0; i < 3 && statement.operands_left() != 0; ++i) instruction.sources[i] = statement.take_operand();
  const i64 unit = opcode.bytes * (opcode.has(stride_64) ? 64 : 1);
  instruction.offsets[0] = static_cast<i32>(statement.take_integer("offset0", 0) * unit);
  instruction.offsets[1] = static_cast<i32>(statement.take_integer("offset1", 0) * unit);
  if (const auto offset = statement.take("offset")) instruction.offsets[0] = swizzle_offset(*offset);
}

void bind_memory(Statement& statement, Instruction& instruction) {
  const Opcode& opcode = *instruction.opcode;
  auto& [address, data, base, scalar_offset, unused] = instruction.sources;
  instruction.offsets[0] = static_cast<i32>(statement.take_integer("offset", 0));
  instruction.loads_to_lds = statement.take_flag("lds") || opcode.has(to_lds);
  const bool loads = opcode.direction == Direction::load;
  const bool gives_old = opcode.direction == Direction::atomic && instruction.sc0;
  if (opcode.form == Form::buffer) {
    if (!instruction.loads_to_lds) (loads ? instruction.destination : data) = statement.take_operand();
    if (gives_old) instruction.destination = data;
    instruction.indexed = statement.take_flag("idxen");
    statement.take_flag("offen");
    address = statement.take_operand();
  } else {
    if ((loads && !instruction.loads_to_lds) || gives_old) instruction.destination = statement.take_operand();
    if (opcode.form != Form::scalar_load) address = statement.take_operand();
    if (!loads) data = statement.take_operand();
  }
  if (statement.operands_left() != 0) base = statement.take_operand();
  if (statement.operands_left() != 0) scalar_offset = statement.take_operand();
  if (instruction.loads_to_lds) instruction.reads.push_back(kM0);
}

void bind(Statement& statement, Instruction& instruction) {
  const Opcode& opcode = *instruction.opcode;
  instruction.sc0 = statement.take_flag("sc0");
  instruction.sc1 = statement.take_flag("sc1");
  statement.take_flag("nt");
  if (opcode.compute != nullptr) {
    bind_alu(statement, instruction);
  } else if (opcode.form == Form::wait) {
    instruction.vmcnt = static_cast<u8>(statement.take_integer("vmcnt", Instruction::kNoWait));
    instruction.lgkmcnt = static_cast<u8>(statement.take_integer("lgkmcnt", Instruction::kNoWait));
    statement.take("expcnt");
  } else if (opcode.form == Form::matrix) {
    bind_matrix(statement, instruction);
  } else if (instruction.is_lds()) {
    bind_lds(statement, instruction);
  } else if (instruction.is_memory()) {
    bind_memory(statement, instruction);
  } else {
    bind_in_order(statement, instruction);
    if (opcode.form == Form::packed) instruction.op_sel = statement.take_list("op_sel", 0);
    if (opcode.form == Form::packed) statement.take("op_sel_hi");
    if (opcode.form == Form::control && opcode.immediate != 0) {
      instruction.sources[1] = scalar_register(opcode.immediate, opcode.immediate == kScc ? 1 : 2);
    }
  }
  statement.require_all_taken();
  for (const Operand& source : instruction.sources) list_registers(source, instruction.reads);
  list_registers(instruction.destination, instruction.writes);
  list_registers(instruction.carry, instruction.writes);
}

std::string_view without_encoding(std::string_view mnemonic) {
  for (const std::string_view suffix : {"_e32", "_e64", "_sdwa", "_dpp"}) {
    if (mnemonic.ends_with(suffix)) mnemonic.remove_suffix(suffix.size());
  }
  return mnemonic;
}

}  // namespace

Instruction decode(std::string_view text, u32 address, u32 size) {
  Instruction instruction{.address = address, .size = size, .text = std::string(text)};
  try {
    Statement statement(text);
    instruction.opcode = find_opcode(without_encoding(statement.mnemonic()));
    if (instruction.opcode != nullptr) bind(statement, instruction);
  } catch (const Fault& unknown) {
    instruction.opcode = nullptr;
    instruction.text += fmt::format(" (with {})", unknown.what());
  }
  return instruction;
}

}  // namespace fp4jit::sim
