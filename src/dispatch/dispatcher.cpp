#include "dispatch/dispatcher.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <mutex>

#include "base/error.hpp"
#include "codegen/variants.hpp"
#include "core/problem.hpp"
#include "dispatch/overlap.hpp"
#include "dispatch/parallel.hpp"
#include "os/log.hpp"

namespace fp4jit {
namespace {

// Each M of a warm-up costs a look-up and a route.
constexpr std::int64_t kWidestWarmUp = std::int64_t{1} << 20;

[[gnu::noinline]] void check_apart(const Kernel& kernel, std::int64_t m, const Arguments& arguments) {
  const std::size_t used =
      arguments.workspace == nullptr ? 0 : std::min(arguments.workspace_bytes, kernel.workspace_bytes(m));
  if (const auto found = find_overlap(kernel.problem(), m, arguments, used)) {
    reject("{}: {} overlaps {}; give it memory of its own", describe(at_m(kernel.problem(), m)), found->written,
           found->other);
  }
}

Workspace callers_workspace(const Kernel& kernel, std::int64_t m, const Arguments& arguments) {
  check_workspace(kernel.problem(), m, arguments.workspace, arguments.workspace_bytes, kernel.workspace_bytes(m));
  return {.data = arguments.workspace, .zeroed = arguments.workspace_zeroed};
}

}  // namespace

Dispatcher::Dispatcher(const Options& options, std::shared_ptr<Device> device, std::shared_ptr<Compiler> compiler)
    : device_(std::move(device)),
      selector_(std::make_shared<Selector>(options, *device_, compiler)),
      kernels_(*device_, std::move(compiler)),
      scratch_(*device_) {}

void Dispatcher::gemm(const Problem& problem, const Arguments& arguments, Stream stream, GraphAllocator* allocator) {
  const Kernel* kernel = warm_kernel(problem);
  if (kernel == nullptr) [[unlikely]] {
    validate(problem);
    if (problem.m == 0) return;
    check_arguments(problem, problem.m, arguments);  // before any compile
    kernel = &cold_kernel(problem, stream);
  }
  launch(*kernel, problem.m, arguments, stream, allocator);
}

const Kernel& Dispatcher::cold_kernel(const Problem& problem, Stream stream) {
  const Policy now = policy();
  const Served served = serve(*now.selector, problem, stream);
  const bool tuning_put_off = served.selection.miss && now.selector->tunes() && !may_tune(*now.selector, stream);
  if (!tuning_put_off) remember(now, problem, *served.kernel);
  return *served.kernel;
}

// Flattened, since every warm call pays for it.
[[gnu::flatten]] void Dispatcher::launch(const Kernel& kernel, std::int64_t m, const Arguments& arguments,
                                         Stream stream, GraphAllocator* allocator) {
  if (!kernel.common_call().matches(m, arguments)) {
    check_arguments(kernel.problem(), m, arguments);
    check_apart(kernel, m, arguments);
  } else if (arguments.workspace != nullptr && kernel.uses_workspace()) {
    check_apart(kernel, m, arguments);
  }
  if (!kernel.uses_workspace()) return kernel.launch(m, arguments, {}, stream);
  if (arguments.workspace == nullptr && arguments.workspace_bytes == 0) {
    const auto launches = [&](const Workspace& workspace) { kernel.launch(m, arguments, workspace, stream); };
    return scratch_.launch({kernel.workspace_bytes(m), kernel.program().uses_counters()}, launches, stream, allocator);
  }
  kernel.launch(m, arguments, callers_workspace(kernel, m, arguments), stream);
}

Served Dispatcher::prepare(const Problem& problem, const PlanOptions& options) {
  validate(problem);
  if (options.config.empty()) return serve(*selector(), problem, options.stream);
  Config config = parse_config(options.config);
  require_legal(problem, config, device_->info().target);
  const Kernel& kernel = kernels_.product(problem, config);
  return {&kernel, {std::move(config), Origin::forced, "the caller asked for it"}};
}

void Dispatcher::warm_up(const Problem& problem, std::int64_t first_m, Stream stream) {
  validate(problem);
  if (first_m < 0 || (first_m > problem.m && problem.m != 0) || problem.m - first_m > kWidestWarmUp) {
    reject("{}: a warm-up cannot start at M = {}; it runs from there up to the problem's M, over at most {} values",
           describe(problem), first_m, kWidestWarmUp);
  }
  first_m = std::max<std::int64_t>(first_m, 1);
  const Policy now = policy();
  Selector& selector = *now.selector;
  const bool tuning = may_tune(selector, stream);
  if (tuning) {
    for (std::int64_t m = 1; m < 2 * problem.m; m *= 2) {
      if (m >= first_m) selector.tune_miss(at_m(problem, std::min(m, problem.m)), stream);
    }
  }

  // The values of M that each variant serves, and whether they are misses.
  std::map<Config, std::vector<std::pair<std::int64_t, bool>>> uses;
  selector.select_each(problem, first_m, [&](std::int64_t m, const Selection& selection) {
    uses[selection.config].emplace_back(m, selection.miss);
  });
  // The miss log is for what is served, so a miss is logged by its first call.
  const bool misses_settled = !selector.logs_misses() && tuning == selector.tunes();
  std::vector<std::size_t> scratch_bytes(uses.size() + 1);
  run_in_parallel(uses.size(), selector.compiler().workers(), [&](std::size_t index) {
    const auto& [config, rows] = *std::next(uses.begin(), static_cast<std::ptrdiff_t>(index));
    for (const auto& [m, miss] : rows) {
      const Kernel& kernel = *load_or_substitute(selector, at_m(problem, m), {config}).kernel;
      if (!miss || misses_settled) remember(now, at_m(problem, m), kernel);
      if (!is_routed(problem)) scratch_bytes[index] = std::max(scratch_bytes[index], kernel.workspace_bytes(m));
    }
  });
  scratch_.reserve(std::ranges::max(scratch_bytes), stream);
}

Tuned Dispatcher::tune(const Problem& problem, const TuningOptions& options) {
  validate(problem);
  if (problem.m == 0) reject("{}: with M = 0 nothing is launched, so there is nothing to tune", describe(problem));
  if (!std::isfinite(options.seconds) || options.seconds <= 0) {
    reject("seconds is {}; expected a number above zero", options.seconds);
  }
  if (device_->identify(options.stream).capturing()) reject("the stream is being captured; tune before the capture");
  Tuned tuned = selector()->tune(problem, options);
  // The winner may be the nearest entry of other problems too.
  const std::lock_guard lock(mutex_);
  ++revision_;
  return tuned;
}

void Dispatcher::reconfigure(const Options& options, const std::shared_ptr<Compiler>& compiler) {
  auto selector = std::make_shared<Selector>(options, *device_, compiler);
  kernels_.use(compiler);
  const std::lock_guard lock(mutex_);
  selector_.swap(selector);
  ++revision_;
}

Dispatcher::Policy Dispatcher::policy() {
  const std::lock_guard lock(mutex_);
  return {selector_, revision_};
}

bool Dispatcher::may_tune(const Selector& selector, Stream stream) {
  return selector.tunes() && !device_->identify(stream).capturing();
}

Served Dispatcher::serve(Selector& selector, const Problem& problem, Stream stream) {
  Selection selection = selector.select(problem);
  if (selection.miss && may_tune(selector, stream)) {
    selector.tune_miss(problem, stream);
    selection = selector.select(problem);
  }
  // Before the compile, so that a miss which cannot be served is on record too.
  if (selection.miss) selector.log_miss(problem);
  log_info("{} on {} takes {}: {}", describe(problem), device_->info().id, to_string(selection.config),
           selection.reason);
  return load_or_substitute(selector, problem, std::move(selection));
}

// Where the chosen variant cannot be compiled, as on a machine with a bundle and no compiler, another one serves.
Served Dispatcher::load_or_substitute(Selector& selector, const Problem& problem, Selection selection) {
  std::string cause;
  const auto load = [&](const Config& config) -> const Kernel* {
    try {
      return &kernels_.product(problem, config);
    } catch (const Error& error) {
      if (error.code() != ErrorCode::compiler) throw;
      if (cause.empty()) cause = error.what();
      return nullptr;
    }
  };
  if (const Kernel* kernel = load(selection.config)) return {kernel, std::move(selection)};

  const std::string wanted = to_string(selection.config);
  for (Selection& other : selector.alternatives(problem)) {
    if (const Kernel* kernel = load(other.config)) {
      warn_once_(fmt::format("for N = {}, K = {}, {} serves in place of {}: {}", problem.n, problem.k,
                             to_string(other.config), wanted, cause));
      other.reason += fmt::format("; {} could not be compiled", wanted);
      other.miss = selection.miss;
      return {kernel, std::move(other)};
    }
  }
  fail(ErrorCode::compiler, "{} {}: {}", describe(problem), fields_text(problem), cause);
}

void Dispatcher::remember(const Policy& policy, const Problem& problem, const Kernel& kernel) {
  Route& route = routes_[problem];
  const std::lock_guard lock(mutex_);
  if (policy.revision != revision_) return;
  route.kernel.store(&kernel, std::memory_order_release);
  route.revision.store(policy.revision, std::memory_order_release);
}

}  // namespace fp4jit
