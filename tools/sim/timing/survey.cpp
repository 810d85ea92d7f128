#include "sim/timing/survey.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

namespace fp4jit::sim {
namespace {

// The sample has at least so many runs, and more while they are cheap.
constexpr u64 kLeastSpreadRuns = 24;
constexpr double kSpreadInstructions = 300'000;
constexpr int kHalvedGaps = 24;

// Steps for each doubling. Within one kind, instructions differ by up to 9% and lines by up to 19%.
constexpr int kInstructionSteps = 8;
constexpr int kLineSteps = 4;

int step_of(double amount, int steps) { return static_cast<int>(steps * std::log2(amount + 1)); }

// Steps of the golden ratio stay evenly spread wherever they stop. Without a common factor, they visit each place of
// a pattern that repeats, such as a row of tiles, equally often.
u64 spreading_stride(u64 runs) {
  auto stride = static_cast<u64>(static_cast<double>(runs) / std::numbers::phi);
  while (std::gcd(stride, runs) != 1) ++stride;
  return stride;
}

}  // namespace

Survey::Survey(u64 workgroups, u64 run_length)
    : workgroups_(workgroups),
      run_length_(run_length),
      runs_((workgroups + run_length - 1) / run_length),
      stride_(spreading_stride(runs_)) {}

std::optional<u64> Survey::next_run(u64 leading_runs) {
  if (leading_ < std::clamp<u64>(leading_runs, 1, runs_)) return leading_++;
  if (!traced_.contains(runs_ - 1)) return runs_ - 1;
  if (const std::optional<u64> run = next_spread_run()) return run;
  return halved_gaps_++ < kHalvedGaps ? middle_of_worst_gap() : std::nullopt;
}

std::optional<u64> Survey::next_spread_run() {
  while (spread_ < runs_ && (spread_ < kLeastSpreadRuns || spread_instructions_ < kSpreadInstructions)) {
    const u64 run = spread_++ * stride_ % runs_;
    if (!traced_.contains(run)) return run;
  }
  return std::nullopt;
}

std::optional<u64> Survey::middle_of_worst_gap() const {
  const auto size_of = [](Length length) {
    return std::exp2(length.first / double{kInstructionSteps}) + std::exp2(length.second / double{kLineSteps});
  };
  std::optional<u64> middle;
  double worst = 0;
  for (auto left = traced_.begin(), right = std::next(left); right != traced_.end(); left = right++) {
    const auto unknown = static_cast<double>(right->first - left->first - 1);
    const double doubt = unknown * std::abs(size_of(left->second) - size_of(right->second));
    if (doubt <= worst) continue;
    worst = doubt;
    middle = std::midpoint(left->first, right->first);
  }
  return middle;
}

void Survey::note(u64 run, Trace trace) {
  if (spread_ != 0) spread_instructions_ += trace.instructions * static_cast<double>(run_length_);
  const double lines = trace.missed_lines + trace.written_bytes / chip::kLineBytes;
  const Length length{step_of(trace.instructions, kInstructionSteps), step_of(lines, kLineSteps)};
  traced_[run] = length;
  const auto [example, is_new] = examples_.try_emplace(length);
  if (is_new || run < example->second.run) example->second = {run, std::move(trace)};
}

Profile Survey::profile() && {
  Profile profile;
  std::map<Length, std::size_t> kinds;
  for (auto& [length, example] : examples_) {
    kinds[length] = profile.kinds.size();
    profile.kinds.push_back({.trace = std::move(example.trace)});
  }
  u64 first = 0;
  for (auto own = traced_.begin(); own != traced_.end(); ++own) {
    const auto next = std::next(own);
    const u64 end = next == traced_.end() ? workgroups_ : (std::midpoint(own->first, next->first) + 1) * run_length_;
    const std::size_t kind = kinds[own->second];
    if (profile.grid.empty() || profile.grid.back().kind != kind) profile.grid.push_back({.kind = kind});
    profile.grid.back().workgroups += end - first;
    profile.kinds[kind].workgroups += end - first;
    first = end;
  }
  return profile;
}

}  // namespace fp4jit::sim
