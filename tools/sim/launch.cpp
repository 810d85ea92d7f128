#include "sim/launch.hpp"

#include <algorithm>
#include <optional>
#include <set>

#include "sim/check/checks.hpp"

namespace fp4jit::sim {
namespace {

constexpr u64 kTracedWorkgroups = 32;  // enough to hold every K slice of the first tile
constexpr u64 kProbedWorkgroups = 512;
constexpr u32 kProbedLoads = 12;
constexpr u64 kLastRuns = 8;

std::vector<u64> choose_workgroups(u64 total, const LaunchOptions& options) {
  std::mt19937_64 random(options.seed);
  const u64 length = std::max(options.run_length, 1U);
  const u64 all_runs = (total + length - 1) / length;
  std::vector<u64> chosen;
  if (options.runs == 0 || options.runs >= all_runs) {
    for (u64 id = 0; id < total; ++id) chosen.push_back(id);
  } else {
    std::set<u64> runs{0};
    // A kernel that orders its tiles by XCD has its last tile in any of the last runs.
    for (u64 back = 1; back < options.runs && back <= kLastRuns; ++back) runs.insert(all_runs - back);
    while (runs.size() < options.runs) runs.insert(random() % all_runs);
    for (const u64 run : runs) {
      for (u64 id = run * length; id < std::min((run + 1) * length, total); ++id) chosen.push_back(id);
    }
  }
  // An estimate must not depend on which workgroup happens to arrive last.
  if (!options.timing_only) std::shuffle(chosen.begin(), chosen.end(), random);
  return chosen;
}

// A probe writes no device memory.
void probe_sharing(WorkgroupRunner& runner, const Dispatch& dispatch, u64 instruction_budget, SharingProbe& sharing) {
  const u64 together = u64{workgroups_per_cu(dispatch)} * chip::kComputeUnits;
  const std::array<Observer*, 1> observers{&sharing};
  for (u64 id = 0; id < std::min({dispatch.workgroups(), together, kProbedWorkgroups}); ++id) {
    runner.run(id, observers,
               {.multiplies = false, .probe_loads = kProbedLoads, .instruction_budget = instruction_budget});
  }
}

}  // namespace

LaunchResult launch(const Dispatch& dispatch, const LaunchOptions& options) {
  const KernelInfo& kernel = *dispatch.kernel;
  const std::vector<u64> chosen = choose_workgroups(dispatch.workgroups(), options);
  LaunchResult result{.counters = {.vgprs = kernel.vgprs,
                                   .sgprs = kernel.sgprs,
                                   .lds_bytes = dispatch.lds_bytes(),
                                   .waves_per_workgroup = static_cast<u32>(dispatch.waves()),
                                   .workgroups_per_cu = workgroups_per_cu(dispatch),
                                   .workgroups = dispatch.workgroups(),
                                   .workgroups_executed = chosen.size()}};
  WorkgroupRunner runner(dispatch, options.timing_only ? 0 : options.seed);
  SharingProbe sharing;
  if (options.timed) probe_sharing(runner, dispatch, options.instruction_budget, sharing);

  Tracer tracer(dispatch.waves());
  std::optional<Checks> checks;
  if (!options.timing_only) checks.emplace(dispatch);
  for (const u64 id : chosen) {
    std::vector<Observer*> observers = checks ? checks->observers() : std::vector<Observer*>{};
    if (options.timed && id < kTracedWorkgroups) observers.push_back(&tracer);
    runner.run(id, observers, {.multiplies = !options.timing_only, .instruction_budget = options.instruction_budget});
  }
  if (options.timed) {
    result.profile = make_profile(dispatch, std::move(tracer.longest()), sharing);
    estimate(result.profile, Constants{}, result.counters);
  }
  return result;
}

}  // namespace fp4jit::sim
