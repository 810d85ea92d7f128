#include "c/boundary.hpp"

#include <new>
#include <string>

namespace fp4jit::c {
namespace {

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

}  // namespace fp4jit::c

const char* fp4jit_last_error() { return fp4jit::c::last_message.c_str(); }

const char* fp4jit_version() { return FP4JIT_VERSION; }
