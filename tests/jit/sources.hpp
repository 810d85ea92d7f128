#pragma once

#include <string>
#include <string_view>

#include "core/target.hpp"
#include "jit/compiler.hpp"

namespace fp4jit::test {

// An architecture that this build compiles for, by the quicker compiler.
inline Target any_target() {
#ifdef FP4JIT_WITH_CUDA
  return target_for("sm_90");
#else
  return target_for("gfx950");
#endif
}

inline std::string storing(int value) {
  return "extern \"C\" __global__ void store(int* out) { *out = " + std::to_string(value) + "; }";
}

inline std::string_view text_of(const CodeObject& code) {
  return {reinterpret_cast<const char*>(code.data()), code.size()};
}

}  // namespace fp4jit::test
