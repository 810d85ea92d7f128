#include "db/lookup.hpp"

#include <algorithm>
#include <cmath>
#include <tuple>

#include "codegen/variants.hpp"
#include "core/error.hpp"
#include "core/problem.hpp"

namespace fp4jit {
namespace {

// How far an entry reaches, in doublings. Farther away, the heuristic is the better guess.
constexpr double kReachInM = 2;
constexpr double kReachInWeights = 1;
// Outside this range M hardly changes the winner: one tile is part empty, or the chip is full many times over.
constexpr std::int64_t kLeastDistinctM = 8;
constexpr std::int64_t kMostDistinctM = 4096;
// A winner depends more on its weights' shape than on M, and little on layouts and types.
constexpr double kWeightsFactor = 4;
constexpr double kPerOtherField = 0.25;

double doublings(std::int64_t a, std::int64_t b) {
  return std::log2(static_cast<double>(std::max(a, b)) /
                   static_cast<double>(std::max<std::int64_t>(std::min(a, b), 1)));
}

// 0 for an exact entry, and nothing for one that is out of reach.
std::optional<double> distance(const Key& wanted, const Key& stored) {
  const Problem& a = wanted.problem;
  const Problem& b = stored.problem;
  if (a.op != b.op || activation_of(a) != activation_of(b) || wanted.arch != stored.arch) return std::nullopt;
  const auto distinct = [](std::int64_t m) { return std::clamp(m, kLeastDistinctM, kMostDistinctM); };
  const double in_m = doublings(distinct(a.m), distinct(b.m));
  const double in_n = doublings(a.n * a.l, b.n * b.l);
  const double in_k = doublings(a.k, b.k);
  if (in_m > kReachInM || std::max(in_n, in_k) > kReachInWeights) return std::nullopt;

  const bool others[] = {a.l != b.l,
                         a.a_dtype != b.a_dtype,
                         a.out_dtype != b.out_dtype,
                         a.b_layout != b.b_layout,
                         a.b_scale_layout != b.b_scale_layout,
                         a.a_scale_layout != b.a_scale_layout,
                         a.rule != b.rule,
                         wanted.compute_units != stored.compute_units};
  // A tile tuned for more rows wastes some, while one tuned for fewer reads the weights again.
  const double among_equals = (doublings(a.m + 1, b.m + 1) + (b.m < a.m ? 1 : 0)) / 64;
  return in_m + among_equals + kWeightsFactor * (in_n + in_k) +
         kPerOtherField * static_cast<double>(std::ranges::count(others, true));
}

struct Match {
  double distance = 0;
  bool other_card = false;
  const Entry* entry = nullptr;
  const Database* database = nullptr;
};

std::vector<Match> matches_in_order(std::span<const Database> databases, const Key& wanted) {
  std::vector<Match> matches;
  for (const Database& database : databases) {
    for (const auto& [key, entry] : database.entries()) {
      if (const auto far = distance(wanted, key)) {
        matches.push_back({*far, key.device != wanted.device, &entry, &database});
      }
    }
  }
  std::ranges::stable_sort(matches, {},
                           [](const Match& m) { return std::tuple(m.distance, m.entry->source, m.other_card); });
  return matches;
}

}  // namespace

std::string_view name_of(ChoiceOrigin origin) {
  return origin == ChoiceOrigin::exact ? "exact" : origin == ChoiceOrigin::nearest ? "nearest" : "heuristic";
}

Choice choose_config(std::span<const Database> databases, const Problem& problem, const DeviceInfo& device) {
  Choice choice;
  for (const Match& match : matches_in_order(databases, key_of(problem, device))) {
    const bool exact = match.distance == 0;
    if (const auto why = why_illegal(problem, match.entry->config, device.target)) {
      if (exact) {
        choice.stale.push_back(fmt::format("{}: the entry for {} is stale ({}); tune it again", match.database->name(),
                                           describe(problem), *why));
      }
      continue;
    }
    choice.config = match.entry->config;
    choice.origin = exact ? ChoiceOrigin::exact : ChoiceOrigin::nearest;
    choice.entry = *match.entry;
    choice.database = match.database->name();
    return choice;
  }
  choice.config = heuristic_config(problem, device.target);
  return choice;
}

DeviceInfo card_of(const Entry& entry) {
  DeviceInfo card{.name = entry.key.device,
                  .target = target_for(entry.key.arch),
                  .simulated = entry.source == TimeSource::estimated};
  card.target.compute_units = entry.key.compute_units;
  return card;
}

std::optional<std::string> why_stale(const Entry& entry) {
  try {
    return why_illegal(entry.key.problem, entry.config, card_of(entry).target);
  } catch (const Error& error) {
    return error.what();
  }
}

}  // namespace fp4jit
