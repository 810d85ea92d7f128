// A reader may refuse its input with Error. Anything else that goes wrong ends the process, which libFuzzer reports.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <optional>
#include <string>

#include "fp4jit/types.hpp"

namespace fp4jit::fuzz {

inline std::string text_of(const std::uint8_t* data, std::size_t size) { return {data, data + size}; }

inline void require(bool holds) {
  if (!holds) std::abort();
}

template <typename Read>
auto unless_refused(const Read& read) -> std::optional<decltype(read())> {
  try {
    return read();
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace fp4jit::fuzz
