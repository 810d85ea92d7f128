// Loads, stores and atomics: their sizes and their arithmetic. access.cpp moves the data.
#include "sim/execute/table.hpp"

namespace fp4jit::sim {
namespace {

struct Size {
  const char* name;  // in global, flat, scratch and buffer instructions
  const char* lds_name;
  u32 bytes;
  u32 traits = 0;
};

constexpr std::array kLoads{
    Size{"ubyte", "u8", 1},     Size{"sbyte", "i8", 1, sign_extends},
    Size{"ushort", "u16", 2},   Size{"sshort", "i16", 2, sign_extends},
    Size{"dword", "b32", 4},    Size{"dwordx2", "b64", 8},
    Size{"dwordx3", "b96", 12}, Size{"dwordx4", "b128", 16},
};
constexpr std::array kStores{
    Size{"byte", "b8", 1},      Size{"byte_d16_hi", "b8_d16_hi", 1, high_half},
    Size{"short", "b16", 2},    Size{"short_d16_hi", "b16_d16_hi", 2, high_half},
    Size{"dword", "b32", 4},    Size{"dwordx2", "b64", 8},
    Size{"dwordx3", "b96", 12}, Size{"dwordx4", "b128", 16},
};

struct Atomic {
  const char* name;
  const char* lds_name;  // "{}" stands where an instruction that returns the old value has "rtn_"
  u32 bytes;
  u64 (*combine)(u64 old, u64 data);
};

u32 word(u64 value) { return static_cast<u32>(value); }
u32 add_bf16(u64 a, u64 b) { return to_bf16(from_bf16(word(a)) + from_bf16(word(b))); }

// clang-format off
constexpr std::array kAtomics{
    Atomic{"swap", "wrxchg_{}b32", 4, [](u64, u64 data) { return data; }},
    Atomic{"add", "add_{}u32", 4, [](u64 old, u64 data) { return old + data; }},
    Atomic{"sub", "sub_{}u32", 4, [](u64 old, u64 data) { return old - data; }},
    Atomic{"inc", "inc_{}u32", 4, [](u64 old, u64 data) { return old >= data ? 0 : old + 1; }},
    Atomic{"dec", "dec_{}u32", 4, [](u64 old, u64 data) { return old == 0 || old > data ? data : old - 1; }},
    Atomic{"and", "and_{}b32", 4, [](u64 old, u64 data) { return old & data; }},
    Atomic{"or", "or_{}b32", 4, [](u64 old, u64 data) { return old | data; }},
    Atomic{"xor", "xor_{}b32", 4, [](u64 old, u64 data) { return old ^ data; }},
    Atomic{"umin", "min_{}u32", 4, [](u64 old, u64 data) { return std::min(old, data); }},
    Atomic{"umax", "max_{}u32", 4, [](u64 old, u64 data) { return std::max(old, data); }},
    Atomic{"smin", "min_{}i32", 4, [](u64 old, u64 data) { return static_cast<i32>(old) < static_cast<i32>(data) ? old : data; }},
    Atomic{"smax", "max_{}i32", 4, [](u64 old, u64 data) { return static_cast<i32>(old) > static_cast<i32>(data) ? old : data; }},
    Atomic{"cmpswap", nullptr, 4, [](u64 old, u64 data) { return old == data >> 32 ? data : old; }},
    Atomic{"add_x2", "add_{}u64", 8, [](u64 old, u64 data) { return old + data; }},
    Atomic{"umin_x2", "min_{}u64", 8, [](u64 old, u64 data) { return std::min(old, data); }},
    Atomic{"umax_x2", "max_{}u64", 8, [](u64 old, u64 data) { return std::max(old, data); }},
    Atomic{"add_f32", "add_{}f32", 4, [](u64 old, u64 data) -> u64 { return to_bits(to_float(word(old)) + to_float(word(data))); }},
    Atomic{"pk_add_bf16", "pk_add_{}bf16", 4, [](u64 old, u64 data) -> u64 { return add_bf16(old, data) | add_bf16(old >> 16, data >> 16) << 16; }},
};
// clang-format on

Opcode access(Form form, Direction direction, u32 bytes, u32 traits = 0, u64 (*combine)(u64, u64) = nullptr) {
  return {.form = form, .traits = traits, .direction = direction, .bytes = bytes, .combine = combine};
}

void add_vector_memory(Table& table, std::string_view prefix, Form form) {
  for (const Size& size : kLoads) {
    table.add(fmt::format("{}_load_{}", prefix, size.name), access(form, Direction::load, size.bytes, size.traits));
    table.add(fmt::format("{}_load_lds_{}", prefix, size.name),
              access(form, Direction::load, size.bytes, size.traits | to_lds));
  }
  for (const Size& size : kStores) {
    table.add(fmt::format("{}_store_{}", prefix, size.name), access(form, Direction::store, size.bytes, size.traits));
  }
  for (const Atomic& atomic : kAtomics) {
    table.add(fmt::format("{}_atomic_{}", prefix, atomic.name),
              access(form, Direction::atomic, atomic.bytes, 0, atomic.combine));
  }
}

void add_lds(Table& table) {
  for (const auto& [verb, direction] : {std::pair{"read", Direction::load}, {"write", Direction::store}}) {
    for (const Size& size : direction == Direction::load ? kLoads : kStores) {
      table.add(fmt::format("ds_{}_{}", verb, size.lds_name), access(Form::lds, direction, size.bytes, size.traits));
    }
    for (const u32 bytes : {4, 8}) {
      table.add(fmt::format("ds_{}2_b{}", verb, 8 * bytes), access(Form::lds, direction, bytes, two_addresses));
      table.add(fmt::format("ds_{}2st64_b{}", verb, 8 * bytes),
                access(Form::lds, direction, bytes, two_addresses | stride_64));
    }
  }
  for (const Atomic& atomic : kAtomics) {
    if (atomic.lds_name == nullptr) continue;
    for (const auto& [infix, traits] : {std::pair<const char*, u32>{"", 0}, {"rtn_", returns}}) {
      table.add("ds_" + fmt::format(fmt::runtime(atomic.lds_name), infix),
                access(Form::lds, Direction::atomic, atomic.bytes, traits, atomic.combine));
    }
  }
}

}  // namespace

void add_memory_opcodes(Table& table) {
  add_vector_memory(table, "global", Form::global);
  add_vector_memory(table, "flat", Form::global);
  add_vector_memory(table, "scratch", Form::scratch);
  add_vector_memory(table, "buffer", Form::buffer);
  add_lds(table);
  table.add("s_load_dword", access(Form::scalar_load, Direction::load, 4));
  for (const u32 words : {2, 4, 8, 16}) {
    table.add(fmt::format("s_load_dwordx{}", words), access(Form::scalar_load, Direction::load, 4 * words));
  }
  // Memory is flat here, so these matter to the checks and the timing alone.
  const auto no_effect = table.find("s_nop")->execute;
  table.add("buffer_wbl2", {Form::control, no_effect, no_destination | writes_back});
  table.add("buffer_inv", {Form::control, no_effect, no_destination | invalidates});
}

}  // namespace fp4jit::sim
