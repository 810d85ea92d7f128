// Vector integer and bit operations.
#include "sim/execute/table.hpp"

namespace fp4jit::sim {
namespace {

u32 u24(u32 value) { return value & 0xffffff; }
i32 i24(u32 value) { return static_cast<i32>(value << 8) >> 8; }
u16 low16(u32 value) { return static_cast<u16>(value); }

// Bit 4a + 2b + c of the table is the result for those input bits.
u32 truth_table(u32 a, u32 b, u32 c, u32 table) {
  const auto pick = [](u32 by, u32 if_set, u32 if_clear) { return (by & if_set) | (~by & if_clear); };
  const auto by_c = [&](int row) { return pick(c, -(table >> (row + 1) & 1), -(table >> row & 1)); };
  return pick(a, pick(b, by_c(6), by_c(4)), pick(b, by_c(2), by_c(0)));
}

u32 permute_bytes(u32 high, u32 low, u32 selectors) {
  const auto byte = [&](u32 selector) {
    const u32 chosen = (selector < 4 ? low : high) >> 8 * (selector & 3);
    const u32 sign = -((selector < 10 ? low : high) >> (15 + 16 * (selector & 1)) & 1);
    return (selector < 8 ? chosen : selector < 12 ? sign : selector == 12 ? 0 : 0xff) & 0xff;
  };
  return byte(selectors & 0xff) | byte(selectors >> 8 & 0xff) << 8 | byte(selectors >> 16 & 0xff) << 16 |
         byte(selectors >> 24) << 24;
}

u32 funnel(u32 high, u32 low, u32 shift) { return static_cast<u32>((u64{high} << 32 | low) >> (shift & 31)); }

// clang-format off
void add_16_bit(Table& table) {
  // Each of these has a packed twin.
  const std::initializer_list<std::pair<const char*, Opcode>> entries{
      {"add_u16", lanes([](u16 a, u16 b) { return low16(a + b); }, unsigned_sum)},
      {"sub_u16", lanes([](u16 a, u16 b) { return low16(a - b); }, unsigned_difference)},
      {"add_i16", lanes([](u16 a, u16 b) { return low16(a + b); }, keeps_half)},
      {"sub_i16", lanes([](u16 a, u16 b) { return low16(a - b); }, keeps_half)},
      {"mul_lo_u16", lanes([](u16 a, u16 b) { return low16(u32{a} * b); })},
      {"mad_u16", lanes([](u16 a, u16 b, u16 c) { return low16(u32{a} * b + c); }, keeps_half)},
      {"lshlrev_b16", lanes([](u16 a, u16 b) { return low16(b << (a & 15)); })},
      {"lshrrev_b16", lanes([](u16 a, u16 b) { return low16(b >> (a & 15)); })},
      {"ashrrev_i16", lanes([](u16 a, i16 b) { return low16(b >> (a & 15)); })},
      {"min_u16", lanes([](u16 a, u16 b) { return std::min(a, b); })},
      {"max_u16", lanes([](u16 a, u16 b) { return std::max(a, b); })},
      {"min_i16", lanes([](i16 a, i16 b) { return std::min(a, b); })},
      {"max_i16", lanes([](i16 a, i16 b) { return std::max(a, b); })},
  };
  for (const auto& [name, opcode] : entries) add_with_packed_twin(table, name, opcode);
  table.add({
      {"v_subrev_u16", lanes([](u16 a, u16 b) { return low16(b - a); }, reversed_difference)},
      {"v_mad_legacy_u16", lanes([](u16 a, u16 b, u16 c) { return low16(u32{a} * b + c); })},
      {"v_mad_u32_u16", lanes([](u16 a, u16 b, u32 c) { return u32{a} * b + c; })},
      {"v_mad_i32_i16", lanes([](i16 a, i16 b, u32 c) { return static_cast<u32>(a * b) + c; })},
      {"v_max3_u16", lanes([](u16 a, u16 b, u16 c) { return std::max(std::max(a, b), c); }, keeps_half)},
      {"v_min3_u16", lanes([](u16 a, u16 b, u16 c) { return std::min(std::min(a, b), c); }, keeps_half)},
      {"v_max3_i16", lanes([](i16 a, i16 b, i16 c) { return std::max(std::max(a, b), c); }, keeps_half)},
      {"v_med3_u16", lanes([](u16 a, u16 b, u16 c) { return median(a, b, c); }, keeps_half)},
      {"v_med3_i16", lanes([](i16 a, i16 b, i16 c) { return median(a, b, c); }, keeps_half)},
      {"v_bitop3_b16", lanes([](u16 a, u16 b, u16 c, Selector t) { return low16(truth_table(a, b, c, t.value)); }, keeps_half)},
  });
}

void add_bitwise(Table& table) {
  const Opcode move = lanes([](u32 a) { return a; });
  table.add({
      {"v_mov_b32", move},
      {"v_accvgpr_read_b32", move},
      {"v_accvgpr_write_b32", move},
      {"v_accvgpr_mov_b32", move},
      {"v_mov_b64", lanes([](u64 a) { return a; })},
      {"v_cndmask_b32", lanes([](u32 a, u32 b, bool c) { return c ? b : a; })},
      {"v_not_b32", lanes([](u32 a) { return ~a; })},
      {"v_and_b32", lanes([](u32 a, u32 b) { return a & b; })},
      {"v_or_b32", lanes([](u32 a, u32 b) { return a | b; })},
      {"v_xor_b32", lanes([](u32 a, u32 b) { return a ^ b; })},
      {"v_xnor_b32", lanes([](u32 a, u32 b) { return ~(a ^ b); })},
      {"v_or3_b32", lanes([](u32 a, u32 b, u32 c) { return a | b | c; })},
      {"v_and_or_b32", lanes([](u32 a, u32 b, u32 c) { return (a & b) | c; })},
      {"v_bitop3_b32", lanes([](u32 a, u32 b, u32 c, Selector t) { return truth_table(a, b, c, t.value); })},
      {"v_lshlrev_b32", lanes([](u32 a, u32 b) { return b << (a & 31); })},
      {"v_lshrrev_b32", lanes([](u32 a, u32 b) { return b >> (a & 31); })},
      {"v_ashrrev_i32", lanes([](u32 a, i32 b) { return b >> (a & 31); })},
      {"v_lshlrev_b64", lanes([](u32 a, u64 b) { return b << (a & 63); })},
      {"v_lshrrev_b64", lanes([](u32 a, u64 b) { return b >> (a & 63); })},
      {"v_ashrrev_i64", lanes([](u32 a, i64 b) { return b >> (a & 63); })},
      {"v_lshl_or_b32", lanes([](u32 a, u32 b, u32 c) { return a << (b & 31) | c; })},
      {"v_bfe_u32", lanes([](u32 a, u32 b, u32 c) { return a >> (b & 31) & low_bits(c); })},
      {"v_bfe_i32", lanes([](i32 a, u32 b, u32 c) { return extract_bits(a, b & 31, c & 31); })},
      {"v_bfi_b32", lanes([](u32 a, u32 b, u32 c) { return (a & b) | (~a & c); })},
      {"v_bfm_b32", lanes([](u32 a, u32 b) { return low_bits(a) << (b & 31); })},
      {"v_bfrev_b32", lanes([](u32 a) { return reverse_bits(a); })},
      {"v_alignbit_b32", lanes([](u32 a, u32 b, u32 c) { return funnel(a, b, c); })},
      {"v_alignbyte_b32", lanes([](u32 a, u32 b, u32 c) { return funnel(a, b, 8 * c); })},
      {"v_perm_b32", lanes([](u32 a, u32 b, u32 c) { return permute_bytes(a, b, c); })},
      {"v_bcnt_u32_b32", lanes([](u32 a, u32 b) { return std::popcount(a) + b; })},
      {"v_ffbh_u32", lanes([](u32 a) { return leading_zeros(a); })},
      {"v_ffbh_i32", lanes([](i32 a) { return leading_zeros(static_cast<u32>(a ^ a >> 31)); })},
      {"v_ffbl_b32", lanes([](u32 a) { return first_one(a); })},
  });
}

void add_arithmetic(Table& table) {
  table.add({
      {"v_add_u32", lanes([](u32 a, u32 b) { return a + b; }, unsigned_sum)},
      {"v_sub_u32", lanes([](u32 a, u32 b) { return a - b; }, unsigned_difference)},
      {"v_subrev_u32", lanes([](u32 a, u32 b) { return b - a; }, reversed_difference)},
      {"v_add_i32", lanes([](u32 a, u32 b) { return a + b; })},
      {"v_sub_i32", lanes([](u32 a, u32 b) { return a - b; })},
      {"v_add_co_u32", lanes([](u32 a, u32 b) { return add_with_carry(a, b, 0); })},
      {"v_sub_co_u32", lanes([](u32 a, u32 b) { return subtract_with_borrow(a, b, 0); })},
      {"v_subrev_co_u32", lanes([](u32 a, u32 b) { return subtract_with_borrow(b, a, 0); })},
      {"v_addc_co_u32", lanes([](u32 a, u32 b, bool c) { return add_with_carry(a, b, c ? 1 : 0); })},
      {"v_subb_co_u32", lanes([](u32 a, u32 b, bool c) { return subtract_with_borrow(a, b, c ? 1 : 0); })},
      {"v_subbrev_co_u32", lanes([](u32 a, u32 b, bool c) { return subtract_with_borrow(b, a, c ? 1 : 0); })},
      {"v_add3_u32", lanes([](u32 a, u32 b, u32 c) { return a + b + c; })},
      {"v_xad_u32", lanes([](u32 a, u32 b, u32 c) { return (a ^ b) + c; })},
      {"v_lshl_add_u32", lanes([](u32 a, u32 b, u32 c) { return (a << (b & 31)) + c; })},
      {"v_add_lshl_u32", lanes([](u32 a, u32 b, u32 c) { return (a + b) << (c & 31); })},
      {"v_lshl_add_u64", lanes([](u64 a, u32 b, u64 c) { return (a << (b & 7)) + c; })},
      {"v_mul_lo_u32", lanes([](u32 a, u32 b) { return a * b; }, quarter_rate)},
      {"v_mul_hi_u32", lanes([](u32 a, u32 b) { return high_product(a, b); }, quarter_rate)},
      {"v_mul_hi_i32", lanes([](i32 a, i32 b) { return high_product(a, b); }, quarter_rate)},
      {"v_mul_u32_u24", lanes([](u32 a, u32 b) { return u24(a) * u24(b); })},
      {"v_mul_i32_i24", lanes([](u32 a, u32 b) { return static_cast<u32>(i24(a)) * i24(b); })},
      {"v_mul_hi_u32_u24", lanes([](u32 a, u32 b) { return high_product(u24(a), u24(b)); })},
      {"v_mul_hi_i32_i24", lanes([](u32 a, u32 b) { return high_product(i24(a), i24(b)); })},
      {"v_mad_u32_u24", lanes([](u32 a, u32 b, u32 c) { return u24(a) * u24(b) + c; })},
      {"v_mad_i32_i24", lanes([](u32 a, u32 b, u32 c) { return static_cast<u32>(i24(a)) * i24(b) + c; })},
      {"v_mad_u64_u32", lanes([](u32 a, u32 b, u64 c) { return Carried<u64>{u64{a} * b + c, u64{a} * b + c < c}; }, quarter_rate)},
      {"v_mad_i64_i32", lanes([](i32 a, i32 b, i64 c) { return Carried<u64>{static_cast<u64>(i64{a} * b) + c, c < -(i64{a} * b)}; }, quarter_rate)},
      {"v_min_u32", lanes([](u32 a, u32 b) { return std::min(a, b); })},
      {"v_max_u32", lanes([](u32 a, u32 b) { return std::max(a, b); })},
      {"v_min_i32", lanes([](i32 a, i32 b) { return std::min(a, b); })},
      {"v_max_i32", lanes([](i32 a, i32 b) { return std::max(a, b); })},
      {"v_min3_u32", lanes([](u32 a, u32 b, u32 c) { return std::min(std::min(a, b), c); })},
      {"v_max3_u32", lanes([](u32 a, u32 b, u32 c) { return std::max(std::max(a, b), c); })},
      {"v_min3_i32", lanes([](i32 a, i32 b, i32 c) { return std::min(std::min(a, b), c); })},
      {"v_max3_i32", lanes([](i32 a, i32 b, i32 c) { return std::max(std::max(a, b), c); })},
      {"v_med3_u32", lanes([](u32 a, u32 b, u32 c) { return median(a, b, c); })},
      {"v_med3_i32", lanes([](i32 a, i32 b, i32 c) { return median(a, b, c); })},
  });
}
// clang-format on

}  // namespace

void add_integer_opcodes(Table& table) {
  add_16_bit(table);
  add_bitwise(table);
  add_arithmetic(table);
  add_vector_comparisons(table, "i16", lanes(kCompare<i16>));
  add_vector_comparisons(table, "u16", lanes(kCompare<u16>));
  add_vector_comparisons(table, "i32", lanes(kCompare<i32>));
  add_vector_comparisons(table, "u32", lanes(kCompare<u32>));
  add_vector_comparisons(table, "i64", lanes(kCompare<i64>));
  add_vector_comparisons(table, "u64", lanes(kCompare<u64>));
}

}  // namespace fp4jit::sim
