// What every function of the C interface does on the way in and out.
#pragma once

#include <cstdint>
#include <cstring>

#include "base/error.hpp"
#include "core/names.hpp"
#include "fp4jit/fp4jit.h"
#include "fp4jit/fp4jit.hpp"

// NOLINTNEXTLINE(readability-identifier-naming): the C interface names it
struct fp4jit_handle : fp4jit::Handle {};

namespace fp4jit::c {

// Records the exception that is being handled as the thread's last error.
fp4jit_status status_of_exception() noexcept;

template <typename Body>
fp4jit_status guarded(Body body) noexcept {
  try {
    body();
    return FP4JIT_OK;
  } catch (...) {
    return status_of_exception();
  }
}

template <typename T>
T& required(T* pointer, const char* name) {
  if (pointer == nullptr) reject("the argument {} is null", name);
  return *pointer;
}

template <typename T>
void give(T* optional_result, T value) {
  if (optional_result != nullptr) *optional_result = value;
}

// The caller's struct over the defaults. `first_bytes` is its size in the release that introduced it. Structs have no
// padding at their end, so a new field always makes them larger.
template <typename Struct>
Struct sized(const Struct& given, Struct defaults, std::size_t first_bytes, const char* name) {
  if (given.struct_size < first_bytes || given.struct_size % alignof(Struct) != 0) {
    reject("{}->struct_size is {}, not {}; start the struct from its _INIT macro", name, given.struct_size,
           sizeof(Struct));
  }
  if (given.struct_size > sizeof(Struct)) {
    fail(ErrorCode::unsupported,
         "{}->struct_size is {}, but fp4jit {} knows {} bytes of it; start the struct from its _INIT macro, and run "
         "with a library as new as the header",
         name, given.struct_size, FP4JIT_VERSION, sizeof(Struct));
  }
  std::memcpy(&defaults, &given, given.struct_size);
  return defaults;
}

template <typename Enum>
void read_name(const char* name, Enum& field) {
  if (name != nullptr) field = parse_name<Enum>(name);
}

// The library would take `even` for the default of the op, which is another rule.
inline void check_named_rule(Op op, const char* rule) {
  if (op != Op::mxfp4_w4a8 || rule == nullptr || parse_name<Rule>(rule) != Rule::even) return;
  reject("the rule even is not for FP8; use token, static, rceil or floor, or leave it null");
}

// Names are string literals, so they end in a null.
template <typename Enum>
const char* c_name(Enum value) {
  return name_of(value).data();  // NOLINT(bugprone-suspicious-stringview-data-usage)
}

inline bool read_switch(std::int64_t value, const char* name) {
  if (value != 0 && value != 1) reject("{} is {}; it must be 0 or 1", name, value);
  return value == 1;
}

// C has no infinity without <math.h>, so 0 stands for it.
inline float read_limit(double value) { return value == 0 ? Arguments{}.limit : static_cast<float>(value); }

TuningOptions tuning_options_of(const fp4jit_tuning_options* pointer);

// So that no search is made for a result that cannot be filled in.
void check_result(const fp4jit_tuned* optional_result);

// The strings stay those of `tuned` and `explanation`.
void give_tuned(fp4jit_tuned* optional_result, const Tuned& tuned);
void give_explanation(const Explanation& explanation, const char** config, const char** origin, const char** reason);

}  // namespace fp4jit::c
