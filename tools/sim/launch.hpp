// One launch: chooses and orders its workgroups, and runs them under the checks and the timing model.
#pragma once

#include "sim/timing/model.hpp"

namespace fp4jit::sim {

constexpr u64 kDefaultInstructionBudget = 20'000'000;

struct LaunchOptions {
  u64 seed = 0;
  u32 runs = 0;  // these four as in Sampling
  u32 run_length = 1;
  bool timing_only = false;
  bool surveys = false;
  u32 leading_runs = 0;  // that a survey includes
  bool timed = false;
  u64 instruction_budget = kDefaultInstructionBudget;
};

struct LaunchResult {
  Counters counters;
  Profile profile;  // empty unless it was timed
};

LaunchResult launch(const Dispatch& dispatch, const LaunchOptions& options);

}  // namespace fp4jit::sim
