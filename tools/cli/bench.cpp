#include <optional>

#include "codegen/generate.hpp"
#include "codegen/variants.hpp"
#include "commands.hpp"
#include "core/error.hpp"
#include "core/names.hpp"
#include "core/problem.hpp"
#include "db/entry_json.hpp"
#include "dispatch/dispatcher.hpp"
#include "inputs.hpp"
#include "output.hpp"
#include "tune/compile_pool.hpp"
#include "tune/rig.hpp"

namespace fp4jit::cli {
namespace {

constexpr int kReplays = 21;

struct Row {
  Problem problem;
  std::string config;
  Measurement result;
};

// Fills the compiler's cache. A failure shows when the variant's turn comes.
void compile_ahead(const Problem& problem, const std::vector<Config>& configs, Dispatcher& dispatcher) {
  const Target& target = dispatcher.device().info().target;
  CompilePool pool(
      [&](const Config& config) {
        return dispatcher.compiler().compile(generate_source(problem, config, target), target);
      },
      std::min(dispatcher.compiler().workers(), static_cast<int>(configs.size())));
  for (const Config& config : configs) pool.submit(config);
  while (pool.pending() != 0) pool.take(std::chrono::seconds(1));
}

// Without a config it measures the call that users make.
Row bench_one(const Handle& handle, Rig& rig, const Problem& problem, const std::string& config, bool check_only) {
  Row row{problem, config};
  try {
    const Plan plan = handle.prepare(problem, {.config = config, .stream = rig.stream()});
    row.config = plan.explanation().config;
    const auto call = [&](const Arguments& arguments, Stream stream) {
      config.empty() ? handle.gemm(problem, arguments, stream) : plan.run(problem.m, arguments, stream);
    };
    const Contestant contestant{call, parse_config(row.config).split_k};
    if (auto fault = rig.check(contestant)) {
      row.result = {Outcome::wrong, 0, std::move(*fault)};
    } else if (!check_only) {
      row.result = rig.time(contestant, {.replays = kReplays});
    }
  } catch (const Error& error) {
    row.result = {error.code() == ErrorCode::compiler ? Outcome::compile_failed : Outcome::faulted, 0, error.what()};
  }
  return row;
}

std::string row_json(const Row& row, const DeviceInfo& device) {
  JsonObject object = key_object(key_of(row.problem, device));
  object.add("config", row.config).add("outcome", name_of(row.result.outcome));
  if (row.result.outcome != Outcome::ok) object.add("error", row.result.error);
  if (row.result.us == 0) return object.add_json("us", "null").text();
  object.add("us", row.result.us).add("source", name_of(time_source_of(device)));
  return object.add("roofline_us", roofline_us(row.problem, device.target)).text();
}

void print_table(const std::vector<Row>& rows, const DeviceInfo& device) {
  TextTable table({"op", "shape", "fields", "result", time_heading(time_source_of(device)), "of roofline", "config"});
  for (const auto& [problem, config, result] : rows) {
    const bool timed = result.us != 0;
    table.add({std::string(name_of(problem.op)), shape_text(problem), fields_text(problem),
               std::string(name_of(result.outcome)), timed ? time_text(result.us) : "-",
               timed ? fmt::format("{:.0f}%", 100 * roofline_us(problem, device.target) / result.us) : "-", config});
  }
  print(fmt::format("{} ({}, {})\n{}", device.name, device.id, device.target.arch, table.text()));
}

}  // namespace

int run_bench(const BenchFlags& flags) {
  const std::vector<Problem> problems = read_nonempty_problems(flags.problems);
  const Handle handle = open_handle(flags.device, flags.databases);
  Dispatcher& dispatcher = Internals::dispatcher(handle);
  const DeviceInfo& device = dispatcher.device().info();
  std::vector<Config> configs;
  for (const std::string& text : flags.configs) {
    configs.push_back(parse_config(text));
    for (const Problem& problem : problems) require_legal(problem, configs.back(), device.target);
  }

  std::vector<Row> rows;
  int status = kDone;
  for (const Problem& problem : problems) {
    compile_ahead(problem, configs, dispatcher);
    Rig rig(dispatcher.device(), dispatcher.compiler(), problem);
    bool device_lost = false;
    for (const std::string& config : configs.empty() ? std::vector<std::string>{""} : flags.configs) {
      const Row& row = rows.emplace_back(bench_one(handle, rig, problem, config, flags.check_only));
      if (row.result.outcome == Outcome::ok) continue;
      say(fmt::format("{} with {}: {}", describe(problem), row.config, row.result.error));
      status = kFailed;
      device_lost = row.result.outcome == Outcome::faulted && !device.simulated;
      if (device_lost) break;
    }
    if (device_lost) {
      say("the rest is skipped, since a fault ends a process's use of a GPU; `tune --config` survives faults");
      break;
    }
  }

  if (flags.json) {
    std::vector<std::string> objects;
    objects.reserve(rows.size());
    for (const Row& row : rows) objects.push_back(row_json(row, device));
    print_json_array(objects);
  } else {
    print_table(rows, device);
  }
  return status;
}

}  // namespace fp4jit::cli
