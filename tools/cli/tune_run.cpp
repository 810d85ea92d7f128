#include "tune_run.hpp"

#include <algorithm>
#include <atomic>
#include <csignal>
#include <mutex>
#include <thread>
#include <tuple>

#include "base/arithmetic.hpp"
#include "codegen/generate.hpp"
#include "core/problem.hpp"
#include "db/lookup.hpp"
#include "lib/tuning/child_runner.hpp"
#include "os/paths.hpp"
#include "os/system_error.hpp"
#include "output.hpp"
#include "progress.hpp"
#include "tune_output.hpp"

namespace fp4jit::cli {
namespace {

std::atomic<bool> stop_requested = false;

void stop_on_signals() {
  struct sigaction action{};
  action.sa_handler = [](int) { stop_requested = true; };
  action.sa_flags = SA_RESETHAND | SA_RESTART;
  for (const int signal : {SIGINT, SIGTERM}) sigaction(signal, &action, nullptr);
}

// A winner that stays has still been through the stored search, however narrow this one was.
void keep_deeper_search(Entry& winner, const Entry& stored) {
  const auto result = [](const Entry& entry) {
    return std::tie(entry.config, entry.source, entry.compiler, entry.kernel_version);
  };
  if (result(winner) != result(stored)) return;
  winner.exhaustive = winner.exhaustive || stored.exhaustive;
  winner.budget_seconds = winner.exhaustive ? 0 : std::max(winner.budget_seconds, stored.budget_seconds);
}

// Each device takes the next shape that nobody has taken.
class Run {
 public:
  Run(const TuneFlags& flags, const std::vector<Problem>& problems, std::vector<DeviceInfo> devices,
      TuneOptions options)
      : flags_(flags),
        devices_(std::move(devices)),
        options_(std::move(options)),
        compiler_({.workers = flags.jobs}),
        identity_(compiler_.identity(devices_.front().target)),
        progress_(problems.size()) {
    // An unreadable or unwritable database must show now, and not after a night's work.
    update_database(flags.database, [&](const Database& database) { stored_ = database; });
    stop_on_signals();  // only now, so that one signal ends a wait for the database's lock
    say_some(stored_.warnings());
    for (const Problem& problem : problems) shapes_.push_back({problem, devices_.front(), {}, false, kInterrupted});
    // The trials of the shapes that are done are in those files alone.
    if (std::ranges::any_of(shapes_, [&](const TunedShape& shape) { return is_done(shape); })) {
      set_trial_files_aside(flags);
    }
    devices_.resize(std::min(devices_.size(), problems.size()));
    options_.parallel_compiles =
        static_cast<int>(ceil_div(compiler_.workers(), std::max<std::ptrdiff_t>(std::ssize(devices_), 1)));
    rewrite_trial_files(flags_, shapes_);
  }

  std::vector<TunedShape> tune_all() {
    std::vector<std::jthread> threads;
    threads.reserve(devices_.size());
    for (const DeviceInfo& device : devices_) {
      threads.push_back(start_thread([&] { return std::jthread([this, &device] { work(device); }); }));
    }
    threads.clear();
    if (!stop_requested) rewrite_trial_files(flags_, shapes_);
    return shapes_;
  }

 private:
  void work(const DeviceInfo& device) {
    const auto runner = make_child_runner(
        {{executable_path().string(), kTrialServerCommand}, device.id, flags_.timeout_seconds, &stop_requested});
    for (std::size_t index = next_++; index < shapes_.size() && !stop_requested; index = next_++) {
      TunedShape shape{shapes_[index].problem, device};
      try {
        tune_one(shape, index, *runner);
      } catch (const std::exception& error) {
        shape.error = error.what();
      }
      record(index, std::move(shape));
      progress_.finish(index, summary_of(shapes_[index]));
    }
  }

  // A rerun skips what this compiler and these kernels have been searched for at least as hard.
  [[nodiscard]] bool is_done(const Entry& entry, const DeviceInfo& device) const {
    if (flags_.retune || !flags_.configs.empty() || !flags_.families.empty()) return false;
    if (entry.source != time_source_of(device)) return false;
    return (entry.exhaustive || entry.budget_seconds >= options_.budget_seconds) && entry.compiler == identity_ &&
           entry.kernel_version == kernel_version(device.target) && !why_stale(entry);
  }

  [[nodiscard]] bool is_done(const TunedShape& shape) const {
    const Entry* entry = stored_.find(key_of(shape.problem, shape.device));
    return entry != nullptr && is_done(*entry, shape.device);
  }

  void tune_one(TunedShape& shape, std::size_t index, TrialRunner& runner) {
    TuneOptions options = options_;
    const Entry* entry = stored_.find(key_of(shape.problem, shape.device));
    if (entry != nullptr) {
      shape.resumed = is_done(*entry, shape.device);
      if (shape.resumed) {
        shape.result.winner = *entry;
        return;
      }
      options.incumbent = entry->config;
      if (entry->source == TimeSource::measured && shape.device.simulated) {
        say(describe(shape.problem) + ": the database holds a measurement, which this estimate will not replace");
      }
    }
    const std::string name = describe(shape.problem);
    options.on_progress = [&](const TuneProgress& progress) { progress_.update(index, name, progress); };
    shape.result = tune(shape.problem, shape.device, compiler_, runner, options);
    if (shape.result.winner && entry != nullptr) keep_deeper_search(*shape.result.winner, *entry);
    if (!shape.result.winner) shape.error = stop_requested ? kInterrupted : "no variant passed";
  }

  // If a result cannot be saved, going on would only lose more.
  void record(std::size_t index, TunedShape shape) {
    const std::scoped_lock lock(mutex_);
    TunedShape& kept = shapes_[index] = std::move(shape);
    if (kept.resumed) return;
    try {
      if (kept.result.winner) save_entry(flags_.database, *kept.result.winner);
      rewrite_trial_files(flags_, shapes_);
    } catch (const std::exception& error) {
      kept.error = error.what();
      stop_requested = true;
    }
  }

  const TuneFlags& flags_;
  std::vector<DeviceInfo> devices_;
  TuneOptions options_;
  Compiler compiler_;
  std::string identity_;
  Progress progress_;
  Database stored_;  // as it was at the start
  std::mutex mutex_;
  std::vector<TunedShape> shapes_;
  std::atomic<std::size_t> next_ = 0;
};

}  // namespace

std::vector<TunedShape> tune_shapes(const TuneFlags& flags, const std::vector<Problem>& problems,
                                    std::vector<DeviceInfo> devices, TuneOptions options) {
  options.stop = &stop_requested;
  return Run(flags, problems, std::move(devices), std::move(options)).tune_all();
}

bool is_stopping() { return stop_requested; }

}  // namespace fp4jit::cli
