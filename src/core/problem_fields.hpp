// The one table of a Problem's fields. Ordering, hashing, the distance between problems, JSON, CSV, flags, and the C
// and Python conversions all follow it. docs/database.md says how to add a field.
#pragma once

#include <algorithm>
#include <array>
#include <bitset>
#include <compare>
#include <concepts>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <vector>

#include "core/names.hpp"
#include "core/problem.hpp"

namespace fp4jit {

// Problems sort by their fields in this order, so that one weight's entries are neighbours in a database.
enum class FieldRole {
  setting,  // has a flag of its own
  size,     // comes from MxNxKxL
  rows,     // M, which comes from there too
};

// Whether an entry can serve a problem that differs in the field.
enum class FieldMatch {
  exact,     // no
  loose,     // yes, at a small cost
  by_ratio,  // yes, within a factor that the look-up sets
};

struct FieldTraits {
  FieldRole role = FieldRole::setting;
  FieldMatch match = FieldMatch::exact;
  // Otherwise the field is left out of files and messages while it has its default, and files may lack it.
  bool always_stored = false;
  // Where the field does not count, it is reset to its default.
  bool (*counts)(const Problem&) = [](const Problem&) { return true; };
  std::string_view counts_where;
  // Leaves enumerators that never suit the field out of its flag's help and the JSON Schema. validate() has the rules.
  bool (*offers)(const Problem&) = [](const Problem&) { return true; };
  std::string_view help;  // of its flag, before the list of values
};

// A field's value is an std::int64_t or an enumerator that has a spelling.
template <typename Access>
struct Field : FieldTraits {
  std::string_view name;
  Access of;  // gives the member of this name, in a Problem or in the C interface's struct

  [[nodiscard]] constexpr bool is_default(const Problem& problem) const {
    const Problem defaults;
    return of(problem) == of(defaults);
  }
  [[nodiscard]] constexpr bool is_stored(const Problem& problem) const { return always_stored || !is_default(problem); }
};

template <typename Access>
constexpr Field<Access> make_field(std::string_view name, Access access, const FieldTraits& traits) {
  return {traits, name, access};
}

#define FP4JIT_FIELD(member, ...) \
  make_field(#member, [](auto& problem) -> auto& { return problem.member; }, {__VA_ARGS__})

// In the order of JSON members, CSV columns and flags.
// clang-format off
inline constexpr std::tuple kProblemFields{
    FP4JIT_FIELD(op, .always_stored = true, .help = "The product, by default mxfp4"),
    FP4JIT_FIELD(m, .role = FieldRole::rows, .match = FieldMatch::by_ratio, .always_stored = true),
    FP4JIT_FIELD(n, .role = FieldRole::size, .match = FieldMatch::by_ratio, .always_stored = true),
    FP4JIT_FIELD(k, .role = FieldRole::size, .match = FieldMatch::by_ratio, .always_stored = true),
    FP4JIT_FIELD(l, .role = FieldRole::size, .match = FieldMatch::loose, .always_stored = true),
    FP4JIT_FIELD(a_dtype, .match = FieldMatch::loose, .always_stored = true,
                 .offers = [](const Problem& p) { return p.a_dtype != DType::fp32; },
                 .help = "A's type, by default fp4 for nvfp4 and else bf16"),
    FP4JIT_FIELD(out_dtype, .match = FieldMatch::loose, .always_stored = true,
                 .offers = [](const Problem& p) { return is_unscaled(p.out_dtype); },
                 .help = "The result's type, by default fp16 for nvfp4 and else bf16"),
    FP4JIT_FIELD(b_layout, .match = FieldMatch::loose, .always_stored = true,
                 .offers = [](const Problem& p) { return p.b_layout != Layout::blocked && p.b_layout != Layout::aiter_stacked; },
                 .help = "The layout of B's codes"),
    FP4JIT_FIELD(b_scale_layout, .match = FieldMatch::loose, .always_stored = true,
                 .help = "The layout of B's scales alone"),
    FP4JIT_FIELD(a_scale_layout, .match = FieldMatch::loose, .always_stored = true,
                 .counts = [](const Problem& p) { return p.a_dtype == DType::fp4; },
                 .counts_where = "a is FP4",
                 .offers = [](const Problem& p) { return p.a_scale_layout != Layout::aiter_stacked; },
                 .help = "The layout of A's scales alone"),
    FP4JIT_FIELD(rule, .match = FieldMatch::loose, .always_stored = true,
                 .counts = [](const Problem& p) { return p.op == Op::mxfp4_w4a8 || (p.op == Op::mxfp4 && p.a_dtype != DType::fp4); },
                 .counts_where = "the op mxfp4 quantises a, or the op is mxfp4-w4a8",
                 .offers = [](const Problem& p) { return p.rule != Rule::modelopt && p.rule != Rule::vllm; },
                 .help = "How A is quantised, by default even for mxfp4 and token for mxfp4-w4a8"),
    FP4JIT_FIELD(activation, .help = "What becomes of the results; by default none, or silu in a layer of experts"),
    FP4JIT_FIELD(gate_layout, .match = FieldMatch::loose,
                 .counts = [](const Problem& p) { return is_gated(p.activation); },
                 .counts_where = "the activation is gated",
                 .help = "The order of gate and up rows, by default halves"),
    FP4JIT_FIELD(grouping, .help = "How the rows of A are shared among experts"),
    FP4JIT_FIELD(experts, .help = "The number of experts"),
    FP4JIT_FIELD(topk, .help = "The number of experts for each token"),
    FP4JIT_FIELD(accumulate, .match = FieldMatch::loose,
                 .help = "Whether mxfp4 may use FP8 tensor cores (fast), by default exact"),
};
// clang-format on

#undef FP4JIT_FIELD

inline constexpr std::size_t kFieldCount = std::tuple_size_v<decltype(kProblemFields)>;

template <typename Visit>
constexpr void for_each_field(const Visit& visit) {
  std::apply([&](const auto&... field) { (visit(field), ...); }, kProblemFields);
}

// Whether the field holds a whole number, rather than an enumerator.
template <typename SomeField>
concept NumberField = requires(SomeField field, Problem problem) {
  { field.of(problem) } -> std::same_as<std::int64_t&>;
};

namespace detail {

struct AnyValue {
  template <typename Value>
  operator Value() const;
};

// The most values that braces can give to the struct.
template <typename Struct, typename... Values>
consteval std::size_t member_count() {
  if constexpr (requires { Struct{Values{}..., AnyValue{}}; }) {
    return member_count<Struct, Values..., AnyValue>();
  } else {
    return sizeof...(Values);
  }
}

consteval bool has_each_member_once() {
  auto names = std::apply([](const auto&... field) { return std::array{field.name...}; }, kProblemFields);
  std::ranges::sort(names);
  return kFieldCount == member_count<Problem>() && std::ranges::adjacent_find(names) == names.end();
}

static_assert(has_each_member_once(), "kProblemFields needs one row for each member of Problem");

}  // namespace detail

std::strong_ordering operator<=>(const Problem& left, const Problem& right);

// For tables in memory.
std::uint64_t hash_of(const Problem& problem);

// A field's value as flags and CSV cells spell it.
template <typename SomeField>
std::string value_text(const SomeField& field, const Problem& problem) {
  if constexpr (NumberField<SomeField>) {
    return std::to_string(field.of(problem));
  } else {
    return std::string(name_of(field.of(problem)));
  }
}

// The spellings of the enumerators that the field offers. None for a number.
template <typename SomeField>
std::vector<std::string_view> spellings_of(const SomeField& field) {
  std::vector<std::string_view> spellings;
  if constexpr (!NumberField<SomeField>) {
    Problem problem;
    for (const auto value : Names<std::remove_reference_t<decltype(field.of(problem))>>::all()) {
      field.of(problem) = value;
      if (field.offers(problem)) spellings.push_back(name_of(value));
    }
  }
  return spellings;
}

// Some of a problem's fields, as far as a file, the command line or a Python call gives them.
class GivenFields {
 public:
  template <typename Value>
  [[nodiscard]] std::optional<Value> get(Value Problem::* member) const {
    return given_[index_of(&(values_.*member))] ? std::optional(values_.*member) : std::nullopt;
  }

  template <typename Value>
  GivenFields& set(Value Problem::* member, Value value) {
    values_.*member = value;
    given_[index_of(&(values_.*member))] = true;
    return *this;
  }

  // Calls read(field, value) to fill in the field of this name. False if there is none.
  template <typename Read>
  bool read_named(std::string_view name, const Read& read) {
    bool found = false;
    for_each_field([&](const auto& field) {
      if (field.name != name) return;
      read(field, field.of(values_));
      given_[index_of(&field.of(values_))] = found = true;
    });
    return found;
  }

  template <typename SomeField>
  [[nodiscard]] bool has(const SomeField& field) const {
    return given_[index_of(&field.of(values_))];
  }

  [[nodiscard]] bool empty() const { return given_.none(); }

  // The problem, with the given fields in place of its own.
  [[nodiscard]] Problem over(Problem problem) const;

 private:
  [[nodiscard]] std::size_t index_of(const void* member) const {
    const auto members =
        std::apply([&](const auto&... field) { return std::array<const void*, kFieldCount>{&field.of(values_)...}; },
                   kProblemFields);
    return std::ranges::find(members, member) - members.begin();
  }

  Problem values_;
  std::bitset<kFieldCount> given_;
};

}  // namespace fp4jit
