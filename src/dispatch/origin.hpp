#pragma once

#include "fp4jit/fp4jit.hpp"

namespace fp4jit {

constexpr const char* origin_name(Origin origin) {
  switch (origin) {
    case Origin::exact: return "exact";
    case Origin::nearest: return "nearest";
    case Origin::heuristic: return "heuristic";
    case Origin::forced: break;
  }
  return "forced";
}

}  // namespace fp4jit
