#include <nlohmann/json.hpp>
#include <optional>

#include "aiter.hpp"
#include "aiter_layer.hpp"
#include "base/error.hpp"
#include "codegen/generate.hpp"
#include "codegen/variants.hpp"
#include "commands.hpp"
#include "core/experts.hpp"
#include "dispatch/dispatcher.hpp"
#include "inputs.hpp"
#include "lib/tuning/report.hpp"
#include "measure.hpp"
#include "output.hpp"
#include "subject.hpp"
#include "tune/compile_pool.hpp"

namespace fp4jit::cli {
namespace {

struct Row : Measured {
  Subject subject;
  std::vector<Subject> products;  // of a layer
};

// A problem's rows, and aiter's beside them, with its kernel's name for a config.
struct Comparison {
  std::vector<Row> rows;
  std::optional<Row> aiter;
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

void add_result(OrderedJson& object, const std::string& prefix, const Row& row) {
  object[prefix + "outcome"] = name_of(row.result.outcome);
  if (row.result.outcome != Outcome::ok) object[prefix + "error"] = row.result.error;
  object[prefix + "us"] = row.result.us == 0 ? OrderedJson() : json_number(row.result.us);
  if (row.counters) object[prefix + "counters"] = counters_json(*row.counters);
}

OrderedJson row_json(const Row& row, const std::optional<Row>& aiter, const DeviceInfo& device) {
  OrderedJson object = row.subject.key;
  object["config"] = row.config;
  add_result(object, "", row);
  if (aiter) {
    object["aiter_kernel"] = aiter->config;
    add_result(object, "aiter_", *aiter);
  }
  object["source"] = name_of(time_source_of(device));
  if (row.result.us != 0 || (aiter && aiter->result.us != 0)) {
    object["roofline_us"] = json_number(row.subject.roofline_us);
  }
  for (std::size_t index = 0; index < row.products.size(); ++index) {
    OrderedJson& product = object["products"].emplace_back(row.products[index].key);
    product["config"] = row.config.empty() ? "" : to_string(parse_configs(row.config).at(index));
  }
  return object;
}

void add_json(OrderedJson& objects, const Comparison& comparison, const DeviceInfo& device) {
  for (const Row& row : comparison.rows) objects.push_back(row_json(row, comparison.aiter, device));
  if (!comparison.rows.empty() || !comparison.aiter) return;
  const Row& alone = *comparison.aiter;
  objects.push_back(row_json({{"", {alone.result.outcome, 0, alone.result.error}}, alone.subject}, alone, device));
}

OrderedJson comparisons_json(const std::vector<Comparison>& comparisons, const DeviceInfo& device) {
  OrderedJson objects = OrderedJson::array();
  for (const Comparison& comparison : comparisons) add_json(objects, comparison, device);
  return objects;
}

// With aiter's after ours, and named as such.
std::vector<Row> all_rows(const Comparison& comparison) {
  std::vector<Row> rows = comparison.rows;
  if (comparison.aiter) rows.emplace_back(*comparison.aiter).config.insert(0, "aiter's ");
  return rows;
}

void print_table(const std::vector<Comparison>& comparisons, const DeviceInfo& device) {
  TextTable table({"op", "shape", "fields", "result", time_heading(time_source_of(device)), "of roofline", "config"});
  std::string reasons;
  const auto add = [&](const Row& row) {
    const Subject& subject = row.subject;
    const double us = row.result.us;
    table.add({subject.op, subject.shape, subject.fields, std::string(name_of(row.result.outcome)),
               us != 0 ? time_text(us) : "-", roofline_share(subject, us), row.config});
    if (!row.counters) return;
    reasons += fmt::format("\n{} with {}\n{}", subject.name, printable(row.config), counters_text(*row.counters));
  };
  for (const Comparison& comparison : comparisons) {
    for (const Row& row : all_rows(comparison)) add(row);
  }
  print(card_text(device) + "\n" + table.text() + reasons);
}

// For each --config in turn: a problem's variant, or that of a layer's first or second product.
std::vector<Config> legal_configs(const BenchFlags& flags, const Problem& problem, const Target& target,
                                  std::optional<std::size_t> place_in_layer = std::nullopt) {
  std::vector<Config> configs;
  for (const std::string& text : flags.configs) {
    const std::vector<Config> given = parse_configs(text);
    if (place_in_layer && given.size() != 2) {
      reject("a layer has two variants; write --config \"UP + DOWN\", as `fp4jit explain` prints them");
    }
    if (!place_in_layer && given.size() != 1) {
      reject("{} is one product, and '{}' names two variants; give one", describe(problem), text);
    }
    configs.push_back(given[place_in_layer.value_or(0)]);
    require_legal(problem, configs.back(), target);
  }
  return configs;
}

// The products that --config applies to, each with its variants.
using Forced = std::vector<std::pair<Problem, std::vector<Config>>>;

Forced forced_variants(const BenchFlags& flags, const Problem& problem, const Target& target) {
  return {{problem, legal_configs(flags, problem, target)}};
}

Forced forced_variants(const BenchFlags& flags, const MoeProblem& layer, const Target& target) {
  const auto [up, down] = products_of(layer);
  return {{up, legal_configs(flags, up, target, 0)}, {down, legal_configs(flags, down, target, 1)}};
}

class Bench {
 public:
  // Throws for flags that do not suit the work.
  Bench(const BenchFlags& flags, const Handle& handle, const Work& work)
      : flags_(flags), handle_(handle), dispatcher_(Internals::dispatcher(handle)), device_(dispatcher_.device()) {
    for (const Problem& problem : work.problems) forced_variants(flags, problem, device_.info().target);
    for (const MoeProblem& layer : work.layers) forced_variants(flags, layer, device_.info().target);
    if (flags.aiter_folder.empty()) return;
    if (!work.layers.empty()) {
      if (!flags.check_only)
        reject("--aiter checks aiter's kernels for a layer, and does not time them; add --check-only");
      aiter_layers_.emplace(device_, flags.aiter_folder, flags.aiter_kernel);
      for (const MoeProblem& layer : work.layers) aiter_layers_->require_supported(layer);
    }
    if (work.problems.empty()) return;
    aiter_.emplace(device_, dispatcher_.compiler(), flags.aiter_folder, flags.aiter_kernel);
    for (const Problem& problem : work.problems) aiter_->require_supported(problem);
  }

  void add(const Problem& problem) {
    if (device_lost_) return;
    Comparison& comparison = comparisons_.emplace_back();
    if (!flags_.aiter_only) {
      Rig rig(device_, dispatcher_.compiler(), problem);
      comparison.rows = rows_of(problem, rig);
    }
    if (!aiter_ || device_lost_) return;
    const auto [kernel, result] = aiter_->run(problem, flags_.check_only);
    comparison.aiter = judged({{kernel, result, result.us != 0 ? last_counters(device_) : std::nullopt},
                               subject_of(aiter_problem(problem.m, problem.n, problem.k), device_.info())});
  }

  void add(const MoeProblem& layer) {
    if (device_lost_) return;
    Comparison& comparison = comparisons_.emplace_back();
    if (!flags_.aiter_only) {
      Rig rig(device_, layer);
      comparison.rows = rows_of(layer, rig);
    }
    const auto [up, down] = products_of(layer);
    for (Row& row : comparison.rows) row.products = {subject_of(up, device_.info()), subject_of(down, device_.info())};
    if (!aiter_layers_ || device_lost_) return;
    const auto [kernel, result] = aiter_layers_->check(layer);
    comparison.aiter = judged({{kernel, result}, subject_of(aiter_layer(layer), device_.info())});
  }

  [[nodiscard]] const std::vector<Comparison>& comparisons() const { return comparisons_; }
  [[nodiscard]] int status() const { return status_; }

 private:
  template <typename SomeProblem>
  std::vector<Row> rows_of(const SomeProblem& problem, Rig& rig) {
    for (const auto& [product, configs] : forced_variants(flags_, problem, device_.info().target)) {
      compile_ahead(product, configs, dispatcher_);
    }
    const Stages stages = flags_.check_only ? Stages::check : Stages::check_and_time;
    std::vector<Row> rows;
    for (const std::string& config : flags_.configs.empty() ? std::vector<std::string>{""} : flags_.configs) {
      if (device_lost_) break;
      rows.push_back(judged({measure(handle_, rig, problem, config, stages), subject_of(problem, device_.info())}));
    }
    return rows;
  }

  Row judged(Row row) {
    if (row.result.outcome == Outcome::ok) return row;
    // An error from before a config is chosen names the problem itself.
    say(row.config.empty() ? row.result.error
                           : fmt::format("{} with {}: {}", row.subject.name, row.config, row.result.error));
    status_ = kFailed;
    device_lost_ = row.result.outcome == Outcome::faulted && !device_.info().simulated;
    if (device_lost_) {
      say("the rest is skipped, since a fault ends a process's use of a GPU; `tune --config` survives faults");
    }
    return row;
  }

  const BenchFlags& flags_;
  const Handle& handle_;
  Dispatcher& dispatcher_;
  Device& device_;
  std::optional<AiterBench> aiter_;
  std::optional<AiterLayerCheck> aiter_layers_;
  std::vector<Comparison> comparisons_;
  int status_ = kDone;
  bool device_lost_ = false;
};

}  // namespace

int run_bench(const BenchFlags& flags) {
  const Handle handle = open_handle(flags.device, flags.databases);
  const DeviceInfo& device = Internals::dispatcher(handle).device().info();
  const Work work = read_nonempty_work(flags.problems, device.target);
  Bench bench(flags, handle, work);
  for (const Problem& problem : work.problems) bench.add(problem);
  for (const MoeProblem& layer : work.layers) bench.add(layer);
  flags.json ? print_json(comparisons_json(bench.comparisons(), device)) : print_table(bench.comparisons(), device);
  return bench.status();
}

}  // namespace fp4jit::cli
