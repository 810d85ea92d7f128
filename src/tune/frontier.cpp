#include "tune/frontier.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

namespace fp4jit {
namespace {

// A leader that is this much slower counts as one knob farther away.
constexpr double kSlowdownPerKnob = 0.04;
// The cost model's last choice counts as this many knobs farther than its first.
constexpr double kKnobsPerRanking = 1;
constexpr double kKnobsBetweenFamilies = 4;
constexpr std::size_t kTurnsPerRound = 6;

// Doubling or halving one knob is a distance of 1.
double knob_distance(int a, int b) {
  if (a == b) return 0;
  return 0.5 + 0.5 * std::log2(std::max(a, b) / std::max(0.5, static_cast<double>(std::min(a, b))));
}

double distance(const Config& a, const Config& b) {
  double sum = (a.family == b.family ? 0 : kKnobsBetweenFamilies) + (a.separate == b.separate ? 0 : 1);
  for (const auto knob : {&Config::tile_m, &Config::tile_n, &Config::tile_k, &Config::waves_m, &Config::waves_n,
                          &Config::waves_k, &Config::stages, &Config::split_k}) {
    sum += knob_distance(a.*knob, b.*knob);
  }
  for (const auto& [name, value] : a.extras) sum += knob_distance(value, b.extra(name));
  for (const auto& [name, value] : b.extras) sum += a.extras.contains(name) ? 0 : knob_distance(value, 0);
  return sum;
}

}  // namespace

Frontier::Frontier(std::vector<Config> ranked) {
  const auto count = static_cast<double>(ranked.size());
  for (Config& config : ranked) {
    picks_by_family_[config.family] = 0;
    open_.push_back({std::move(config), kKnobsPerRanking * static_cast<double>(open_.size()) / count,
                     std::numeric_limits<double>::infinity()});
  }
}

std::optional<Config> Frontier::next() {
  if (open_.empty()) return std::nullopt;
  const std::size_t turn = turn_++ % kTurnsPerRound;
  std::size_t index = 0;
  if (turn == kTurnsPerRound - 1) {
    index = random_pick();
  } else if (!has_times_ || turn == 0) {
    index = cheapest_of_least_tried_family();
    ++picks_by_family_[open_[index].config.family];
  } else {
    index = most_promising();
  }
  Config config = std::move(open_[index].config);
  open_.erase(open_.begin() + static_cast<std::ptrdiff_t>(index));
  return config;
}

void Frontier::remove(const Config& config) {
  std::erase_if(open_, [&](const Open& open) { return open.config == config; });
}

void Frontier::record(const Config& config, double us) {
  has_times_ = true;
  const double handicap = std::log(us) / kSlowdownPerKnob;
  for (Open& open : open_) {
    open.promise = std::min(open.promise, handicap + distance(config, open.config) + open.rank_penalty);
  }
}

// Each family has a cost model of its own, so their costs compare worse than those within one.
std::size_t Frontier::cheapest_of_least_tried_family() const {
  const auto picks = [&](const Open& open) { return picks_by_family_.at(open.config.family); };
  return std::ranges::min_element(open_, {}, picks) - open_.begin();
}

std::size_t Frontier::most_promising() const {
  return std::ranges::min_element(open_, {}, &Open::promise) - open_.begin();
}

// The lesser of two draws, which favours the cheaper half.
std::size_t Frontier::random_pick() { return std::min(random_() % open_.size(), random_() % open_.size()); }

}  // namespace fp4jit
