#include "dispatch/live_search.hpp"

#include <atomic>
#include <exception>
#include <map>
#include <mutex>
#include <string>

#include "base/error.hpp"
#include "core/problem.hpp"
#include "os/fork.hpp"

namespace fp4jit {
namespace {

// Two searches at once would spoil each other's times.
std::mutex& turn_on(const DeviceInfo& device) {
  struct Turns {
    std::mutex mutex;
    std::map<std::string, std::mutex> by_device;
  };
  // Never destroyed, since a thread may be searching when the process exits.
  static auto* const of_process = new PerProcess<Turns>;
  Turns& turns = of_process->get();
  const std::lock_guard lock(turns.mutex);
  return turns.by_device[device.id];
}

}  // namespace

Entry live_search(const Problem& problem, const Config& incumbent, Device& device, Compiler& compiler,
                  const TuningOptions& options) {
  std::atomic<bool> given_up = false;
  std::exception_ptr reason;
  const auto report = [&](const TuneProgress& progress) {
    try {
      if (options.on_progress && !given_up) options.on_progress(progress.fraction);
    } catch (...) {
      reason = std::current_exception();
      given_up = true;
    }
  };
  const std::lock_guard turn(turn_on(device.info()));
  device.synchronize(options.stream);  // the caller's queued work would slow the first trials
  const TuneResult result =
      tune(problem, device, compiler,
           {.budget_seconds = options.seconds, .incumbent = incumbent, .stop = &given_up, .on_progress = report});
  if (reason) std::rethrow_exception(reason);
  if (!result.winner) {
    fail(ErrorCode::unsupported, "{}: none of {} variants passed; `fp4jit tune` reports why", describe(problem),
         result.trials.size());
  }
  return *result.winner;
}

std::vector<Entry> live_pairing(const MoeProblem& layer, const std::array<Entry, 2>& winners, Device& device,
                                Compiler& compiler) {
  const std::lock_guard turn(turn_on(device.info()));
  return pair_products(layer, winners, device, compiler);
}

}  // namespace fp4jit
