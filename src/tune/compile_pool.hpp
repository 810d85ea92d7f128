// Compiles variants in the background while the caller times those that are ready.
#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "tune/trial.hpp"

namespace fp4jit {

// Returns a variant's code object, or throws. Called from several threads at once.
using CompileVariant = std::function<std::shared_ptr<const CodeObject>(const Config&)>;

struct Compiled {
  Candidate candidate;  // without code if the compile failed
  std::string error;
  double seconds = 0;
};

class CompilePool {
 public:
  CompilePool(CompileVariant compile, int threads);
  CompilePool(const CompilePool&) = delete;
  CompilePool& operator=(const CompilePool&) = delete;
  // Waits for the compiles that have begun.
  ~CompilePool();

  void submit(Config config);
  // Forgets the variants whose compile has not begun, except those for which `keep` holds.
  void drop_waiting(const std::function<bool(const Config&)>& keep);
  // A finished compile, or nothing if none finishes in time.
  std::optional<Compiled> take(std::chrono::milliseconds timeout);

  // Submitted and not yet taken.
  [[nodiscard]] std::size_t pending() const { return pending_; }

 private:
  void work(const std::stop_token& stop);

  CompileVariant compile_;
  std::size_t pending_ = 0;
  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::deque<Config> waiting_;
  std::deque<Compiled> finished_;
  std::vector<std::jthread> threads_;
};

}  // namespace fp4jit
