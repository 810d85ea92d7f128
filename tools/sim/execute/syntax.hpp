// LLVM's assembly syntax for AMD GPUs.
#pragma once

#include <map>
#include <optional>
#include <string_view>
#include <vector>

#include "sim/execute/instruction.hpp"

namespace fp4jit::sim {

i64 parse_integer(std::string_view text);

// The type gives a constant its bits.
Operand parse_operand(std::string_view text, Type type);

// One line. Whoever decodes it takes each part, and whatever is left over was not understood.
class Statement {
 public:
  explicit Statement(std::string_view text);

  [[nodiscard]] std::string_view mnemonic() const { return mnemonic_; }
  [[nodiscard]] std::size_t operands_left() const { return operands_.size() - taken_; }
  Operand take_operand(Type type = Type::b32);

  // Modifiers: "name", "name:value" or "name(value)".
  std::optional<std::string_view> take(std::string_view name);
  bool take_flag(std::string_view name) { return take(name).has_value(); }
  i64 take_integer(std::string_view name, i64 absent);
  // "[a,b,c]" as fields of this many bits, the first lowest.
  u8 take_list(std::string_view name, u8 absent, int bits = 1);

  void require_all_taken() const;

 private:
  std::string_view mnemonic_;
  std::vector<std::string_view> operands_;
  std::size_t taken_ = 0;
  std::map<std::string_view, std::string_view> modifiers_;
};

// Cuts at blanks and commas outside brackets.
std::vector<std::string_view> split_words(std::string_view text);

}  // namespace fp4jit::sim
