// Checks that this compiler and this gfx950 device agree with what the kernels assume of them.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "device/device.hpp"
#include "jit/compiler.hpp"

namespace fp4jit {

struct ProbeResult {
  std::string name;
  std::optional<std::string> failure;
};

// Each probe is a real product or layer, checked in full, whose variant leans on one thing that compilers or the chip
// are known to get wrong silently. A probe's failure is a result, never an exception.
std::vector<ProbeResult> self_test_cdna(Device& device, Compiler& compiler);

}  // namespace fp4jit
