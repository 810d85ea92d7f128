#include "dispatch/layers.hpp"

#include <algorithm>
#include <mutex>

#include "base/error.hpp"
#include "dispatch/dispatcher.hpp"
#include "dispatch/overlap.hpp"
#include "kernel/layer.hpp"
#include "tune/rig.hpp"

namespace fp4jit {

std::string joined_configs(const std::string& up, const std::string& down) { return up + " + " + down; }

Explanation joined_explanations(const Explanation& up, const Explanation& down) {
  return {.config = joined_configs(up.config, down.config),
          .origin = std::max(up.origin, down.origin),
          .reason = fmt::format("first product: {}; second product: {}", up.reason, down.reason)};
}

void Dispatcher::moe(const MoeProblem& problem, const MoeArguments& arguments, Stream stream,
                     GraphAllocator* allocator) {
  validate(problem);
  if (problem.tokens == 0) return;
  const Layer layer = products_of(problem);
  const Target& target = device_->info().target;
  const std::size_t bytes = carve_layer(layer, target, nullptr).bytes;
  const bool has_workspace = arguments.workspace != nullptr || arguments.workspace_bytes != 0;
  check_arguments(layer, arguments);
  if (has_workspace) check_workspace(layer.up, problem.tokens, arguments.workspace, arguments.workspace_bytes, bytes);
  if (const auto found = find_overlap(layer, arguments, has_workspace ? bytes : 0)) {
    reject("{}: {} overlaps {}; give it memory of its own", describe(problem), found->written, found->other);
  }

  const auto kernel_for = [&](const Problem& product) -> const Kernel& {
    const Kernel* kernel = warm_kernel(product);
    return kernel != nullptr ? *kernel : cold_kernel(product, stream);
  };
  const Kernel& up = kernel_for(layer.up);
  const Kernel& down = kernel_for(layer.down);
  const auto launches = [&](const Workspace& workspace) {
    launch_layer(layer, up, down, arguments, carve_layer(layer, target, workspace.data), stream);
  };
  if (has_workspace) return launches({.data = arguments.workspace});
  scratch_.launch({bytes, false}, launches, stream, allocator);
}

void Dispatcher::warm_up(const MoeProblem& problem, std::int64_t first_tokens, Stream stream) {
  validate(problem);
  const Layer layer = products_of(problem);
  warm_up(layer.up, first_tokens, stream);
  warm_up(layer.down, first_tokens, stream);
  if (problem.tokens != 0) scratch_.reserve(carve_layer(layer, device_->info().target, nullptr).bytes, stream);
}

std::vector<Entry> Dispatcher::pair(const MoeProblem& problem, const std::string& database) {
  std::vector<Entry> entries = selector()->pair(problem, database);
  const std::lock_guard lock(mutex_);
  ++revision_;
  return entries;
}

Tuned Dispatcher::tune(const MoeProblem& problem, const TuningOptions& options) {
  validate(problem);
  const Layer layer = products_of(problem);
  const auto tune_half = [&](const Problem& product, double done) {
    TuningOptions half = options;
    if (options.seconds > 0) half.seconds = options.seconds / 2;
    if (options.on_progress) half.on_progress = [&](double share) { options.on_progress(done + share / 2); };
    return tune(product, half);
  };
  Tuned tuned = tune_half(layer.up, 0);
  tune_half(layer.down, 0.5);
  pair(problem, tuned.database);
  const auto config_of = [&](const Problem& product) { return to_string(selector()->select(product).config); };
  tuned.config = joined_configs(config_of(layer.up), config_of(layer.down));

  Rig rig(*device_, problem);
  const LayerCall call = [&](const MoeArguments& arguments, Stream stream) {
    moe(problem, arguments, stream, nullptr);
  };
  const Measurement whole = rig.time(call);
  if (whole.outcome != Outcome::ok)
    fail(ErrorCode::device, "{} with {}: {}", describe(problem), tuned.config, whole.error);
  tuned.us = whole.us;
  return tuned;
}

}  // namespace fp4jit
