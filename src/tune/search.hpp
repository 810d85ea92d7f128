// The search itself, over any list of configs. tuner.hpp applies it to a problem.
#pragma once

#include <optional>
#include <vector>

#include "tune/compile_pool.hpp"
#include "tune/tuner.hpp"

namespace fp4jit {

// No variant that is slower than the best by more than this becomes a finalist.
inline constexpr double kFinalistMargin = 1.10;

struct SearchSpace {
  Problem problem;
  std::vector<Config> ranked;       // cheapest first
  std::optional<Config> incumbent;  // these two are timed whatever the budget, and need not be among `ranked`
  std::optional<Config> fallback;
  bool noisy = true;  // whether a second timing can differ from the first
};

struct SearchResult {
  std::vector<Trial> trials;
  std::optional<std::size_t> winner;  // in `trials`
  std::size_t variants = 0;           // those of `ranked`, the incumbent and the fallback, each once

  [[nodiscard]] bool complete() const { return trials.size() == variants; }
};

// It starts the runner. Of the options, the budget, the parallel compiles, `stop` and `on_progress` count.
SearchResult search(const SearchSpace& space, const CompileVariant& compile, TrialRunner& runner,
                    const TuneOptions& options);

}  // namespace fp4jit
