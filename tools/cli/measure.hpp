// Checking and timing a problem or a layer in this process. A failure is a result, never an exception.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/config.hpp"
#include "counters.hpp"
#include "fp4jit/fp4jit.hpp"
#include "tune/rig.hpp"

namespace fp4jit::cli {

struct Measured {
  std::string config;  // empty if it failed before one was chosen
  Measurement result;
  std::optional<sim::Counters> counters;
};

enum class Stages { check, check_and_time, time };

// The one config of a product, or the two of a layer's "UP + DOWN". Throws for their spelling.
std::vector<Config> parse_configs(std::string_view text);

// Without a config these measure the call that users make. The configs are legal.
Measured measure(const Handle& handle, Rig& rig, const Problem& problem, const std::string& config, Stages stages);
Measured measure(const Handle& handle, Rig& rig, const MoeProblem& layer, const std::string& config, Stages stages);

}  // namespace fp4jit::cli
