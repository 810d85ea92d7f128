// Finds out which kinds of workgroup a grid has, and where, from the traces of some of them.
#pragma once

#include <optional>

#include "sim/timing/trace.hpp"

namespace fp4jit::sim {

// The grid is cut into runs, as Sampling describes. One trace stands for each workgroup of its run.
class Survey {
 public:
  Survey(u64 workgroups, u64 run_length);

  // The run to trace next: the leading ones, the last, a sample spread over the grid, and then the middles of the gaps
  // that leave the most work in doubt. Nothing once that is enough.
  std::optional<u64> next_run(u64 leading_runs);
  void note(u64 run, Trace trace);

  // A run that was not traced is taken to be like the nearest that was.
  Profile profile() &&;

 private:
  // Instructions and cache lines, each on a logarithmic scale.
  using Length = std::pair<int, int>;
  struct Example {
    u64 run = 0;  // the lowest of its length
    Trace trace;
  };

  std::optional<u64> next_spread_run();
  [[nodiscard]] std::optional<u64> middle_of_worst_gap() const;

  u64 workgroups_;
  u64 run_length_;
  u64 runs_;
  u64 stride_;
  std::map<u64, Length> traced_;  // by run
  std::map<Length, Example> examples_;
  u64 leading_ = 0;
  u64 spread_ = 0;
  double spread_instructions_ = 0;
  int halved_gaps_ = 0;
};

}  // namespace fp4jit::sim
