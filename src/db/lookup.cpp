#include "db/lookup.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>
#include <tuple>

#include "base/error.hpp"
#include "codegen/registry.hpp"
#include "codegen/variants.hpp"
#include "core/problem.hpp"
#include "core/problem_fields.hpp"

namespace fp4jit {
namespace {

// How far an entry reaches, as a factor. Farther away, the heuristic is the better guess.
constexpr std::int64_t kReachInM = 4;
constexpr std::int64_t kReachInWeights = 2;
// Outside this range M hardly changes the winner: one tile is part empty, or the chip is full many times over.
// Experts share the rows, so for them every M is distinct.
constexpr std::int64_t kLeastDistinctM = 8;
constexpr std::int64_t kMostDistinctM = 4096;
// A winner depends more on its weights' shape than on M, and little on layouts and types.
constexpr double kWeightsFactor = 4;
constexpr double kPerOtherField = 0.25;
constexpr double kToleratedLoss = 1.05;

double doublings(std::int64_t a, std::int64_t b) {
  return std::log2(static_cast<double>(std::max(a, b)) /
                   static_cast<double>(std::max<std::int64_t>(std::min(a, b), 1)));
}

bool within(std::int64_t factor, std::int64_t a, std::int64_t b) { return a <= factor * b && b <= factor * a; }

// Both distances are 0 for an exact entry, and nothing for one that is out of reach.
std::optional<double> distance_in_m(const Problem& problem, std::int64_t stored) {
  const std::int64_t wanted = problem.m;
  const auto distinct = [&](std::int64_t m) {
    return is_grouped(problem) ? std::max<std::int64_t>(m, 1) : std::clamp(m, kLeastDistinctM, kMostDistinctM);
  };
  if (!within(kReachInM, distinct(wanted), distinct(stored))) return std::nullopt;
  // A tile tuned for more rows wastes some, while one tuned for fewer reads the weights again.
  const double among_equals = (doublings(wanted + 1, stored + 1) + (stored < wanted ? 1 : 0)) / 64;
  return doublings(distinct(wanted), distinct(stored)) + among_equals;
}

std::optional<double> distance_in_the_rest(const Key& wanted, const Key& stored) {
  const Problem& a = wanted.problem;
  const Problem& b = stored.problem;
  if (!within(kReachInWeights, a.n * a.l, b.n * b.l) || !within(kReachInWeights, a.k, b.k)) return std::nullopt;
  if (a_encoding_of(a) != a_encoding_of(b) || wanted.arch != stored.arch) return std::nullopt;
  // Entries for exact sums serve fast ones too, since their variants keep the tighter bound.
  if (a.accumulate == Accumulate::exact && b.accumulate != Accumulate::exact) return std::nullopt;
  // Another layer's winners would add compiles to those of the heuristic.
  if (is_grouped(a) && (a.n != b.n || a.k != b.k)) return std::nullopt;

  bool serves = true;
  int others = wanted.compute_units != stored.compute_units ? 1 : 0;
  for_each_field([&](const auto& field) {
    if (field.of(a) == field.of(b)) return;
    if (field.match == FieldMatch::exact) serves = false;
    if (field.match == FieldMatch::loose) ++others;
  });
  if (!serves) return std::nullopt;
  return kWeightsFactor * (doublings(a.n * a.l, b.n * b.l) + doublings(a.k, b.k)) + kPerOtherField * others;
}

double cost_over_heuristic(const Problem& problem, const Config& config, const Target& target) {
  return rank_cost(problem, config, target) / rank_cost(problem, heuristic_config(problem, target), target);
}

// For dense products of many rows, NVIDIA's model errs less than a winner loses at another power of two of M.
bool may_be_misjudged(const Problem& home, const Problem& problem, const Target& target) {
  constexpr std::int64_t kManyRows = 512;
  const auto octave = [](std::int64_t m) { return std::bit_ceil(static_cast<std::uint64_t>(m)); };
  return target.vendor != Vendor::nvidia || is_grouped(problem) || problem.m < kManyRows ||
         octave(problem.m) == octave(home.m);
}

// A winner for exact sums never met the FP8 variants. Where the model prefers one of those, such winners have lost.
bool lacks_rivals(const Problem& home, const Problem& problem, const Target& target) {
  return home.accumulate != problem.accumulate && !is_grouped(problem) &&
         find_family(heuristic_config(problem, target).family, target)->folds_scales();
}

// Tiles that fill the chip once for one problem can need a second round for its neighbour. The cost model sees that.
// What it holds against the variant on the problem where it won does not count.
bool carries_over(const Entry& entry, const Problem& problem, const Target& target) {
  const Problem& home = entry.key.problem;
  if (lacks_rivals(home, problem, target)) return false;
  const double here = cost_over_heuristic(problem, entry.config, target);
  if (here <= kToleratedLoss) return true;
  return may_be_misjudged(home, problem, target) && !why_illegal(home, entry.config, target) &&
         here <= kToleratedLoss * cost_over_heuristic(home, entry.config, target);
}

// Cards of one name can differ in how many clusters run at once, so a winner may need one more round on this one.
bool fits_card(const Config& config, const Problem& problem, const Target& target) {
  const Target usual = with_compute_units(target, target.compute_units);
  if (usual == target || why_illegal(problem, config, usual)) return true;
  // Well above the model's errors, since the entry may have been measured on this very card.
  constexpr double kCliff = 1.25;
  return rank_cost(problem, config, target) <= kCliff * rank_cost(problem, config, usual) ||
         cost_over_heuristic(problem, config, target) <= kCliff;
}

}  // namespace

std::string provenance(const Entry& entry) {
  return fmt::format("the entry for {} {}, {:.2f} us {} {} {} ({} compute units)", describe(entry.key.problem),
                     fields_text(entry.key.problem), entry.us, name_of(entry.source),
                     entry.source == TimeSource::measured ? "on" : "for", entry.key.device, entry.key.compute_units);
}

std::string reason_for(const Choice& choice) {
  if (!choice.entry) return "no database has a near entry that suits this problem, so the cost model chose";
  return fmt::format("{}, {}", provenance(*choice.entry),
                     choice.database.empty() ? "tuned by this handle" : "in " + choice.database);
}

Choice choose_config(std::span<const Database> databases, const Problem& problem, const DeviceInfo& device) {
  return Chooser(databases, problem, device).at(problem.m);
}

Chooser::Chooser(std::span<const Database> databases, const Problem& problem, const DeviceInfo& device)
    : problem_(problem), target_(device.target) {
  const Key wanted = key_of(problem, device);
  for (const Database& database : databases) {
    for (const auto& [key, entry] : database.entries()) {
      if (const auto far = distance_in_the_rest(wanted, key)) {
        matches_.push_back({key.problem.m, *far, entry.source, key.device != wanted.device, &entry, &database});
      }
    }
  }
}

Choice Chooser::at(std::int64_t m) const {
  const Problem problem = at_m(problem_, m);
  // Equal ranks keep the order of the databases.
  std::multimap<std::tuple<double, TimeSource, bool>, Match> in_reach;
  for (const Match& match : matches_) {
    if (const auto far = distance_in_m(problem, match.m)) {
      in_reach.emplace(std::tuple(match.distance + *far, match.source, match.other_card), match);
    }
  }

  Choice choice;
  for (const auto& [rank, match] : in_reach) {
    const bool exact = std::get<double>(rank) == 0;
    auto why = why_illegal(problem, match.entry->config, target_);
    if (!why && !fits_card(match.entry->config, problem, target_)) why = "this card runs too few clusters at once";
    if (why) {
      if (exact) {
        choice.stale.push_back(fmt::format("{}: the entry for {} is stale ({}); tune it again", match.database->name(),
                                           describe(problem), *why));
      }
      continue;
    }
    if (!exact && !carries_over(*match.entry, problem, target_)) {
      // Another M of the same weights may suit, and may need no compile of its own.
      const Problem& home = match.entry->key.problem;
      if (home.n == problem.n && home.k == problem.k) continue;
      break;
    }
    choice.config = match.entry->config;
    choice.origin = exact ? Origin::exact : Origin::nearest;
    choice.entry = *match.entry;
    choice.database = match.database->name();
    return choice;
  }
  choice.config = heuristic_config(problem, target_);
  return choice;
}

DeviceInfo card_of(const Entry& entry) {
  DeviceInfo card{.name = entry.key.device,
                  .target = with_compute_units(target_for(entry.key.arch), entry.key.compute_units),
                  .simulated = entry.source == TimeSource::estimated};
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
