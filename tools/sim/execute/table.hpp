// Turns a function of one lane's values into an opcode. The function's signature says how operands are read:
//
//   {"v_fmac_f32", lanes([](float a, float b, Old<float> d) { return std::fma(a, b, d.value); })}
//
// Modifiers, SDWA, DPP, op_sel and the EXEC mask are applied around it.
#pragma once

#include <functional>
#include <initializer_list>
#include <map>
#include <string>
#include <type_traits>

#include "sim/execute/floats.hpp"
#include "sim/execute/wave.hpp"

namespace fp4jit::sim {

class Table {
 public:
  void add(const std::string& name, const Opcode& opcode);
  void add(std::initializer_list<std::pair<const char*, Opcode>> entries);
  [[nodiscard]] const Opcode* find(std::string_view name) const;

 private:
  std::map<std::string, Opcode, std::less<>> opcodes_;
};

void add_scalar_opcodes(Table& table);
void add_integer_opcodes(Table& table);
void add_float_opcodes(Table& table);
void add_cross_lane_opcodes(Table& table);
void add_matrix_opcodes(Table& table);
void add_memory_opcodes(Table& table);

void execute_scalar(Wave& wave, const Instruction& instruction);
void execute_lanes(Wave& wave, const Instruction& instruction);
void execute_packed(Wave& wave, const Instruction& instruction);

// Parameters that the instruction's text does not list.
template <typename T, Role kRole>
struct Implicit {
  T value;
};
template <typename T>
using Old = Implicit<T, Role::old_destination>;
using Selector = Implicit<u32, Role::immediate>;  // op_sel, bitop3's truth table, or the opcode's own immediate
using Scc = Implicit<u32, Role::scc>;
using Exec = Implicit<u64, Role::exec>;

// A result with a carry, which goes to SCC or to a lane mask.
template <typename T>
struct Carried {
  T value;
  bool carry;
};

// How a C++ type travels in 32-bit words.
template <typename T>
struct Carrier {
  static constexpr bool kWide = sizeof(T) == 8 && !std::is_same_v<T, Half>;
  static constexpr Role kRole = Role::operand;
  static constexpr bool kCarries = false;
  static constexpr Type kType = std::is_same_v<T, bool>       ? Type::mask
                                : std::is_same_v<T, Half>     ? Type::f16
                                : std::is_floating_point_v<T> ? (kWide ? Type::f64 : Type::f32)
                                : sizeof(T) == 2              ? Type::b16
                                                              : (kWide ? Type::b64 : Type::b32);
  static T get(const std::array<const u32*, 2>& words, int lane) {
    if constexpr (kWide)
      return std::bit_cast<T>(words[0][lane] | u64{words[1][lane]} << 32);
    else if constexpr (kType == Type::f16)
      return from_f16(words[0][lane]);
    else if constexpr (kType == Type::f32)
      return to_float(words[0][lane]);
    else
      return static_cast<T>(words[0][lane]);
  }
  static void put(T value, const std::array<u32*, 3>& words, int lane) {
    if constexpr (kWide) {
      words[0][lane] = static_cast<u32>(std::bit_cast<u64>(value));
      words[1][lane] = static_cast<u32>(std::bit_cast<u64>(value) >> 32);
    } else if constexpr (kType == Type::f16)
      words[0][lane] = to_f16(value);
    else if constexpr (kType == Type::f32)
      words[0][lane] = to_bits(value);
    else if constexpr (kType == Type::b16)
      words[0][lane] = static_cast<u16>(value);
    else
      words[0][lane] = static_cast<u32>(value);
  }
};

template <typename T, Role kItsRole>
struct Carrier<Implicit<T, kItsRole>> : Carrier<T> {
  static constexpr Role kRole = kItsRole;
  static Implicit<T, kItsRole> get(const std::array<const u32*, 2>& words, int lane) {
    return {Carrier<T>::get(words, lane)};
  }
};

template <typename T>
struct Carrier<Carried<T>> : Carrier<T> {
  static constexpr bool kCarries = true;
  static void put(Carried<T> result, const std::array<u32*, 3>& words, int lane) {
    Carrier<T>::put(result.value, words, lane);
    words[2][lane] = result.carry ? 1 : 0;
  }
};

template <int kCount, typename Function, typename Result, typename... Sources, std::size_t... kIndex>
void compute_each(const Frame& shared, std::index_sequence<kIndex...> /*indices*/) {
  const Frame frame = shared;
  // Results never overlap sources.
#if !defined(__clang__)
#pragma GCC ivdep
#pragma GCC unroll 1
#endif
  for (int lane = 0; lane < kCount; ++lane) {
    Carrier<Result>::put(Function{}(Carrier<Sources>::get(frame.sources[kIndex], lane)...), frame.results, lane);
  }
}

template <Form kForm, typename Function, typename Result, typename... Sources>
constexpr Opcode alu(Result (Function::* /*signature*/)(Sources...) const, u32 traits) {
  return {.form = kForm,
          .execute = kForm == Form::scalar ? execute_scalar : execute_lanes,
          .traits = traits,
          .compute =
              [](const Frame& frame) {
                compute_each<kForm == Form::scalar ? 1 : kLanes, Function, Result, Sources...>(
                    frame, std::index_sequence_for<Sources...>{});
              },
          .parameters = {Parameter{Carrier<Sources>::kType, Carrier<Sources>::kRole}...},
          .result = Carrier<Result>::kType,
          .carries = Carrier<Result>::kCarries};
}

template <typename Function>
constexpr Opcode scalar(Function /*function*/, u32 traits = 0) {
  return alu<Form::scalar>(&Function::operator(), traits);
}
template <typename Function>
constexpr Opcode lanes(Function /*function*/, u32 traits = 0) {
  return alu<Form::lanes>(&Function::operator(), traits);
}

// Adds v_<name>, and v_pk_<name>, which does the same to each half of its operands.
void add_with_packed_twin(Table& table, std::string_view name, Opcode opcode);

// A comparison is the set of outcomes for which it holds.
enum Outcome : u32 { less = 1, equal = 2, greater = 4, unordered = 8 };
template <typename T>
constexpr auto kCompare = [](T a, T b, Selector outcomes) {
  return ((a < b ? less : a == b ? equal : a > b ? greater : unordered) & outcomes.value) != 0;
};

// Adds v_cmp_*_<type> and v_cmpx_*_<type>.
void add_vector_comparisons(Table& table, std::string_view type, Opcode opcode);

// Helpers that scalar and vector opcodes share.
constexpr u32 low_bits(u32 width) { return (1U << (width & 31)) - 1; }
constexpr u32 high_product(i64 a, i64 b) { return static_cast<u32>(static_cast<u64>(a) * static_cast<u64>(b) >> 32); }
constexpr Carried<u32> add_with_carry(u64 a, u64 b, u64 carry) {
  return {static_cast<u32>(a + b + carry), (a + b + carry) >> 32 != 0};
}
constexpr Carried<u32> subtract_with_borrow(u64 a, u64 b, u64 borrow) {
  return {static_cast<u32>(a - b - borrow), b + borrow > a};
}
template <typename T>
constexpr T extract_bits(T value, u32 offset, u32 width) {
  constexpr u32 kBits = 8 * sizeof(T);
  if (width == 0) return 0;
  if (offset + width >= kBits) return value >> offset;
  return static_cast<T>(static_cast<std::make_unsigned_t<T>>(value) << (kBits - offset - width)) >> (kBits - width);
}
template <typename T>
constexpr i32 first_one(T value) {
  return value == 0 ? -1 : std::countr_zero(value);
}
template <typename T>
constexpr i32 leading_zeros(T value) {
  return value == 0 ? -1 : std::countl_zero(value);
}
constexpr u32 reverse_bits(u32 value) {
  u32 reversed = 0;
  for (int i = 0; i < 32; ++i) reversed |= (value >> i & 1) << (31 - i);
  return reversed;
}
template <typename T>
constexpr T median(T a, T b, T c) {
  return std::max(std::min(a, b), std::min(std::max(a, b), c));
}

}  // namespace fp4jit::sim
