// The order in which variants are tried. It sees configs, costs and times, and nothing of devices or compilers.
#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "core/config.hpp"

namespace fp4jit {

// Takes turns among three picks: the cost model's next choice, a neighbour of the leaders, and a random variant
// in case the model is wrong about a whole region.
class Frontier {
 public:
  // `ranked` is cheapest first.
  explicit Frontier(std::vector<Config> ranked);

  // Each variant once, then nothing.
  std::optional<Config> next();
  // Takes a variant out of turn, if it is among them.
  void remove(const Config& config);
  void record(const Config& config, double us);

  [[nodiscard]] std::size_t left() const { return open_.size(); }

 private:
  struct Open {
    Config config;
    double rank_penalty = 0;
    double promise = 0;  // the lower, the nearer to a fast variant
  };

  [[nodiscard]] std::size_t cheapest_of_least_tried_family() const;
  [[nodiscard]] std::size_t most_promising() const;
  std::size_t random_pick();

  std::vector<Open> open_;  // stays in the order of cost
  std::map<std::string, int> picks_by_family_;
  std::size_t turn_ = 0;
  bool has_times_ = false;
  std::minstd_rand random_;
};

}  // namespace fp4jit
