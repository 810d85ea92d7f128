#include "tune/search.hpp"

#include <algorithm>
#include <map>

#include "tune/frontier.hpp"
#include "tune/statistics.hpp"
#include "tune/stopwatch.hpp"

namespace fp4jit {
namespace {

constexpr std::size_t kFinalists = 6;
constexpr int kFinalRounds = 5;
constexpr int kLeastFinalRounds = 3;
constexpr double kMostBudgetForFinals = 0.25;
// A gain below this is never worth a changed entry.
constexpr double kLeastGain = 0.01;
// A compile cannot be cut short, and the next one may be slower than the last ones, which may have been cached.
constexpr double kUsualCompileSeconds = 0.7;
constexpr double kCompileAllowance = 1.5;
constexpr std::size_t kTriesBeyondBudget = 8;
constexpr std::chrono::milliseconds kProgressPeriod{100};

// Follows the recent samples, so that it adapts when cached compiles give way to real ones.
class Expectation {
 public:
  void add(double sample) { value_ = value_ == 0 ? sample : 0.75 * value_ + 0.25 * sample; }
  [[nodiscard]] double value() const { return value_; }

 private:
  double value_ = 0;
};

struct Finalist {
  std::size_t trial = 0;
  std::vector<double> times;

  [[nodiscard]] double spread() const { return times.empty() ? 0 : quantile(times, 0.75) - quantile(times, 0.25); }
};

class Search {
 public:
  Search(const SearchSpace& space, const CompileVariant& compile, TrialRunner& runner, const TuneOptions& options)
      : space_(space),
        runner_(runner),
        options_(options),
        threads_(std::max(options.parallel_compiles, 1)),
        frontier_(space.ranked),
        pool_(compile, static_cast<int>(threads_)) {}

  SearchResult run() {
    if (space_.incumbent) require(*space_.incumbent);
    if (space_.fallback && space_.fallback != space_.incumbent) require(*space_.fallback);
    total_ = frontier_.left() + required_left_;
    // The first compiles overlap with building the operands.
    feed_pool();
    runner_.start(space_.problem);
    screen_variants();
    const auto winner = hold_finals();
    return {std::move(trials_), stopped() ? std::nullopt : winner, total_};
  }

 private:
  [[nodiscard]] bool stopped() const { return options_.stop != nullptr && options_.stop->load(); }
  [[nodiscard]] bool is_required(const Config& config) const {
    return config == space_.incumbent || config == space_.fallback;
  }

  void require(const Config& config) {
    frontier_.remove(config);
    pool_.submit(config);
    ++required_left_;
  }

  // Whether work of this length, then a trial, then the finals, still fit in the budget.
  [[nodiscard]] bool has_time_for(double seconds) const {
    const double finals = space_.noisy ? std::min(kFinalists * kFinalRounds * trial_seconds_.value(),
                                                  kMostBudgetForFinals * options_.budget_seconds)
                                       : 0;
    return clock_.seconds() + seconds + trial_seconds_.value() + finals < options_.budget_seconds;
  }

  [[nodiscard]] bool needs_any_result() const { return best_us_ == kNoRival && trials_.size() < kTriesBeyondBudget; }

  // A few more than there are threads, so that none idles during a trial; many more would be picked too blindly.
  void feed_pool() {
    std::size_t wanted = threads_ + threads_ / 4 + 1;
    if (!has_time_for(kCompileAllowance * std::max(compile_seconds_.value(), kUsualCompileSeconds))) {
      wanted = needs_any_result() ? 1 : 0;
      if (wanted == 0) pool_.drop_waiting([&](const Config& config) { return is_required(config); });
    }
    while (pool_.pending() < wanted) {
      auto config = frontier_.next();
      if (!config) return;
      pool_.submit(std::move(*config));
    }
  }

  void screen_variants() {
    const auto must_go_on = [&] { return required_left_ != 0 || needs_any_result(); };
    while (!stopped() && (has_time_for(0) || must_go_on())) {
      feed_pool();
      if (pool_.pending() == 0) break;
      auto compiled = pool_.take(kProgressPeriod);
      if (compiled && (has_time_for(0) || is_required(compiled->candidate.config) || needs_any_result())) {
        screen(std::move(*compiled));
      }
      report_progress();
    }
    pool_.drop_waiting([](const Config&) { return false; });
  }

  void screen(Compiled compiled) {
    compile_seconds_.add(compiled.seconds);
    Trial trial{compiled.candidate.config, {Outcome::compile_failed, 0, std::move(compiled.error)}};
    if (compiled.candidate.code) {
      const Stopwatch stopwatch;
      trial.result = runner_.screen(compiled.candidate, best_us_);
      if (trial.result.outcome == Outcome::ok) trial_seconds_.add(stopwatch.seconds());
    }
    if (stopped()) return;
    if (is_required(trial.config)) --required_left_;
    if (trial.result.outcome == Outcome::ok) {
      frontier_.record(trial.config, trial.result.us);
      best_us_ = std::min(best_us_, trial.result.us);
      passed_.emplace(trials_.size(), std::move(compiled.candidate));
    }
    trials_.push_back(std::move(trial));
  }

  void report_progress() const {
    if (!options_.on_progress) return;
    const double fraction = std::max(clock_.seconds() / options_.budget_seconds,
                                     static_cast<double>(trials_.size()) / static_cast<double>(total_));
    options_.on_progress({trials_.size(), std::min(fraction, 1.0), best_us_ == kNoRival ? 0 : best_us_});
  }

  [[nodiscard]] double us_of(std::size_t trial) const { return trials_[trial].result.us; }

  [[nodiscard]] std::vector<Finalist> pick_finalists() const {
    std::vector<std::size_t> order;
    order.reserve(passed_.size());
    for (const auto& [trial, candidate] : passed_) order.push_back(trial);
    // The config breaks ties, since the order in which compiles finish is chance.
    std::ranges::sort(order, {},
                      [&](std::size_t trial) { return std::tie(trials_[trial].result.us, trials_[trial].config); });
    std::vector<Finalist> finalists;
    for (const std::size_t trial : order) {
      const bool leads = finalists.size() < kFinalists && us_of(trial) <= kFinalistMargin * us_of(order.front());
      if (leads || is_required(trials_[trial].config)) finalists.push_back({trial, {}});
    }
    return finalists;
  }

  // In turns, so that a drifting clock rate or a busy neighbour hits all alike. One that fails now is out.
  void time_in_turns(std::vector<Finalist>& finalists) {
    for (int round = 0; round < kFinalRounds; ++round) {
      const double round_seconds = static_cast<double>(finalists.size()) * trial_seconds_.value();
      if (round >= kLeastFinalRounds && clock_.seconds() + round_seconds > options_.budget_seconds) return;
      for (Finalist& finalist : finalists) {
        if (stopped()) return;
        Trial& trial = trials_[finalist.trial];
        trial.finalist = true;
        trial.result = runner_.time(passed_.at(finalist.trial));
        if (trial.result.outcome != Outcome::ok) {
          passed_.erase(finalist.trial);
          continue;
        }
        finalist.times.push_back(trial.result.us);
        trial.result.us = median(finalist.times);
      }
      std::erase_if(finalists, [&](const Finalist& finalist) { return !passed_.contains(finalist.trial); });
    }
  }

  std::optional<std::size_t> hold_finals() {
    while (!passed_.empty() && !stopped()) {
      std::vector<Finalist> finalists = pick_finalists();
      const std::size_t leader = finalists.front().trial;
      if (space_.noisy) time_in_turns(finalists);
      // Without the leader, others have come within the margin.
      if (passed_.contains(leader)) return judge(finalists);
    }
    return std::nullopt;
  }

  [[nodiscard]] std::size_t judge(const std::vector<Finalist>& finalists) const {
    const Finalist& best = *std::ranges::min_element(finalists, {}, [&](const Finalist& f) { return us_of(f.trial); });
    for (const Finalist& stored : finalists) {
      if (trials_[stored.trial].config != space_.incumbent) continue;
      const double noise = std::max(kLeastGain * us_of(stored.trial), best.spread() + stored.spread());
      if (us_of(stored.trial) - us_of(best.trial) <= noise) return stored.trial;
    }
    return best.trial;
  }

  const SearchSpace& space_;
  TrialRunner& runner_;
  const TuneOptions& options_;
  Stopwatch clock_;
  std::size_t threads_;
  Frontier frontier_;
  CompilePool pool_;
  std::size_t total_ = 0;
  std::size_t required_left_ = 0;
  Expectation compile_seconds_;
  Expectation trial_seconds_;
  double best_us_ = kNoRival;
  std::vector<Trial> trials_;
  std::map<std::size_t, Candidate> passed_;  // by trial
};

}  // namespace

SearchResult search(const SearchSpace& space, const CompileVariant& compile, TrialRunner& runner,
                    const TuneOptions& options) {
  return Search(space, compile, runner, options).run();
}

}  // namespace fp4jit
