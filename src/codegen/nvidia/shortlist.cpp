#include "codegen/nvidia/shortlist.hpp"

#include <algorithm>
#include <utility>

#include "codegen/nvidia/knobs.hpp"
#include "codegen/spans.hpp"

namespace fp4jit::nvidia {

std::vector<int> grouped_heights(const Problem& problem, const std::vector<int>& legal) {
  constexpr std::size_t kHeights = 5;
  // Widening a tile's weights takes about as long as multiplying them by this many rows.
  constexpr int kRowsPerWidening = 40;
  std::vector<std::pair<std::int64_t, int>> ranked;
  for (const int height : legal) {
    ranked.emplace_back(expected_row_tiles(problem, height) * (height + kRowsPerWidening), height);
    if (height >= rows_of_one_matrix(problem)) break;
  }
  std::ranges::sort(ranked);
  std::vector<int> heights;
  for (const auto& [work, height] : ranked) {
    if (heights.size() < kHeights && work <= 2 * ranked.front().first) heights.push_back(height);
  }
  return heights;
}

void set_split(Config& config, int split, const Target& target) {
  config.split_k = split;
  config.set_extra(kClusterKnob.name,
                   split > 1 && split <= kMaxCluster && target.clusters_that_fit.at(split) > 0 ? 1 : 0);
}

std::vector<Config> shortlist(const Family& family, const Problem& problem, const Target& target,
                              std::vector<Config> configs) {
  constexpr std::size_t kShortlist = 110;
  constexpr std::size_t kInEveryLaunchMode = 20;
  const bool overlaps = target.features.dependent_launch;
  std::vector<std::pair<double, std::size_t>> ranked;
  for (std::size_t index = 0; index < configs.size(); ++index) {
    configs[index].set_extra(kOverlapKnob.name, overlaps ? 2 : 0);
    const Variant variant{problem, configs[index], target};
    if (!holds_whole_spans(problem, configs[index].tile_n)) continue;
    if (!family.why_illegal(variant)) ranked.emplace_back(family.cost_us(variant), index);
  }
  std::ranges::sort(ranked);

  std::vector<Config> kept;
  for (std::size_t rank = 0; rank < std::min(ranked.size(), kShortlist); ++rank) {
    Config& config = configs[ranked[rank].second];
    kept.push_back(config);
    if (!overlaps) continue;
    config.set_extra(kOverlapKnob.name, 1);
    kept.push_back(config);
    // Waiting for the exit pays only where the successor is small, as fp4jit_prepare is.
    config.set_extra(kOverlapKnob.name, config.separate ? 3 : 0);
    if (rank < kInEveryLaunchMode) kept.push_back(config);
  }
  return kept;
}

}  // namespace fp4jit::nvidia
