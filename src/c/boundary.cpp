#include "c/boundary.hpp"

#include <new>
#include <string>

namespace fp4jit::c {
namespace {

// The structs' first sizes, which stay valid.
constexpr std::size_t kFirstTuningOptionsBytes = 32;
constexpr std::size_t kFirstTunedBytes = 40;

thread_local std::string last_message;

fp4jit_status recorded(fp4jit_status status, const char* message) noexcept {
  try {
    last_message = message;
  } catch (const std::bad_alloc&) {
    last_message.clear();
  }
  return status;
}

fp4jit_status status_of(ErrorCode code) {
  switch (code) {
    case ErrorCode::invalid_argument: return FP4JIT_ERROR_INVALID_ARGUMENT;
    case ErrorCode::bad_file: return FP4JIT_ERROR_BAD_FILE;
    case ErrorCode::unsupported: return FP4JIT_ERROR_UNSUPPORTED;
    case ErrorCode::compiler: return FP4JIT_ERROR_COMPILER;
    case ErrorCode::device: return FP4JIT_ERROR_DEVICE;
    case ErrorCode::io: return FP4JIT_ERROR_IO;
  }
  return FP4JIT_ERROR_INTERNAL;
}

}  // namespace

fp4jit_status status_of_exception() noexcept {
  try {
    throw;
  } catch (const Error& error) {
    return recorded(status_of(error.code()), error.what());
  } catch (const std::bad_alloc&) {
    return recorded(FP4JIT_ERROR_HOST_MEMORY, "the host is out of memory");
  } catch (const std::exception& error) {
    return recorded(FP4JIT_ERROR_INTERNAL, error.what());
  } catch (...) {
    return recorded(FP4JIT_ERROR_INTERNAL, "an exception of an unknown type was thrown");
  }
}

TuningOptions tuning_options_of(const fp4jit_tuning_options* pointer) {
  if (pointer == nullptr) return {};
  const auto given = sized(*pointer, FP4JIT_TUNING_OPTIONS_INIT, kFirstTuningOptionsBytes, "options");
  return {
      .seconds = given.seconds, .database = given.database == nullptr ? "" : given.database, .stream = given.stream};
}

void check_result(const fp4jit_tuned* optional_result) {
  if (optional_result != nullptr) sized(*optional_result, FP4JIT_TUNED_INIT, kFirstTunedBytes, "result");
}

void give_tuned(fp4jit_tuned* optional_result, const Tuned& tuned) {
  if (optional_result == nullptr) return;
  const std::size_t bytes = optional_result->struct_size;
  const fp4jit_tuned filled{bytes, tuned.config.c_str(), tuned.us, tuned.source.c_str(), tuned.database.c_str()};
  std::memcpy(optional_result, &filled, bytes);
}

void give_explanation(const Explanation& explanation, const char** config, const char** origin, const char** reason) {
  give(config, explanation.config.c_str());
  give(origin, c_name(explanation.origin));
  give(reason, explanation.reason.c_str());
}

}  // namespace fp4jit::c

const char* fp4jit_last_error() { return fp4jit::c::last_message.c_str(); }

const char* fp4jit_version() { return FP4JIT_VERSION; }
