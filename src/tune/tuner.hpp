// The search for a problem's fastest variant. docs/tuning.md describes it.
#pragma once

#include <atomic>
#include <cstddef>
#include <functional>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "db/entry.hpp"
#include "tune/trial.hpp"

namespace fp4jit {

struct Trial {
  Config config;
  Measurement result;
  bool finalist = false;  // timed again, in turn with the other finalists
};

struct TuneProgress {
  std::size_t tried = 0;
  double fraction = 0;  // of the budget or of the variants, whichever ends first
  double best_us = 0;   // 0 until one passes
};

inline constexpr double kDefaultBudgetSeconds = 15;
inline constexpr double kExhaustive = std::numeric_limits<double>::infinity();

struct TuneOptions {
  // Wall time, compiles included; infinite for an exhaustive search. However short it is, the incumbent and the
  // heuristic's choice are timed, and a few more are tried if those fail.
  double budget_seconds = kDefaultBudgetSeconds;
  // The stored winner. It is timed again, and stays unless another beats it beyond the noise.
  std::optional<Config> incumbent;
  std::vector<Config> only;           // if not empty, the variants to try
  std::vector<std::string> families;  // if not empty, the families to search
  int parallel_compiles = 0;          // 0: all the compiler's workers
  const std::atomic<bool>* stop = nullptr;
  std::function<void(const TuneProgress&)> on_progress;
};

struct TuneResult {
  std::optional<Entry> winner;  // none if no variant passed, or if the search was stopped
  std::vector<Trial> trials;    // in the order in which they ran
  std::size_t variants = 0;     // how many trials a complete search has
  double seconds = 0;
};

// The problem has passed validate(). Throws if there is no compiler or the operands do not fit.
TuneResult tune(const Problem& problem, const DeviceInfo& device, Compiler& compiler, TrialRunner& runner,
                const TuneOptions& options);

// The same in this process, on private buffers and a private stream. A device fault here costs the process its context.
TuneResult tune(const Problem& problem, Device& device, Compiler& compiler, const TuneOptions& options);

}  // namespace fp4jit
