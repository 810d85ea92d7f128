#include "sim/execute/table.hpp"

namespace fp4jit::sim {

void Table::add(const std::string& name, const Opcode& opcode) { opcodes_[name] = opcode; }

void Table::add(std::initializer_list<std::pair<const char*, Opcode>> entries) {
  for (const auto& [name, opcode] : entries) add(name, opcode);
}

const Opcode* Table::find(std::string_view name) const {
  const auto found = opcodes_.find(name);
  return found == opcodes_.end() ? nullptr : &found->second;
}

void add_with_packed_twin(Table& table, std::string_view name, Opcode opcode) {
  table.add(fmt::format("v_{}", name), opcode);
  opcode.form = Form::packed;
  opcode.execute = execute_packed;
  opcode.traits &= ~keeps_half;
  table.add(fmt::format("v_pk_{}", name), opcode);
}

void add_vector_comparisons(Table& table, std::string_view type, Opcode opcode) {
  // In the order of their outcome sets.
  constexpr std::array kNames{"f", "lt",  "eq",  "le",  "gt",  "lg",  "ge", "o",
                              "u", "nge", "nlg", "ngt", "nle", "neq", "nlt"};
  const bool integer = type[0] != 'f';
  for (u32 outcomes = 0; outcomes < (integer ? 7 : kNames.size()); ++outcomes) {
    const char* name = integer && outcomes == (less | greater) ? "ne" : kNames[outcomes];
    opcode.immediate = outcomes;
    opcode.traits = 0;
    table.add(fmt::format("v_cmp_{}_{}", name, type), opcode);
    opcode.traits = writes_exec;
    table.add(fmt::format("v_cmpx_{}_{}", name, type), opcode);
  }
}

const Opcode* find_opcode(std::string_view name) {
  static const Table table = [] {
    Table all;
    for (const auto add : {add_scalar_opcodes, add_integer_opcodes, add_float_opcodes, add_cross_lane_opcodes,
                           add_matrix_opcodes, add_memory_opcodes}) {
      add(all);
    }
    return all;
  }();
  return table.find(name);
}

}  // namespace fp4jit::sim
