#include "harness.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <set>
#include <sstream>
#include <thread>

#include "base/error.hpp"
#include "codegen/generate.hpp"
#include "codegen/variants.hpp"
#include "core/names.hpp"
#include "dispatch/dispatcher.hpp"
#include "dispatch/parallel.hpp"
#include "os/environment.hpp"
#include "support/golden_products.hpp"
#include "support/test.hpp"

namespace fp4jit::test {
namespace {

constexpr std::size_t kWorkspaceGuard = 1024;
constexpr std::uint8_t kWorkspacePoison = 0xFF;

// Over the current test, so that a run shows how much of the bound the device uses.
struct {
  double factor = 0;
  double share = 0;
} largest_error;

int cores() { return static_cast<int>(std::max(std::thread::hardware_concurrency(), 1U)); }

// Each thread takes a share of the longer side.
std::vector<Expected> parallel_reference(const Operands& operands) {
  const Problem& problem = operands.problem;
  const std::int64_t total = problem.l * problem.m * problem.n;
  if (total * problem.k < 1 << 24) return reference(operands);
  const int shares = cores();
  std::vector<std::vector<std::int64_t>> outputs(shares);
  for (std::int64_t i = 0; i < total; ++i) {
    outputs[problem.n > problem.m ? i % problem.n * shares / problem.n : i * shares / total].push_back(i);
  }
  std::vector<Expected> all(total);
  run_in_parallel(shares, shares, [&](std::size_t share) {
    const std::vector<Expected> some = reference(operands, outputs[share]);
    for (std::size_t i = 0; i < some.size(); ++i) all[outputs[share][i]] = some[i];
  });
  return all;
}

Operands operands_of(const Case& spec) {
  Operands operands = random_operands(spec.problem, spec.seed, spec.spread);
  operands.alpha *= spec.alpha;
  if (spec.bias) {
    Random random(~spec.seed);
    operands.bias_dtype = *spec.bias;
    operands.bias = random_normal_values(random, *spec.bias, spec.problem.n);
  }
  if (spec.edit) spec.edit(operands);
  share_first_batches(spec.placement, operands);
  return operands;
}

std::string describe(const Case& spec) {
  const Problem& problem = spec.problem;
  constexpr std::array kSpreads{"ordinary", "wide", "outliers", "positive"};
  return fmt::format("{} a={} out={} b={} b_scale={} a_scale={} rule={} {} {} {} alpha={} bias={} {}",
                     describe(problem), name_of(problem.a_dtype), name_of(problem.out_dtype), name_of(problem.b_layout),
                     name_of(problem.b_scale_layout), name_of(problem.a_scale_layout), name_of(problem.rule),
                     to_string(spec.config), kSpreads.at(static_cast<std::size_t>(spec.spread)),
                     to_string(spec.placement), spec.alpha, spec.bias ? name_of(*spec.bias) : "none", spec.label);
}

bool is_selected(const std::string& description) {
  std::istringstream words(environment("FP4JIT_TEST_ONLY").value_or(""));
  for (std::string word; words >> word;) {
    if (description.find(word.starts_with('#') ? word + ' ' : word) == std::string::npos) return false;
  }
  return true;
}

// The fields of a config's spelling, each with its family.
std::vector<std::string> knobs_of(const Config& config) {
  std::vector<std::string> knobs;
  const auto add = [&](std::string_view name, int value) {
    knobs.push_back(fmt::format("{}:{}={}", config.family, name, value));
  };
  int index = 0;
  for (const int value : {config.tile_m, config.tile_n, config.tile_k, config.waves_m, config.waves_n, config.waves_k,
                          config.stages, config.split_k, config.separate ? 1 : 0}) {
    add(std::to_string(index++), value);
  }
  for (const auto& [name, value] : config.extras) add(name, value);
  return knobs;
}

}  // namespace

Run::Run(const Case& spec)
    : spec_(spec),
      operands_(operands_of(spec)),
      placed_(device(), operands_, spec.placement),
      kernel_(device(), spec.problem, spec.config,
              *compiler()->compile(generate_source(spec.problem, spec.config, target()), target())) {
  check_arguments(spec.problem, spec.problem.m, placed_.arguments());
  if (const std::size_t bytes = kernel_.workspace_bytes(spec.problem.m); bytes != 0) {
    workspace_ = Buffer(device(), Bytes(bytes + kWorkspaceGuard, kWorkspacePoison));
  }
}

Bytes Run::execute() {
  if (launched_) placed_.poison();
  kernel_.launch(spec_.problem.m, placed_.arguments(), {workspace_.data(), launched_}, nullptr);
  launched_ = true;
  device().synchronize(nullptr);

  const auto holds = [&](std::size_t offset, std::size_t bytes, std::uint8_t value) {
    Bytes found(bytes);
    device().download(found.data(), workspace_.data() + offset, bytes);
    return found == Bytes(bytes, value);
  };
  if (workspace_.size() != 0 && !holds(workspace_.size() - kWorkspaceGuard, kWorkspaceGuard, kWorkspacePoison)) {
    reject("the kernel wrote beyond its workspace");
  }
  if (kernel_.program().uses_counters() && !holds(0, kCounterBytes, 0)) reject("the kernel left a split-K counter set");
  return placed_.output();
}

std::optional<std::string> Run::judge(const Bytes& c) const {
  const Problem& problem = spec_.problem;
  const std::vector<Expected> want = parallel_reference(operands_);
  const Comparison comparison = compare(operands_, c.data(), want);
  if (comparison.fault) return comparison.fault;
  largest_error.factor = std::max(largest_error.factor, comparison.largest_factor);
  largest_error.share =
      std::max(largest_error.share, comparison.largest_factor / error_factor(problem, operands_.spread));
  if (spec_.tolerance == 0) return std::nullopt;

  Bytes rounded(c.size());
  for (std::int64_t i = 0; i < std::ssize(want); ++i) {
    store_value(problem.out_dtype, rounded.data(), i, static_cast<float>(want[i].value));
  }
  const std::int64_t misses = count_beyond_tolerance(problem.out_dtype, c, rounded, spec_.tolerance);
  if (misses == 0) return std::nullopt;
  return fmt::format("{} outputs are within the error bound but beyond the tolerance {}", misses, spec_.tolerance);
}

void compile_ahead(const std::vector<std::string>& sources) {
  const std::set<std::string> distinct(sources.begin(), sources.end());
  const std::vector<std::string> queue(distinct.begin(), distinct.end());
  const Target& chip = target();
  run_in_parallel(queue.size(), cores(), [&](std::size_t index) {
    try {
      compiler()->compile(queue[index], chip);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the case that needs this source reports it
    }
  });
}

std::size_t check_jobs(const std::vector<Job>& jobs) {
  REQUIRE_FALSE(jobs.empty());
  std::vector<std::pair<std::string, const Job*>> selected;
  std::vector<std::string> sources;
  for (std::size_t index = 0; index < jobs.size(); ++index) {
    std::string description = fmt::format("#{} {}", index, jobs[index].description);
    if (!is_selected(description)) continue;
    selected.emplace_back(std::move(description), &jobs[index]);
    for (const auto& [problem, config] : jobs[index].variants)
      sources.push_back(generate_source(problem, config, target()));
  }
  compile_ahead(sources);

  for (const auto& [description, job] : selected) {
    if (environment("FP4JIT_TEST_VERBOSE")) fmt::print(stderr, "{}\n", description);
    std::optional<std::string> fault;
    try {
      fault = job->check();
    } catch (const Error& error) {
      // After a fault, a GPU's context fails every later call.
      if (error.code() == ErrorCode::device && on_gpu()) FAIL(description << '\n' << error.what());
      fault = error.what();
    }
    if (fault) FAIL_CHECK(description << '\n' << *fault);
    if (!fault) SUCCEED(description);
  }
  return selected.size();
}

void check_cases(const std::vector<Case>& cases, const Check& check) {
  std::vector<Job> jobs;
  jobs.reserve(cases.size());
  for (const Case& spec : cases) {
    jobs.push_back({describe(spec), {{spec.problem, spec.config}}, [&] { return check(spec); }});
  }
  largest_error = {};
  const std::size_t count = check_jobs(jobs);
  fmt::print(stderr, "{}: {} cases; the largest c needed is {:.2f}, and at most {:.1f}% of the bound's\n",
             Catch::getResultCapture().getCurrentTestName(), count, largest_error.factor, 100 * largest_error.share);
}

void check_cases(const std::vector<Case>& cases) {
  check_cases(cases, [](const Case& spec) {
    Run run(spec);
    return run.judge(run.execute());
  });
}

const Handle& handle() {
  static const Handle shared = Internals::handle({}, shared_device(), compiler());
  return shared;
}

const Target& target() { return device().info().target; }
bool on_gpu() { return !device().info().simulated; }
std::uint64_t test_seed() { return std::stoull(environment("FP4JIT_TEST_SEED").value_or("1")); }

int sample_count(int on_simulator) {
  return std::stoi(environment("FP4JIT_TEST_SAMPLES").value_or(std::to_string(on_simulator * (on_gpu() ? 4 : 1))));
}

std::vector<Config> legal_variants(const Problem& problem) {
  std::vector<Config> pool = candidates(problem, target());
  for (const std::int64_t m : {problem.m, std::int64_t{2048}}) {
    Problem larger = problem;
    larger.m = m;
    larger.n = problem.n == 1 ? 1 : std::max<std::int64_t>(problem.n, 4096);
    larger.k = std::max<std::int64_t>(problem.k, 4096);
    larger.l = 1;
    if (is_grouped(problem)) larger.experts = std::min<std::int64_t>(problem.experts, 32);
    for (Config& config : candidates(larger, target())) {
      if (!why_illegal(problem, config, target())) pool.push_back(std::move(config));
    }
  }
  // The tuner leaves out what cannot win on this chip, but a user may still ask for it.
  for (std::size_t index = 0, count = pool.size(); index < count; ++index) {
    Config bare = pool[index];
    bare.extras.clear();
    if (bare != pool[index] && !why_illegal(problem, bare, target())) pool.push_back(std::move(bare));
  }
  return pool;
}

std::optional<Config> VariantSampler::among(const std::vector<Config>& pool) {
  if (pool.empty()) return std::nullopt;
  std::map<std::string, std::vector<const Config*>> families;
  for (const Config& config : pool) families[config.family].push_back(&config);
  const auto& [family, members] =
      *std::ranges::min_element(families, {}, [&](const auto& entry) { return uses_[entry.first]; });
  ++uses_[family];

  // Of a few random members, the one whose knob values have been tried least.
  const Config* best = nullptr;
  double best_novelty = -1;
  for (int draw = 0; draw < 32; ++draw) {
    const Config* config = members[random_.bits() % members.size()];
    double novelty = 0;
    for (const std::string& knob : knobs_of(*config)) novelty += 1.0 / (1 + uses_[knob]);
    if (novelty > best_novelty) std::tie(best, best_novelty) = std::pair(config, novelty);
  }
  for (const std::string& knob : knobs_of(*best)) ++uses_[knob];
  return *best;
}

Config VariantSampler::any(const Problem& problem) { return among(legal_variants(problem)).value_or(Config{}); }

std::vector<Config> VariantSampler::one_per_family(const Problem& problem, const Filter& filter) {
  std::map<std::string, std::vector<Config>> families;
  for (Config& config : legal_variants(problem)) {
    if (!filter || filter(config)) families[config.family].push_back(std::move(config));
  }
  std::vector<Config> chosen;
  chosen.reserve(families.size());
  for (const auto& [family, members] : families) chosen.push_back(among(members).value_or(Config{}));
  return chosen;
}

}  // namespace fp4jit::test
