#include "codegen/load.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/arithmetic.hpp"
#include "core/experts.hpp"

namespace fp4jit {
namespace {

double real(std::int64_t value) { return static_cast<double>(value); }

// Of one expert's rows. In a layer it gets one of each token or none, and otherwise each row or not.
struct Share {
  double draws;
  double chance;

  explicit Share(const Problem& problem)
      : draws(is_routed(problem) ? real(problem.m) : expected_rows(problem)),
        chance(std::min(real(is_routed(problem) ? problem.topk : 1) / real(problem.experts), 1.0)) {}

  [[nodiscard]] double mean() const { return draws * chance; }
  [[nodiscard]] double deviation() const { return std::sqrt(mean() * (1 - chance)); }
  [[nodiscard]] double chance_of_any() const { return 1 - std::pow(1 - chance, draws); }

  [[nodiscard]] double chance_of_more_than(double rows) const {
    if (rows >= draws) return 0;
    return std::erfc((rows + 0.5 - mean()) / (std::numbers::sqrt2 * deviation() + 1e-9)) / 2;
  }
};

}  // namespace

double expected_rows(const Problem& problem) {
  return real(grouped_rows(problem, problem.m)) / (problem.grouping == Grouping::masked ? 2 : 1);
}

std::int64_t expected_row_tiles(const Problem& problem, int tile_rows) {
  if (!is_grouped(problem)) return ceil_div(problem.m, tile_rows);
  if (tile_rows == 1 || skips_sorting(problem, problem.m)) return std::max(std::llround(expected_rows(problem)), 1LL);
  const Share share(problem);
  // Where the rows vary by more than a tile, an expert's last tile is half full.
  double tiles = share.mean() / tile_rows + (tile_rows - 1.0) / (2 * tile_rows);
  if (share.deviation() < tile_rows) {
    constexpr int kUncertainTiles = 10;
    const double certain = std::max(std::floor((share.mean() - 4 * share.deviation()) / tile_rows), 0.0);
    tiles = share.chance_of_any() + certain;
    for (int more = 1; more <= kUncertainTiles; ++more)
      tiles += share.chance_of_more_than((certain + more) * tile_rows);
  }
  return std::max(std::llround(tiles * real(problem.experts)), 1LL);
}

double row_tile_deviation(const Problem& problem, int tile_rows) {
  if (!is_grouped(problem) || tile_rows == 1 || skips_sorting(problem, problem.m)) return 0;
  // Each expert has one tile more or not. More rows for one are fewer for the others, which halves the variance.
  const double more = std::fmod(real(expected_row_tiles(problem, tile_rows)) / real(problem.experts), 1.0);
  return std::sqrt(real(problem.experts) * more * (1 - more) / 2);
}

double expected_rounds(const Problem& problem, int tile_rows, double share_of_round) {
  const double tiles = real(expected_row_tiles(problem, tile_rows));
  const double rounds = tiles * share_of_round;
  if (!is_grouped(problem) || tile_rows == 1 || skips_sorting(problem, problem.m)) return std::ceil(rounds);
  const double deviation = share_of_round * row_tile_deviation(problem, tile_rows);
  if (deviation > 0.5) return rounds + 0.5;
  const double certain = std::max(std::floor(rounds) - 1, 1.0);
  double mean = certain;
  for (int further = 0; further < 4; ++further) {
    mean += std::erfc((certain + further + 1e-6 - rounds) / (std::numbers::sqrt2 * deviation + 1e-9)) / 2;
  }
  return mean;
}

double expected_matrices(const Problem& problem) {
  return is_grouped(problem) ? real(problem.experts) * Share(problem).chance_of_any() : real(problem.l);
}

std::int64_t rows_of_one_matrix(const Problem& problem) {
  if (!is_grouped(problem)) return problem.m;
  if (skips_sorting(problem, problem.m)) return 1;
  const Share share(problem);
  return std::clamp<std::int64_t>(std::llround(std::ceil(share.mean() + 2.5 * share.deviation())), 1,
                                  std::max<std::int64_t>(problem.m, 1));
}

}  // namespace fp4jit
