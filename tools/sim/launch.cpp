#include "sim/launch.hpp"

#include <algorithm>
#include <optional>
#include <set>

#include "sim/check/checks.hpp"
#include "sim/timing/survey.hpp"

namespace fp4jit::sim {
namespace {

constexpr u64 kTracedWorkgroups = 32;  // enough to hold every K slice of the first tile
constexpr u64 kProbedWorkgroups = 512;
constexpr u32 kProbedLoads = 24;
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

class Execution {
 public:
  Execution(const Dispatch& dispatch, const LaunchOptions& options)
      : dispatch_(dispatch),
        options_(options),
        runner_(dispatch, options.timing_only ? 0 : options.seed),
        tracer_(dispatch) {
    if (options.timed) probe_sharing(runner_, dispatch, options.instruction_budget, sharing_);
    if (!options.timing_only) checks_.emplace(dispatch);
  }

  // Each of these executes its workgroups, and gives what the estimate needs if the launch is timed.
  Profile take_first_for_all() {
    for (const u64 id : choose_workgroups(dispatch_.workgroups(), options_)) execute(id, id < kTracedWorkgroups);
    Survey whole(dispatch_.workgroups(), dispatch_.workgroups());
    whole.note(0, tracer_.take_longest());
    return profile_of(std::move(whole));
  }

  Profile take_each() {
    Survey each(dispatch_.workgroups(), 1);
    for (const u64 id : choose_workgroups(dispatch_.workgroups(), options_)) {
      execute(id, true);
      if (options_.timed) each.note(id, tracer_.take_longest());
    }
    return profile_of(std::move(each));
  }

  Profile survey() {
    const u64 length = std::max(options_.run_length, 1U);
    Survey survey(dispatch_.workgroups(), length);
    while (const std::optional<u64> run = survey.next_run(options_.leading_runs)) {
      for (u64 id = *run * length; id < std::min((*run + 1) * length, dispatch_.workgroups()); ++id) execute(id, true);
      survey.note(*run, tracer_.take_longest());
    }
    return profile_of(std::move(survey));
  }

  [[nodiscard]] u64 executed() const { return executed_; }

 private:
  void execute(u64 id, bool traced) {
    std::vector<Observer*> observers = checks_ ? checks_->observers() : std::vector<Observer*>{};
    if (options_.timed && traced) observers.push_back(&tracer_);
    runner_.run(id, observers,
                {.multiplies = !options_.timing_only, .instruction_budget = options_.instruction_budget});
    ++executed_;
  }

  [[nodiscard]] Profile profile_of(Survey survey) const {
    if (!options_.timed) return {};
    Profile profile = std::move(survey).profile();
    profile.workgroups_per_cu = workgroups_per_cu(dispatch_);
    divide_traffic(profile, sharing_);
    return profile;
  }

  const Dispatch& dispatch_;
  const LaunchOptions& options_;
  WorkgroupRunner runner_;
  SharingProbe sharing_;
  Tracer tracer_;
  std::optional<Checks> checks_;
  u64 executed_ = 0;
};

}  // namespace

LaunchResult launch(const Dispatch& dispatch, const LaunchOptions& options) {
  const KernelInfo& kernel = *dispatch.kernel;
  Execution execution(dispatch, options);
  Profile profile = options.runs == 0                  ? execution.take_each()
                    : options.surveys && options.timed ? execution.survey()
                                                       : execution.take_first_for_all();
  Counters counters{.vgprs = kernel.vgprs,
                    .sgprs = kernel.sgprs,
                    .lds_bytes = dispatch.lds_bytes(),
                    .waves_per_workgroup = static_cast<u32>(dispatch.waves()),
                    .workgroups_per_cu = workgroups_per_cu(dispatch),
                    .workgroups = dispatch.workgroups(),
                    .workgroups_executed = execution.executed()};
  if (options.timed) estimate(profile, Constants{}, counters);
  return {counters, std::move(profile)};
}

}  // namespace fp4jit::sim
