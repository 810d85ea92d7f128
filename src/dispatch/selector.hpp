// Decides which variant serves a problem, and deals with misses: it tunes them or logs them.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <shared_mutex>
#include <vector>

#include "db/lookup.hpp"
#include "dispatch/miss_log.hpp"
#include "dispatch/warn_once.hpp"
#include "fp4jit/fp4jit.hpp"
#include "jit/compiler.hpp"
#include "os/fork.hpp"

namespace fp4jit {

struct Selection {
  Config config;
  Origin origin = Origin::heuristic;
  std::string reason;
  // Nothing was timed for this problem on this kind of card. On a GPU, an estimate or another card's entry is exact
  // and yet a miss.
  bool miss = false;
};

// Thread-safe. Its problems have passed validate().
class Selector {
 public:
  Selector(const Options& options, Device& device, std::shared_ptr<Compiler> compiler);

  Selection select(const Problem& problem);

  // The same for each M from first_m to the problem's. `take` must not call the selector.
  void select_each(const Problem& problem, std::int64_t first_m,
                   const std::function<void(std::int64_t, Selection)>& take);

  // What else could serve it, best first: the entries for the same weights at any M, then the heuristic.
  std::vector<Selection> alternatives(const Problem& problem);

  [[nodiscard]] Compiler& compiler() const { return *compiler_; }
  [[nodiscard]] bool tunes() const { return tune_seconds_ > 0; }
  [[nodiscard]] bool logs_misses() const { return miss_log_.has_value(); }

  // Handle::tune, for checked options.
  Tuned tune(const Problem& problem, const TuningOptions& options);

  // For a layer whose products have just been tuned: saves a faster pair, if there is one, in the same database, and
  // returns its new entries.
  std::vector<Entry> pair(const MoeProblem& layer, const std::string& database);

  // Tunes a miss and saves the winner, unless these weights are tuned at an M with the same next power of two.
  // That keeps a server, which sees thousands of M, to a few searches. A failure costs a warning.
  void tune_miss(const Problem& problem, Stream stream);

  void log_miss(const Problem& problem);

 private:
  std::vector<Config> bundled_for_host_layout(const Problem& problem);
  std::vector<Entry> entries_for_weights(const Problem& problem);
  [[nodiscard]] bool timed_here(const Entry& entry) const;
  Selection selection_of(Choice choice);
  void adopt(const Entry& winner);
  void save(const Entry& winner);

  Options options_;
  Device& device_;
  std::shared_ptr<Compiler> compiler_;
  Mutex databases_mutex_;
  std::vector<Database> databases_;  // the first holds what this handle has tuned
  std::optional<MissLog> miss_log_;

  double tune_seconds_ = 0;
  std::vector<std::filesystem::path> save_paths_;
  struct Searches {
    std::mutex mutex;  // a second call for the same miss waits for the winner
    std::set<Key> tried;
  };
  PerProcess<Searches> searches_;

  WarnOnce warn_once_;
};

}  // namespace fp4jit
