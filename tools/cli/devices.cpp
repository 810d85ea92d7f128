#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "commands.hpp"
#include "core/problem.hpp"
#include "db/json.hpp"
#include "dispatch/dispatcher.hpp"
#include "inputs.hpp"
#include "kernel/workload.hpp"
#include "lib/tuning/self_test_cdna.hpp"
#include "output.hpp"

namespace fp4jit::cli {
namespace {

// Ragged in every size, with scales over their whole range.
std::vector<ProbeResult> check_products(const Handle& handle) {
  Dispatcher& dispatcher = Internals::dispatcher(handle);
  std::vector<ProbeResult> checks;
  std::vector<GivenFields> kinds;
  for (const Op op : Names<Op>::all()) kinds.emplace_back().set(&Problem::op, op);
  kinds.emplace_back().set(&Problem::accumulate, Accumulate::fast);
  for (const GivenFields& kind : kinds) {
    const Problem problem = make_problem({.m = 19, .n = 80, .k = 704}, kind, &dispatcher.device().info().target);
    ProbeResult& check = checks.emplace_back(ProbeResult{describe(problem)});
    try {
      Workload workload(dispatcher.device(), dispatcher.compiler(), problem,
                        {.spread = Spread::wide, .reference_on_device = false});
      workload.poison(nullptr);
      handle.gemm(problem, workload.arguments());
      check.failure = workload.check(nullptr);
    } catch (const Error& error) {
      check.failure = error.what();
    }
  }
  return checks;
}

std::vector<ProbeResult> self_test(const DeviceInfo& device) {
  const Handle handle({.device = device.id, .tune = false});
  std::vector<ProbeResult> checks = check_products(handle);
  if (device.target.vendor == Vendor::amd) {
    Dispatcher& dispatcher = Internals::dispatcher(handle);
    std::ranges::move(self_test_cdna(dispatcher.device(), dispatcher.compiler()), std::back_inserter(checks));
  }
  return checks;
}

std::string compiler_of(Compiler& compiler, const DeviceInfo& device) {
  try {
    return compiler.identity(device.target);
  } catch (const Error& error) {
    say(fmt::format("{}: {}", device.id, error.what()));
    return "none";
  }
}

OrderedJson checks_json(const std::vector<ProbeResult>& checks) {
  OrderedJson objects = OrderedJson::array();
  for (const auto& [name, fault] : checks) {
    objects.push_back({{"name", name}, {"passed", !fault}});
    if (fault) objects.back()["error"] = *fault;
  }
  return objects;
}

}  // namespace

int run_devices(const DevicesFlags& flags) {
  const std::vector<DeviceInfo> devices = flags.device.empty() ? list_devices() : find_devices(flags.device);
  if (devices.empty()) fail(ErrorCode::unsupported, "there is no GPU, and this installation has no simulator");
  Compiler compiler;
  TextTable table({"id", "name", "arch", "units", "GiB", "times", "compiler"});
  TextTable results({"id", "check", "result"});
  OrderedJson objects = OrderedJson::array();
  int status = kDone;
  for (const DeviceInfo& device : devices) {
    const std::string identity = compiler_of(compiler, device);
    const std::string_view source = name_of(time_source_of(device));
    table.add({device.id, (device.simulated ? "simulated " : "") + device.name, device.target.arch,
               std::to_string(device.target.compute_units), std::to_string(device.memory_bytes >> 30),
               std::string(source), identity});
    objects.push_back({{"id", device.id},
                       {"device", device.name},
                       {"arch", device.target.arch},
                       {"compute_units", device.target.compute_units},
                       {"memory_bytes", device.memory_bytes},
                       {"source", source},
                       {"compiler", identity}});
    // Beside a GPU, the simulator is tested only on request.
    if (flags.self_test && device.simulated == devices.front().simulated) {
      const std::vector<ProbeResult> checks = self_test(device);
      for (const auto& [name, fault] : checks) {
        results.add({device.id, name, fault ? "FAILED: " + *fault : "passed"});
        if (fault) status = kFailed;
      }
      objects.back()["self_test"] = checks_json(checks);
    }
  }
  flags.json ? print_json(objects) : print(table.text() + (flags.self_test ? "\n" + results.text() : ""));
  return status;
}

}  // namespace fp4jit::cli
