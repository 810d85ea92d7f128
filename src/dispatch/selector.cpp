#include "dispatch/selector.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>

#include "base/error.hpp"
#include "codegen/variants.hpp"
#include "core/experts.hpp"
#include "core/problem.hpp"
#include "dispatch/bundle.hpp"
#include "dispatch/databases.hpp"
#include "dispatch/live_search.hpp"
#include "os/environment.hpp"
#include "os/log.hpp"
#include "os/paths.hpp"

namespace fp4jit {
namespace {

std::multimap<double, Entry> by_distance_in_rows(const std::vector<Entry>& entries, const Problem& problem) {
  std::multimap<double, Entry> sorted;
  for (const Entry& entry : entries) {
    sorted.emplace(std::abs(std::log1p(entry.key.problem.m) - std::log1p(problem.m)), entry);
  }
  return sorted;
}

constexpr double kDefaultTuneSeconds = 10;
constexpr Patience kPatienceOfACall(10);

std::int64_t next_power_of_two(std::int64_t m) {
  return static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(m)));
}

// Settled before a search, so that its result is not lost to a bad path.
std::filesystem::path first_writable(const std::vector<std::filesystem::path>& paths) {
  std::string reasons;
  for (const std::filesystem::path& path : paths) {
    try {
      update_database(path, [](Database&) {});
      return path;
    } catch (const Error& error) {
      reasons += fmt::format("{}; ", error.what());
    }
  }
  fail(ErrorCode::io, "{}name a writable database for the winner", reasons);
}

}  // namespace

Selector::Selector(const Options& options, Device& device, std::shared_ptr<Compiler> compiler)
    : options_(options),
      device_(device),
      compiler_(std::move(compiler)),
      databases_(load_databases(options, device.info().target)) {
  databases_.emplace(databases_.begin());
  const std::string log = options.miss_log.empty() ? environment("FP4JIT_MISS_LOG").value_or("") : options.miss_log;
  if (!log.empty()) miss_log_.emplace(log);
  if (!tunes_on_miss(options)) return;
  const double seconds = options.tune_seconds ? *options.tune_seconds
                                              : environment_amount("FP4JIT_TUNE_SECONDS").value_or(kDefaultTuneSeconds);
  if (!std::isfinite(seconds) || seconds <= 0) reject("tune_seconds is {}; it must be a number above zero", seconds);
  tune_seconds_ = seconds;
  save_paths_ = save_paths(options);
}

Selection Selector::select(const Problem& problem) {
  const std::shared_lock reading(databases_mutex_);
  return selection_of(choose_config(databases_, problem, device_.info()));
}

void Selector::select_each(const Problem& problem, std::int64_t first_m,
                           const std::function<void(std::int64_t, Selection)>& take) {
  const std::shared_lock reading(databases_mutex_);
  const Chooser chooser(databases_, problem, device_.info());
  for (std::int64_t m = first_m; m <= problem.m; ++m) take(m, selection_of(chooser.at(m)));
}

Selection Selector::selection_of(Choice choice) {
  for (const std::string& stale : choice.stale) warn_once_(stale);
  std::string reason = reason_for(choice);
  return {.config = std::move(choice.config),
          .origin = choice.origin,
          .reason = std::move(reason),
          .miss = choice.origin != Origin::exact || !choice.entry || !timed_here(*choice.entry)};
}

std::vector<Selection> Selector::alternatives(const Problem& problem) {
  std::vector<Selection> selections;
  for (const auto& [distance, entry] : by_distance_in_rows(entries_for_weights(problem), problem)) {
    const bool exact = entry.key == key_of(problem, {.name = entry.key.device, .target = device_.info().target});
    selections.push_back({entry.config, exact ? Origin::exact : Origin::nearest, provenance(entry)});
  }
  for (Config& config : bundled_for_host_layout(problem)) {
    selections.push_back({std::move(config), Origin::nearest, "an entry for the same weights in the GPU's own layout"});
  }
  selections.push_back({heuristic_config(problem, device_.info().target), Origin::heuristic, "the heuristic"});
  return selections;
}

// The nearest M first.
std::vector<Config> Selector::bundled_for_host_layout(const Problem& problem) {
  const Target& target = device_.info().target;
  Problem own = problem;
  own.b_layout = own.b_scale_layout = Layout::native;
  own = resolve_layouts(own, &target);
  std::vector<Config> configs;
  for (const auto& [distance, entry] : by_distance_in_rows(entries_for_weights(own), problem)) {
    const auto twin = for_host_layout(entry);
    if (twin && !why_illegal(problem, twin->config, target)) configs.push_back(twin->config);
  }
  return configs;
}

// Only those whose variant is legal for the problem. Those for exact sums serve fast ones too.
std::vector<Entry> Selector::entries_for_weights(const Problem& problem) {
  const Target& target = device_.info().target;
  const Problem weights = at_m(canonical(problem), 0);
  std::vector<Entry> entries;
  const std::shared_lock reading(databases_mutex_);
  for (const Database& database : databases_) {
    for (const auto& [key, entry] : database.entries()) {
      Problem stored = at_m(key.problem, 0);
      if (stored.accumulate == Accumulate::exact) stored.accumulate = weights.accumulate;
      if (stored == weights && key.arch == target.arch && !why_illegal(problem, entry.config, target)) {
        entries.push_back(entry);
      }
    }
  }
  return entries;
}

bool Selector::timed_here(const Entry& entry) const {
  const DeviceInfo& card = device_.info();
  if (entry.key.compute_units != card.target.compute_units) return false;
  return card.simulated || (entry.source == TimeSource::measured && entry.key.device == card.name);
}

Tuned Selector::tune(const Problem& problem, const TuningOptions& options) {
  const auto path =
      first_writable(options.database.empty() ? save_paths(options_) : std::vector{absolute_path(options.database)});
  const Entry winner = live_search(problem, select(problem).config, device_, *compiler_, options);
  save_entry(path, winner);
  adopt(winner);
  return {to_string(winner.config), winner.us, std::string(name_of(winner.source)), path};
}

std::vector<Entry> Selector::pair(const MoeProblem& layer, const std::string& database) {
  const auto winner_of = [&](const Problem& product) {
    const std::shared_lock reading(databases_mutex_);
    const Choice choice = choose_config(databases_, product, device_.info());
    return choice.origin == Origin::exact ? choice.entry : std::nullopt;
  };
  const auto up = winner_of(products_of(layer).up);
  const auto down = winner_of(products_of(layer).down);
  if (!up || !down) return {};
  std::vector<Entry> entries = live_pairing(layer, {*up, *down}, device_, *compiler_);
  for (const Entry& entry : entries) {
    save_entry(absolute_path(database), entry);
    adopt(entry);
  }
  return entries;
}

void Selector::tune_miss(const Problem& problem, Stream stream) {
  if (!tunes() || problem.m == 0) return;
  const std::int64_t bucket = next_power_of_two(problem.m);
  const auto covers = [&](const Entry& entry) {
    return timed_here(entry) && entry.key.problem.accumulate == problem.accumulate &&
           next_power_of_two(entry.key.problem.m) == bucket;
  };
  if (std::ranges::any_of(entries_for_weights(problem), covers)) return;

  Searches& searches = searches_.get();
  const std::lock_guard lock(searches.mutex);
  if (!searches.tried.insert(key_of(at_m(problem, bucket), device_.info())).second) return;
  log_info("tuning {} for {} s", describe(problem), tune_seconds_);
  try {
    save(live_search(problem, select(problem).config, device_, *compiler_,
                     {.seconds = tune_seconds_, .stream = stream}));
  } catch (const Error& error) {
    log_warning("{} stays untuned: {}", describe(problem), error.what());
  }
}

void Selector::adopt(const Entry& winner) {
  const std::unique_lock writing(databases_mutex_);
  databases_.front().put(winner);
}

void Selector::save(const Entry& winner) {
  adopt(winner);
  std::string reasons;
  for (const auto& path : save_paths_) {
    try {
      return save_entry(path, winner, kPatienceOfACall);
    } catch (const Error& error) {
      reasons += fmt::format("{}; ", error.what());
    }
  }
  log_warning("the winner for {} is kept in memory only: {}name a writable file in FP4JIT_DB",
              describe(winner.key.problem), reasons);
}

void Selector::log_miss(const Problem& problem) {
  if (miss_log_ && problem.m != 0) miss_log_->record(miss_json(key_of(problem, device_.info())));
}

}  // namespace fp4jit
