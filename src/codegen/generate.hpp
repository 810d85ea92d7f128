// Problem, Config and Target in; self-contained source and its launch plan out. Neither depends on M or L.
#pragma once

#include <string>

#include "codegen/launch_plan.hpp"
#include "core/config.hpp"
#include "core/target.hpp"
#include "fp4jit/types.hpp"

namespace fp4jit {

// Both throw if the variant is illegal.
std::string generate_source(const Problem& problem, const Config& config, const Target& target);
LaunchPlan plan_launch(const Problem& problem, const Config& config, const Target& target);

// Changes whenever the device code for this vendor does.
std::string kernel_version(const Target& target);

}  // namespace fp4jit
