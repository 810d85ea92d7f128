// Scalar arithmetic and control flow.
#include "sim/execute/table.hpp"

namespace fp4jit::sim {
namespace {

Carried<u32> signed_result(i64 exact) { return {static_cast<u32>(exact), exact != static_cast<i32>(exact)}; }
Carried<u32> shift_add(u64 a, int shift, u64 b) { return add_with_carry(a << shift, b, 0); }

template <typename T>
void add_bitwise(Table& table, std::string_view type) {
  constexpr u32 kPlace = 8 * sizeof(T) - 1;
  const std::initializer_list<std::pair<const char*, Opcode>> entries{
      {"mov", scalar([](T a) { return a; })},
      {"cmov", scalar([](T a, Old<T> d, Scc scc) { return scc.value != 0 ? a : d.value; })},
      {"cselect", scalar([](T a, T b, Scc scc) { return scc.value != 0 ? a : b; })},
      {"not", scalar([](T a) { return ~a; }, sets_scc)},
      {"and", scalar([](T a, T b) { return a & b; }, sets_scc)},
      {"or", scalar([](T a, T b) { return a | b; }, sets_scc)},
      {"xor", scalar([](T a, T b) { return a ^ b; }, sets_scc)},
      {"andn2", scalar([](T a, T b) { return a & ~b; }, sets_scc)},
      {"orn2", scalar([](T a, T b) { return a | ~b; }, sets_scc)},
      {"nand", scalar([](T a, T b) { return ~(a & b); }, sets_scc)},
      {"nor", scalar([](T a, T b) { return ~(a | b); }, sets_scc)},
      {"xnor", scalar([](T a, T b) { return ~(a ^ b); }, sets_scc)},
      {"lshl", scalar([](T a, u32 b) { return a << (b & kPlace); }, sets_scc)},
      {"lshr", scalar([](T a, u32 b) { return a >> (b & kPlace); }, sets_scc)},
      {"bfm", scalar([](u32 a, u32 b) { return ((T{1} << (a & kPlace)) - 1) << (b & kPlace); })},
      {"bitset0", scalar([](u32 a, Old<T> d) { return d.value & ~(T{1} << (a & kPlace)); })},
      {"bitset1", scalar([](u32 a, Old<T> d) { return d.value | T{1} << (a & kPlace); })},
      {"bitcmp0", scalar([](T a, u32 b) { return (a >> (b & kPlace) & 1) == 0; })},
      {"bitcmp1", scalar([](T a, u32 b) { return (a >> (b & kPlace) & 1) != 0; })},
      {"bcnt1_i32", scalar([](T a) { return std::popcount(a); }, sets_scc)},
      {"ff1_i32", scalar([](T a) { return first_one(a); })},
      {"flbit_i32", scalar([](T a) { return leading_zeros(a); })},
  };
  for (const auto& [name, opcode] : entries) table.add(fmt::format("s_{}_{}", name, type), opcode);
}

void add_comparisons(Table& table, std::string_view prefix, std::string_view type, Opcode opcode) {
  for (const char* name : {"lt", "eq", "le", "gt", "lg", "ge"}) {
    ++opcode.immediate;
    table.add(fmt::format("{}_{}_{}", prefix, name, type), opcode);
  }
}

void jump(Wave& wave, const Instruction& instruction) {
  wave.pc += 4 * static_cast<i16>(wave.read(instruction.sources[0]));
}

template <bool kIfSet>
void branch(Wave& wave, const Instruction& instruction) {
  const Operand& tested = instruction.sources[1];
  if (((tested.count == 2 ? wave.read_pair(tested) : wave.read(tested)) != 0) == kIfSet) jump(wave, instruction);
}

void get_pc(Wave& wave, const Instruction& instruction) {
  wave.set_pair(instruction.destination.index, wave.code_base + wave.pc);
}

void set_pc(Wave& wave, const Instruction& instruction) {
  const u64 target = wave.read_pair(instruction.sources[0]);
  if (instruction.destination.present()) get_pc(wave, instruction);
  wave.pc = static_cast<u32>(target - wave.code_base);
}

void nothing(Wave& /*wave*/, const Instruction& /*instruction*/) {}
void trap(Wave& /*wave*/, const Instruction& /*instruction*/) { fault("the kernel trapped"); }

void add_control(Table& table) {
  table.add({
      {"s_nop", {Form::control, nothing, no_destination | idles}},
      {"s_sleep", {Form::control, nothing, no_destination}},
      {"s_setprio", {Form::control, nothing, no_destination}},
      {"v_nop", {Form::control, nothing, no_destination}},
      {"s_trap", {Form::control, trap, no_destination}},
      {"s_waitcnt", {Form::wait, nothing}},
      {"s_barrier", {Form::barrier, nothing, no_destination}},
      {"s_endpgm", {Form::end, nothing, no_destination}},
      {"s_branch", {Form::control, jump, no_destination}},
      {"s_cbranch_scc0", {Form::control, branch<false>, no_destination, kScc}},
      {"s_cbranch_scc1", {Form::control, branch<true>, no_destination, kScc}},
      {"s_cbranch_vccz", {Form::control, branch<false>, no_destination, kVcc}},
      {"s_cbranch_vccnz", {Form::control, branch<true>, no_destination, kVcc}},
      {"s_cbranch_execz", {Form::control, branch<false>, no_destination, kExec}},
      {"s_cbranch_execnz", {Form::control, branch<true>, no_destination, kExec}},
      {"s_getpc_b64", {Form::control, get_pc}},
      {"s_setpc_b64", {Form::control, set_pc, no_destination}},
      {"s_swappc_b64", {Form::control, set_pc}},
  });
}

}  // namespace

void add_scalar_opcodes(Table& table) {
  add_control(table);
  add_bitwise<u32>(table, "b32");
  add_bitwise<u64>(table, "b64");
  add_comparisons(table, "s_cmp", "i32", scalar(kCompare<i32>));
  add_comparisons(table, "s_cmp", "u32", scalar(kCompare<u32>));
  add_comparisons(table, "s_cmp", "u64", scalar(kCompare<u64>));
  add_comparisons(table, "s_cmpk", "i32", scalar([](i32 a, i16 b, Selector s) { return kCompare<i32>(a, b, s); }));
  add_comparisons(table, "s_cmpk", "u32", scalar([](u32 a, u16 b, Selector s) { return kCompare<u32>(a, b, s); }));
  constexpr u32 kSaves = saves_exec | sets_scc;
  // clang-format off
  table.add({
      {"s_add_u32", scalar([](u32 a, u32 b) { return add_with_carry(a, b, 0); })},
      {"s_addc_u32", scalar([](u32 a, u32 b, Scc c) { return add_with_carry(a, b, c.value); })},
      {"s_sub_u32", scalar([](u32 a, u32 b) { return subtract_with_borrow(a, b, 0); })},
      {"s_subb_u32", scalar([](u32 a, u32 b, Scc c) { return subtract_with_borrow(a, b, c.value); })},
      {"s_add_i32", scalar([](i32 a, i32 b) { return signed_result(i64{a} + b); })},
      {"s_sub_i32", scalar([](i32 a, i32 b) { return signed_result(i64{a} - b); })},
      {"s_addk_i32", scalar([](i16 a, Old<i32> d) { return signed_result(i64{d.value} + a); })},
      {"s_movk_i32", scalar([](i16 a) { return i32{a}; })},
      {"s_mulk_i32", scalar([](i16 a, Old<u32> d) { return d.value * static_cast<u32>(a); })},
      {"s_mul_i32", scalar([](u32 a, u32 b) { return a * b; })},
      {"s_mul_hi_u32", scalar([](u32 a, u32 b) { return high_product(a, b); })},
      {"s_mul_hi_i32", scalar([](i32 a, i32 b) { return high_product(a, b); })},
      {"s_min_i32", scalar([](i32 a, i32 b) { return Carried<i32>{std::min(a, b), a < b}; })},
      {"s_min_u32", scalar([](u32 a, u32 b) { return Carried<u32>{std::min(a, b), a < b}; })},
      {"s_max_i32", scalar([](i32 a, i32 b) { return Carried<i32>{std::max(a, b), a > b}; })},
      {"s_max_u32", scalar([](u32 a, u32 b) { return Carried<u32>{std::max(a, b), a > b}; })},
      {"s_abs_i32", scalar([](i32 a) { return static_cast<u32>(std::abs(i64{a})); }, sets_scc)},
      {"s_ashr_i32", scalar([](i32 a, u32 b) { return a >> (b & 31); }, sets_scc)},
      {"s_ashr_i64", scalar([](i64 a, u32 b) { return a >> (b & 63); }, sets_scc)},
      {"s_bfe_u32", scalar([](u32 a, u32 b) { return extract_bits(a, b & 31, b >> 16 & 127); }, sets_scc)},
      {"s_bfe_i32", scalar([](i32 a, u32 b) { return extract_bits(a, b & 31, b >> 16 & 127); }, sets_scc)},
      {"s_bfe_u64", scalar([](u64 a, u32 b) { return extract_bits(a, b & 63, b >> 16 & 127); }, sets_scc)},
      {"s_bfe_i64", scalar([](i64 a, u32 b) { return extract_bits(a, b & 63, b >> 16 & 127); }, sets_scc)},
      {"s_brev_b32", scalar([](u32 a) { return reverse_bits(a); })},
      {"s_sext_i32_i8", scalar([](i32 a) { return extract_bits(a, 0, 8); })},
      {"s_sext_i32_i16", scalar([](i32 a) { return extract_bits(a, 0, 16); })},
      {"s_lshl1_add_u32", scalar([](u32 a, u32 b) { return shift_add(a, 1, b); })},
      {"s_lshl2_add_u32", scalar([](u32 a, u32 b) { return shift_add(a, 2, b); })},
      {"s_lshl3_add_u32", scalar([](u32 a, u32 b) { return shift_add(a, 3, b); })},
      {"s_lshl4_add_u32", scalar([](u32 a, u32 b) { return shift_add(a, 4, b); })},
      {"s_pack_ll_b32_b16", scalar([](u32 a, u32 b) { return (a & 0xffff) | b << 16; })},
      {"s_pack_lh_b32_b16", scalar([](u32 a, u32 b) { return (a & 0xffff) | (b & 0xffff0000); })},
      {"s_pack_hh_b32_b16", scalar([](u32 a, u32 b) { return a >> 16 | (b & 0xffff0000); })},
      {"s_and_saveexec_b64", scalar([](u64 a, Exec e) { return a & e.value; }, kSaves)},
      {"s_or_saveexec_b64", scalar([](u64 a, Exec e) { return a | e.value; }, kSaves)},
      {"s_xor_saveexec_b64", scalar([](u64 a, Exec e) { return a ^ e.value; }, kSaves)},
      {"s_andn2_saveexec_b64", scalar([](u64 a, Exec e) { return a & ~e.value; }, kSaves)},
      {"s_orn2_saveexec_b64", scalar([](u64 a, Exec e) { return a | ~e.value; }, kSaves)},
  });
  // clang-format on
}

}  // namespace fp4jit::sim
