// An instruction, decoded once from LLVM's text, and the table entry that gives it meaning.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "sim/execute/basics.hpp"

namespace fp4jit::sim {

struct Instruction;
struct Wave;

// How an instruction's operands are laid out, and which unit runs it.
enum class Form : u8 {
  control,
  wait,
  barrier,
  end,
  scalar,
  lanes,       // each lane by itself
  packed,      // each lane's two halves by themselves
  mixed,       // each source is fp32 or one half of a register
  cross_lane,  // moves between lanes, or between a lane and a scalar
  matrix,
  lds_shuffle,  // goes through the LDS's crossbar, and not its memory
  lds,
  scalar_load,
  global,
  scratch,
  buffer,
};

enum class Type : u8 { none, mask, b16, f16, b32, f32, b64, f64 };
enum class Role : u8 { operand, old_destination, immediate, scc, exec };
enum class Direction : u8 { load, store, atomic };

struct Parameter {
  Type type = Type::none;
  Role role = Role::operand;
};

enum Trait : u32 {
  sets_scc = 1 << 0,  // to whether the result is not zero
  saves_exec = 1 << 1,
  writes_exec = 1 << 2,
  keeps_half = 1 << 3,  // a 16-bit result leaves the rest of its register alone
  transcendental = 1 << 4,
  quarter_rate = 1 << 5,
  dot_product = 1 << 6,
  selects_lane = 1 << 7,
  swaps = 1 << 8,  // reads and writes both operands
  sign_extends = 1 << 9,
  high_half = 1 << 11,  // of a register
  two_addresses = 1 << 12,
  stride_64 = 1 << 13,
  to_lds = 1 << 14,
  returns = 1 << 15,
  no_destination = 1 << 16,
  unsigned_sum = 1 << 17,  // these three can saturate
  unsigned_difference = 1 << 18,
  reversed_difference = 1 << 19,
  idles = 1 << 20,  // for one more wait state than its operand
  writes_back = 1 << 21,
  invalidates = 1 << 22,
  writes_byte = 1 << 23,  // the one that op_sel chooses
};

// The words of each source and result, for all lanes or for one scalar. The third result is a carry or a condition.
struct Frame {
  std::array<std::array<const u32*, 2>, 5> sources;
  std::array<u32*, 3> results;
};

struct Opcode {
  Form form = Form::control;
  void (*execute)(Wave&, const Instruction&) = nullptr;  // all but memory accesses
  u32 traits = 0;
  u32 immediate = 0;  // an ALU's built-in selector; the register that a branch tests; an MFMA's cycles

  void (*compute)(const Frame&) = nullptr;
  std::array<Parameter, 5> parameters{};
  Type result = Type::none;
  bool carries = false;

  Direction direction = Direction::load;
  u32 bytes = 0;  // per lane and address
  u64 (*combine)(u64 old, u64 data) = nullptr;

  [[nodiscard]] bool has(u32 trait) const { return (traits & trait) != 0; }
};

// Null if the simulator lacks it.
const Opcode* find_opcode(std::string_view name);

// A bit field of a register, as SDWA and op_sel choose it.
struct Field {
  u8 shift = 0;
  u8 width = 32;
};

struct Operand {
  enum class Kind : u8 { none, scalar, vector, constant };
  Kind kind = Kind::none;
  u16 index = 0;
  u8 count = 0;
  bool negate = false;
  bool absolute = false;
  bool sign_extend = false;
  Field field;
  std::array<u32, 2> words{};  // a constant's

  [[nodiscard]] bool is_register() const { return kind == Kind::scalar || kind == Kind::vector; }
  [[nodiscard]] bool is_vector() const { return kind == Kind::vector; }
  [[nodiscard]] bool present() const { return kind != Kind::none; }
};

struct Instruction {
  const Opcode* opcode = nullptr;  // null: running it is a fault, and `text` says why
  Operand destination;
  Operand carry;
  std::array<Operand, 5> sources;  // memory: address, data, base or resource, scalar offset

  u8 op_sel = 0;
  u8 op_sel_hi = 0;
  u8 neg_lo = 0;
  u8 neg_hi = 0;
  bool clamp = false;
  bool keeps_rest = false;  // of the destination, beyond its field
  std::vector<i8> dpp;      // each lane's source lane, or one of these:
  static constexpr i8 kDppKeep = -1;
  static constexpr i8 kDppZero = -2;
  i8 dpp_missing = kDppKeep;  // stands for a source lane that is inactive

  std::array<i32, 2> offsets{};
  bool sc0 = false;
  bool sc1 = false;
  bool indexed = false;
  bool loads_to_lds = false;

  static constexpr u8 kNoWait = 0xff;
  u8 vmcnt = kNoWait;
  u8 lgkmcnt = kNoWait;

  std::vector<u16> reads;  // every register, but for the EXEC mask that all vector instructions obey
  std::vector<u16> writes;
  u32 address = 0;  // in the code object
  u32 size = 0;
  std::string text;

  [[nodiscard]] Form form() const { return opcode->form; }
  [[nodiscard]] bool is_valu() const { return form() >= Form::lanes && form() <= Form::cross_lane; }
  [[nodiscard]] bool is_memory() const { return form() >= Form::lds; }
  [[nodiscard]] bool is_vector_memory() const { return form() >= Form::global; }
  [[nodiscard]] bool is_lds() const { return form() == Form::lds || form() == Form::lds_shuffle; }
  [[nodiscard]] std::string quoted() const { return fmt::format("`{}` at {:#x}", text, address); }
};

// Never throws for an instruction that it does not know: padding and other kernels' code need not run.
Instruction decode(std::string_view text, u32 address, u32 size);

}  // namespace fp4jit::sim
