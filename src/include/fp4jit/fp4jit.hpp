// FP4 matrix products on one GPU. Every function is thread-safe, throws Error on failure, and leaves the calling
// thread's current device as it found it. docs/api.md is the manual.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "fp4jit/moe.hpp"
#include "fp4jit/types.hpp"

namespace fp4jit {

// A field that is left alone takes its value from the environment variable named beside it.
struct Options {
  // "cuda:N", "hip:N", "sim:N", or "auto" for the calling thread's current GPU. "auto" is never the simulator.
  std::string device = "auto";
  // Database files and folders from precompile(). They come before those in FP4JIT_DB, and the shipped ones come last.
  std::vector<std::string> databases;
  bool shipped_databases = true;
  std::string cache_dir;               // FP4JIT_CACHE_DIR
  std::string miss_log;                // FP4JIT_MISS_LOG
  std::optional<bool> no_compile;      // FP4JIT_NO_COMPILE: a compile is an error
  std::optional<bool> tune;            // FP4JIT_TUNE: tune on a miss
  std::optional<double> tune_seconds;  // FP4JIT_TUNE_SECONDS: the budget for one miss, 10 by default
};

struct PlanOptions {
  std::string config;       // forces this variant, spelled as `fp4jit tune` prints it
  Stream stream = nullptr;  // where the plan will run; nothing is tuned while this stream is being captured
};

enum class Origin { exact, nearest, heuristic, forced };

// Which variant serves a problem, and why.
struct Explanation {
  std::string config;
  Origin origin = Origin::heuristic;
  std::string reason;
};

struct TuningOptions {
  double seconds = 15;  // the search's budget
  // The file that takes the winner, which need not exist yet. By default, the one that tuning on a miss would use.
  std::string database;
  Stream stream = nullptr;  // its work is waited for first; it must not be under capture
  // Optional: called after each trial with the share that is done. To give up, throw; tune() then throws the same.
  std::function<void(double)> on_progress;
};

// The winner of a search.
struct Tuned {
  std::string config;
  double us = 0;
  std::string source;    // of the time: "measured" on a GPU, "estimated" on the simulator
  std::string database;  // the file that holds its entry
};

struct Internals;

// A compiled and loaded kernel for a problem, with any M up to the problem's. Copies share it, and it keeps
// what it needs of its Handle alive.
class FP4JIT_API Plan {
 public:
  Plan(const Plan&) = default;
  Plan& operator=(const Plan&) = default;

  // Enqueues the product for M = m and returns at once. Dense batches of A, its scales and C are m rows apart.
  void run(std::int64_t m, const Arguments& arguments, Stream stream = nullptr) const;

  // What Arguments::workspace must hold, if it is given. Often 0.
  [[nodiscard]] std::size_t workspace_bytes() const;
  [[nodiscard]] const Problem& problem() const;
  [[nodiscard]] const Explanation& explanation() const;

 private:
  friend struct Internals;
  struct State;
  explicit Plan(std::shared_ptr<const State> state);
  std::shared_ptr<const State> state_;
};

// One device with its databases, kernels and scratch. Copies share them. Keep one for as long as its work is queued
// or a graph that captured its calls may be replayed.
class FP4JIT_API Handle {
 public:
  explicit Handle(const Options& options = {});
  Handle(const Handle&) = default;
  Handle& operator=(const Handle&) = default;

  // Enqueues the product. The first call for a problem may compile; later ones allocate nothing and return at once.
  void gemm(const Problem& problem, const Arguments& arguments, Stream stream = nullptr) const;

  // problem.m is the largest M that the plan will run, and the one that its variant is chosen for.
  [[nodiscard]] Plan prepare(const Problem& problem, const PlanOptions& options = {}) const;

  // Makes gemm() warm on this stream for every M from first_m to problem.m, compiling in parallel.
  void warm_up(const Problem& problem, std::int64_t first_m = 1, Stream stream = nullptr) const;

  // Finds the problem's fastest variant, on private buffers, and saves it. Later calls of gemm() take it; plans and
  // graphs keep their kernels. A candidate's device fault costs the process its context.
  Tuned tune(const Problem& problem, const TuningOptions& options = {}) const;  // NOLINT(modernize-use-nodiscard)

  // Compiles, tunes and runs nothing.
  [[nodiscard]] Explanation explain(const Problem& problem) const;

  // The same four for a mixture-of-experts layer. A config is those of its two products, joined by " + ". The time is
  // the whole layer's, and the origin the lesser of the two.
  void moe(const MoeProblem& problem, const MoeArguments& arguments, Stream stream = nullptr) const;
  void warm_up_moe(const MoeProblem& problem, std::int64_t first_tokens = 1, Stream stream = nullptr) const;
  Tuned tune_moe(const MoeProblem& problem,
                 const TuningOptions& options = {}) const;  // NOLINT(modernize-use-nodiscard)
  [[nodiscard]] Explanation explain_moe(const MoeProblem& problem) const;

  // What MoeArguments::workspace must hold, for any number of tokens up to the problem's.
  [[nodiscard]] std::size_t moe_workspace_bytes(const MoeProblem& problem) const;

  [[nodiscard]] const std::string& device() const;  // as in "cuda:0"
  [[nodiscard]] const std::string& arch() const;    // as in "sm_90" or "gfx950"

  // Waits for a stream, and reports a fault in its work.
  void synchronize(Stream stream = nullptr) const;

 private:
  friend struct Internals;
  struct State;
  explicit Handle(std::shared_ptr<State> state);
  std::shared_ptr<State> state_;
};

// Device memory, for programs that have no allocator of their own and for the simulator. Copies share it.
// Transfers are complete on return; synchronize any stream but the default one first.
class FP4JIT_API Memory {
 public:
  Memory(const Handle& handle, std::size_t bytes);
  Memory(const Memory&) = default;
  Memory& operator=(const Memory&) = default;

  [[nodiscard]] void* data() const;
  [[nodiscard]] std::size_t size() const;
  void upload(const void* source, std::size_t bytes) const;
  void download(void* destination, std::size_t bytes) const;

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

struct BundleOptions {
  std::vector<std::string> databases;  // files
  std::string arch;
  std::string folder;
};

struct BundleSummary {
  std::size_t entries = 0;           // those that the bundle serves
  std::size_t kernels = 0;           // entries that differ only in M or L may share one
  std::vector<std::string> skipped;  // a reason for each entry of this architecture that is left out
};

// Writes a folder that serves the databases' shapes on a machine with no compiler. Needs no GPU.
FP4JIT_API BundleSummary precompile(const BundleOptions& options);

}  // namespace fp4jit
