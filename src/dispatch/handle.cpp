// The public classes, each a shared pointer to its state.
#include "base/error.hpp"
#include "core/problem.hpp"
#include "dispatch/dispatcher.hpp"
#include "dispatch/layers.hpp"
#include "kernel/layer.hpp"

namespace fp4jit {
namespace {

std::string chosen_device(const Options& options) {
  if (options.device != "auto") return options.device;
  if (auto gpu = current_gpu()) return *gpu;
  fail(ErrorCode::unsupported,
       "found no GPU (FP4JIT_LOG=info says why); to run on the gfx950 simulator, set the option `device` to \"sim\"");
}

std::shared_ptr<Compiler> compiler_for(const Options& options) {
  CompilerOptions compiling{.cache_dir = options.cache_dir, .forbid_compiles = options.no_compile};
  for (const std::string& path : options.databases) {
    if (path.empty()) reject("Options::databases holds an empty path");
    compiling.bundles.emplace_back(path);
  }
  return std::make_shared<Compiler>(std::move(compiling));
}

Handle open_handle(const Options& options) {
  const auto compiler = compiler_for(options);
  return Internals::handle(options, open_device(chosen_device(options), compiler), compiler);
}

Explanation explanation_of(const Selection& selection) {
  return {.config = to_string(selection.config), .origin = selection.origin, .reason = selection.reason};
}

}  // namespace

struct Handle::State : Dispatcher {
  using Dispatcher::Dispatcher;
};

struct Plan::State {
  std::shared_ptr<Dispatcher> dispatcher;
  const Kernel* kernel;
  Problem problem;
  Explanation explanation;
};

struct Memory::State {
  Handle handle;  // keeps the device open
  Buffer buffer;

  [[nodiscard]] Device& device_for(const void* host, std::size_t bytes) const {
    if (bytes > buffer.size()) reject("a transfer of {} bytes exceeds the memory's {}", bytes, buffer.size());
    if (host == nullptr) reject("the host pointer of a transfer is null");
    return Internals::dispatcher(handle).device();
  }
};

Dispatcher& Internals::dispatcher(const Handle& handle) { return *handle.state_; }

Handle Internals::handle(const Options& options, std::shared_ptr<Device> device, std::shared_ptr<Compiler> compiler) {
  return Handle(std::make_shared<Handle::State>(options, std::move(device), std::move(compiler)));
}

void Internals::reconfigure(const Handle& handle, const Options& options) {
  handle.state_->reconfigure(options, compiler_for(options));
}

Plan Internals::plan(const Handle& handle, const Problem& problem, const PlanOptions& options) {
  const Served served = handle.state_->prepare(problem, options);
  return Plan(std::make_shared<const Plan::State>(
      Plan::State{handle.state_, served.kernel, problem, explanation_of(served.selection)}));
}

void Internals::run(const Plan& plan, std::int64_t m, const Arguments& arguments, Stream stream,
                    GraphAllocator* allocator) {
  const Plan::State& state = *plan.state_;
  if (m < 0 || m > state.problem.m) {
    reject("the plan for {} cannot run M = {}; prepare one with the largest M", describe(state.problem), m);
  }
  if (m == 0) return;
  state.dispatcher->launch(*state.kernel, m, arguments, stream, allocator);
}

Handle::Handle(const Options& options) : Handle(open_handle(options)) {}

Handle::Handle(std::shared_ptr<State> state) : state_(std::move(state)) {}

void Handle::gemm(const Problem& problem, const Arguments& arguments, Stream stream) const {
  state_->gemm(problem, arguments, stream, nullptr);
}

Plan Handle::prepare(const Problem& problem, const PlanOptions& options) const {
  return Internals::plan(*this, problem, options);
}

void Handle::warm_up(const Problem& problem, std::int64_t first_m, Stream stream) const {
  state_->warm_up(problem, first_m, stream);
}

Tuned Handle::tune(const Problem& problem, const TuningOptions& options) const {
  return state_->tune(problem, options);
}

Explanation Handle::explain(const Problem& problem) const {
  validate(problem);
  return explanation_of(state_->selector()->select(problem));
}

void Handle::moe(const MoeProblem& problem, const MoeArguments& arguments, Stream stream) const {
  state_->moe(problem, arguments, stream, nullptr);
}

void Handle::warm_up_moe(const MoeProblem& problem, std::int64_t first_tokens, Stream stream) const {
  state_->warm_up(problem, first_tokens, stream);
}

Tuned Handle::tune_moe(const MoeProblem& problem, const TuningOptions& options) const {
  return state_->tune(problem, options);
}

Explanation Handle::explain_moe(const MoeProblem& problem) const {
  validate(problem);
  const auto [up, down] = products_of(problem);
  return joined_explanations(explain(up), explain(down));
}

std::size_t Handle::moe_workspace_bytes(const MoeProblem& problem) const {
  validate(problem);
  return carve_layer(products_of(problem), state_->device().info().target, nullptr).bytes;
}

const std::string& Handle::device() const { return state_->device().info().id; }

const std::string& Handle::arch() const { return state_->device().info().target.arch; }

void Handle::synchronize(Stream stream) const { state_->device().synchronize(stream); }

Plan::Plan(std::shared_ptr<const State> state) : state_(std::move(state)) {}

void Plan::run(std::int64_t m, const Arguments& arguments, Stream stream) const {
  Internals::run(*this, m, arguments, stream, nullptr);
}

std::size_t Plan::workspace_bytes() const { return state_->kernel->workspace_bytes(state_->problem.m); }

const Problem& Plan::problem() const { return state_->problem; }

const Explanation& Plan::explanation() const { return state_->explanation; }

Memory::Memory(const Handle& handle, std::size_t bytes)
    : state_(std::make_shared<const State>(State{handle, Buffer(Internals::dispatcher(handle).device(), bytes)})) {}

void* Memory::data() const { return state_->buffer.data(); }

std::size_t Memory::size() const { return state_->buffer.size(); }

void Memory::upload(const void* source, std::size_t bytes) const {
  if (bytes != 0) state_->device_for(source, bytes).upload(data(), source, bytes);
}

void Memory::download(void* destination, std::size_t bytes) const {
  if (bytes != 0) state_->device_for(destination, bytes).download(destination, data(), bytes);
}

}  // namespace fp4jit
