// What stands behind a Handle.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

#include "core/problem_fields.hpp"
#include "dispatch/insert_only_map.hpp"
#include "dispatch/kernel_cache.hpp"
#include "dispatch/scratch.hpp"
#include "dispatch/selector.hpp"
#include "fp4jit/fp4jit.hpp"
#include "os/fork.hpp"

namespace fp4jit {

struct Served {
  const Kernel* kernel = nullptr;
  Selection selection;
};

// Thread-safe.
class Dispatcher {
 public:
  Dispatcher(const Options& options, std::shared_ptr<Device> device, std::shared_ptr<Compiler> compiler);

  void gemm(const Problem& problem, const Arguments& arguments, Stream stream, GraphAllocator* allocator);
  Served prepare(const Problem& problem, const PlanOptions& options);
  void warm_up(const Problem& problem, std::int64_t first_m, Stream stream);

  // Checks the arguments, for M > 0. Allocates nothing, unless scratch must grow.
  void launch(const Kernel& kernel, std::int64_t m, const Arguments& arguments, Stream stream,
              GraphAllocator* allocator);

  Tuned tune(const Problem& problem, const TuningOptions& options);

  // The same for a layer, in layers.cpp.
  void moe(const MoeProblem& problem, const MoeArguments& arguments, Stream stream, GraphAllocator* allocator);
  void warm_up(const MoeProblem& problem, std::int64_t first_tokens, Stream stream);
  Tuned tune(const MoeProblem& problem, const TuningOptions& options);
  std::vector<Entry> pair(const MoeProblem& problem, const std::string& database);  // as Selector::pair

  // Later calls choose afresh, by these options and their databases. Kernels and scratch stay, since queued work, plans
  // and graphs use them. If it throws, nothing has changed.
  void reconfigure(const Options& options, const std::shared_ptr<Compiler>& compiler);

  [[nodiscard]] Device& device() const { return *device_; }
  // Valid until reconfigure().
  Compiler& compiler() { return selector()->compiler(); }
  KernelCache& kernels() { return kernels_; }
  std::shared_ptr<Selector> selector() { return policy().selector; }

 private:
  // What a call that is not warm works with from start to end.
  struct Policy {
    std::shared_ptr<Selector> selector;
    std::uint64_t revision;
  };

  // What gemm() remembers about a problem that has no miss left to be tuned or logged.
  struct Route {
    std::atomic<const Kernel*> kernel = nullptr;
    std::atomic<std::uint64_t> revision = 0;
  };

  // Null unless the problem has been served since the last tune() or reconfigure(). Then it is valid, and its M above
  // 0.
  [[nodiscard]] const Kernel* warm_kernel(const Problem& problem) const {
    const Route* route = routes_.find(problem);
    const bool warm = route != nullptr &&
                      route->revision.load(std::memory_order_acquire) == revision_.load(std::memory_order_relaxed);
    return warm ? route->kernel.load(std::memory_order_acquire) : nullptr;
  }

  [[gnu::noinline]] const Kernel& cold_kernel(const Problem& problem, Stream stream);
  Policy policy();
  bool may_tune(const Selector& selector, Stream stream);
  Served serve(Selector& selector, const Problem& problem, Stream stream);
  Served load_or_substitute(Selector& selector, const Problem& problem, Selection selection);
  void remember(const Policy& policy, const Problem& problem, const Kernel& kernel);

  std::shared_ptr<Device> device_;
  Mutex mutex_;  // guards selector_, and changes to revision_ and the routes
  std::shared_ptr<Selector> selector_;
  std::atomic<std::uint64_t> revision_ = 1;  // counts tune() and reconfigure(), which outdate every route
  KernelCache kernels_;
  Scratch scratch_;
  InsertOnlyMap<Problem, Route, hash_of, 15> routes_;
  WarnOnce warn_once_;
};

// The way between the public classes and the library's inside.
struct Internals {
  static Dispatcher& dispatcher(const Handle& handle);
  // Of the options, those for the device and the compiler are not read.
  static Handle handle(const Options& options, std::shared_ptr<Device> device, std::shared_ptr<Compiler> compiler);
  // Dispatcher::reconfigure, with a new compiler. The device stays.
  static void reconfigure(const Handle& handle, const Options& options);
  static Plan plan(const Handle& handle, const Problem& problem, const PlanOptions& options);
  static void run(const Plan& plan, std::int64_t m, const Arguments& arguments, Stream stream,
                  GraphAllocator* allocator);
};

}  // namespace fp4jit
