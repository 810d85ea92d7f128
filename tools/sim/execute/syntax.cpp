#include "sim/execute/syntax.hpp"

#include <algorithm>
#include <charconv>

#include "sim/execute/floats.hpp"

namespace fp4jit::sim {
namespace {

bool is_digit(char c) { return c >= '0' && c <= '9'; }

bool is_modifier(std::string_view word) {
  constexpr std::array<std::string_view, 13> kBare{"clamp",          "sc0",   "sc1",    "nt",      "lds", "offen",
                                                   "idxen",          "vmcnt", "expcnt", "lgkmcnt", "glc", "row_mirror",
                                                   "row_half_mirror"};
  const std::size_t end = word.find_first_of(":([");
  return (end != word.npos && word[end] == ':') || std::ranges::find(kBare, word.substr(0, end)) != kBare.end();
}

bool unwrap(std::string_view& text, std::string_view open, std::string_view close) {
  if (!text.starts_with(open) || !text.ends_with(close)) return false;
  text = text.substr(open.size(), text.size() - open.size() - close.size());
  return true;
}

u64 constant_bits(std::string_view text, Type type) {
  if (text.find('.') == text.npos) {
    const auto value = static_cast<u64>(parse_integer(text));
    // Literals are printed in hexadecimal, and inline constants in decimal. A literal is a double's upper word.
    return type == Type::f64 && text.starts_with("0x") && value >> 32 == 0 ? value << 32 : value;
  }
  double value = 0;
  std::from_chars(text.data(), text.data() + text.size(), value);
  if (type == Type::f64 || type == Type::b64) return std::bit_cast<u64>(value);
  return type == Type::f16 ? to_f16(value) : to_bits(static_cast<float>(value));
}

// The first register and their number.
std::pair<i64, i64> parse_registers(std::string_view text) {
  static const std::map<std::string_view, std::pair<i64, i64>> named{
      {"vcc", {kVcc, 2}},      {"vcc_lo", {kVcc, 1}},       {"vcc_hi", {kVcc + 1, 1}}, {"exec", {kExec, 2}},
      {"exec_lo", {kExec, 1}}, {"exec_hi", {kExec + 1, 1}}, {"m0", {kM0, 1}},          {"src_scc", {kScc, 1}}};
  if (const auto found = named.find(text); found != named.end()) return found->second;
  std::string_view range = text.substr(1);
  unwrap(range, "[", "]");
  if (std::string_view("sva").find(text[0]) == text.npos || range.empty() || !is_digit(range[0])) {
    fault("the operand {}", text);
  }
  const i64 first = parse_integer(range.substr(0, range.find(':')));
  const i64 last = parse_integer(range.substr(range.find(':') + 1));
  if (last < first || last >= (text[0] == 's' ? kVcc : 256)) fault("the operand {}", text);
  return {first + (text[0] == 's' ? 0 : text[0] == 'v' ? kFirstVgpr : kFirstAgpr), last - first + 1};
}

}  // namespace

i64 parse_integer(std::string_view text) {
  std::string_view digits = text;
  const bool negative = unwrap(digits, "-", "");
  const int base = unwrap(digits, "0x", "") ? 16 : 10;
  u64 value = 0;
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value, base);
  if (error != std::errc() || end != digits.data() + digits.size()) fault("the number '{}'", text);
  return static_cast<i64>(negative ? -value : value);
}

Operand parse_operand(std::string_view text, Type type) {
  Operand operand;
  if (text == "off") return operand;
  operand.negate = unwrap(text, "neg(", ")") || (text.size() > 1 && !is_digit(text[1]) && unwrap(text, "-", ""));
  operand.absolute = unwrap(text, "|", "|");
  operand.sign_extend = unwrap(text, "sext(", ")");
  unwrap(text, "lit(", ")");
  if (is_digit(text[0]) || text[0] == '-') {
    operand.kind = Operand::Kind::constant;
    operand.words = std::bit_cast<std::array<u32, 2>>(constant_bits(text, type));
    return operand;
  }
  const auto [first, count] = parse_registers(text);
  operand.kind = first < kFirstVgpr ? Operand::Kind::scalar : Operand::Kind::vector;
  operand.index = static_cast<u16>(first);
  operand.count = static_cast<u8>(count);
  return operand;
}

std::vector<std::string_view> split_words(std::string_view text) {
  std::vector<std::string_view> words;
  std::size_t start = 0;
  int depth = 0;
  for (std::size_t at = 0; at <= text.size(); ++at) {
    const char c = at < text.size() ? text[at] : ' ';
    depth += static_cast<int>(c == '(' || c == '[') - static_cast<int>(c == ')' || c == ']');
    if (depth > 0 || (c != ' ' && c != '\t' && c != ',')) continue;
    if (at > start) words.push_back(text.substr(start, at - start));
    start = at + 1;
  }
  return words;
}

Statement::Statement(std::string_view text) {
  for (const std::string_view word : split_words(text)) {
    if (mnemonic_.empty()) {
      mnemonic_ = word;
    } else if (is_modifier(word)) {
      const std::string_view name = word.substr(0, word.find_first_of(":("));
      std::string_view value = word.substr(name.size());
      if (!unwrap(value, ":", "")) unwrap(value, "(", ")");
      modifiers_[name] = value;
    } else {
      operands_.push_back(word);
    }
  }
}

Operand Statement::take_operand(Type type) {
  if (operands_left() == 0) fault("so few operands");
  return parse_operand(operands_[taken_++], type);
}

std::optional<std::string_view> Statement::take(std::string_view name) {
  const auto node = modifiers_.extract(name);
  return node ? std::optional(node.mapped()) : std::nullopt;
}

i64 Statement::take_integer(std::string_view name, i64 absent) {
  const auto value = take(name);
  return value ? parse_integer(*value) : absent;
}

u8 Statement::take_list(std::string_view name, u8 absent, int bits) {
  auto list = take(name);
  if (!list) return absent;
  unwrap(*list, "[", "]");
  i64 packed = 0;
  int shift = 0;
  for (const std::string_view item : split_words(*list)) {
    packed |= parse_integer(item) << shift;
    shift += bits;
  }
  return static_cast<u8>(packed);
}

void Statement::require_all_taken() const {
  if (operands_left() != 0) fault("the operand {}", operands_[taken_]);
  if (!modifiers_.empty()) fault("the modifier {}", modifiers_.begin()->first);
}

}  // namespace fp4jit::sim
