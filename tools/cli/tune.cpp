// The flags of `tune`, checked and turned into problems, devices and options.
#include <algorithm>
#include <csignal>

#include "base/error.hpp"
#include "codegen/registry.hpp"
#include "codegen/variants.hpp"
#include "commands.hpp"
#include "core/experts.hpp"
#include "db/lookup.hpp"
#include "inputs.hpp"
#include "lib/tuning/shard.hpp"
#include "measure.hpp"
#include "output.hpp"
#include "tune_layers.hpp"
#include "tune_output.hpp"
#include "tune_run.hpp"

namespace fp4jit::cli {
namespace {

// A layer counts as one shape, so that whoever tunes its products can time it.
Work work_of_shard(const TuneFlags& flags, const Target& target) {
  const Shard shard = flags.shard.empty() ? shard_from_slurm() : parse_shard(flags.shard);
  const Work all = read_nonempty_work(flags.problems, target);
  Work part;
  std::size_t index = 0;
  for (const Problem& problem : all.problems) {
    if (shard.holds(index++)) part.problems.push_back(problem);
  }
  for (const MoeProblem& layer : all.layers) {
    if (shard.holds(index++)) part.layers.push_back(layer);
  }
  if (shard.count > 1)
    say(fmt::format("shard {}/{}: {} of {} shapes", shard.index, shard.count, part.size(), all.size()));
  return part;
}

// The work's own problems come first.
std::vector<Problem> problems_to_tune(const Work& work) {
  std::vector<Problem> problems = work.problems;
  for (const MoeProblem& layer : work.layers) {
    const auto [up, down] = products_of(layer);
    for (const Problem& product : {up, down}) {
      if (std::ranges::count(problems, product) == 0) problems.push_back(product);
    }
  }
  return problems;
}

std::vector<DeviceInfo> devices_to_use(const TuneFlags& flags) {
  std::vector<DeviceInfo> devices;
  for (const std::string& id : flags.devices.empty() ? std::vector<std::string>{"auto"} : flags.devices) {
    for (const DeviceInfo& device : find_devices(id)) {
      if (std::ranges::count(devices, device.id, &DeviceInfo::id) == 0) devices.push_back(device);
      if (key_of({}, device) != key_of({}, devices.front())) {
        reject("{} and {} are different cards; tune each in a run of its own", devices.front().id, device.id);
      }
    }
  }
  return devices;
}

TuneOptions search_options(const TuneFlags& flags, const std::vector<Problem>& problems, const Target& target) {
  if (!(flags.budget_seconds > 0)) reject("--budget is {}; give seconds above zero", flags.budget_seconds);
  if (flags.jobs < 0 || !(flags.timeout_seconds >= 0)) reject("--jobs and --timeout cannot be negative");
  TuneOptions options{.budget_seconds = flags.budget_seconds, .families = flags.families};
  for (const std::string& text : flags.configs) {
    for (const Config& config : parse_configs(text)) options.only.push_back(config);
  }
  // Among several, an illegal one is only an outcome. If none is legal anywhere, the flags are at fault.
  const auto is_of_use = [&](const Config& config) {
    return std::ranges::any_of(problems, [&](const Problem& problem) { return !why_illegal(problem, config, target); });
  };
  if (!options.only.empty() && !problems.empty() && std::ranges::none_of(options.only, is_of_use)) {
    require_legal(problems.front(), options.only.front(), target);
  }
  for (const std::string& family : flags.families) {
    if (find_family(family, target) == nullptr) {
      reject("{} has no kernel family '{}'; `fp4jit explain --variants` shows them", target.arch, family);
    }
  }
  if (flags.exhaustive || (!flags.configs.empty() && flags.families.empty())) options.budget_seconds = kExhaustive;
  return options;
}

}  // namespace

int run_tune(const TuneFlags& flags) {
  std::signal(SIGPIPE, SIG_IGN);  // the work goes on when the reader of its messages has left
  if (flags.database.empty()) reject("--db is empty; name the database's file");
  std::vector<std::string> inputs = flags.problems.shape_files;
  inputs.insert(inputs.end(), {model_file(flags.problems), modelopt_file(flags.problems), flags.database});
  require_distinct_files(inputs, {flags.trials_file, flags.report_file});
  const std::vector<DeviceInfo> devices = devices_to_use(flags);
  const Work work = work_of_shard(flags, devices.front().target);
  const std::vector<Problem> problems = problems_to_tune(work);
  const std::vector<TunedShape> shapes =
      tune_shapes(flags, problems, devices, search_options(flags, problems, devices.front().target));
  const std::vector<TunedLayer> layers = time_layers(work.layers, shapes, flags, devices.front());
  print_results(std::span(shapes).first(work.problems.size()), layers, devices.front(), flags.json);
  write_trial_pipes(flags, shapes);
  if (std::ranges::count(shapes, kInterrupted, &TunedShape::error) != 0 ||
      std::ranges::count(layers, kInterrupted, &TunedLayer::error) != 0) {
    say(fmt::format("stopped early; the finished shapes are in {}, and the same command resumes", flags.database));
  }
  const bool done = std::ranges::all_of(shapes, &std::string::empty, &TunedShape::error) &&
                    std::ranges::all_of(layers, &std::string::empty, &TunedLayer::error);
  return done ? kDone : kFailed;
}

}  // namespace fp4jit::cli
