#include "codegen/variants.hpp"

#include <algorithm>
#include <array>
#include <limits>
#include <mutex>

#include "base/error.hpp"
#include "codegen/conversion.hpp"
#include "codegen/registry.hpp"
#include "codegen/spans.hpp"
#include "core/experts.hpp"
#include "os/fork.hpp"

namespace fp4jit {
namespace {

constexpr int kMaxThreads = 1024;

std::string no_such_family(const Config& config, const Target& target) {
  std::string known;
  for (const Family* family : families_for(target)) known += fmt::format(" {}", family->name());
  return fmt::format("{} has no kernel family '{}'; it has:{}", target.arch, config.family, known);
}

std::optional<std::string> why_knobs_illegal(const Family& family, const Config& config, const Target& target) {
  for (const int knob : {config.tile_m, config.tile_n, config.tile_k, config.stages, config.split_k}) {
    if (knob < 1 || knob > kMaxKnob) return fmt::format("tile, stages and split must be from 1 to {}", kMaxKnob);
  }
  for (const int waves : {config.waves_m, config.waves_n, config.waves_k}) {
    if (waves < 1 || waves > kMaxWavesPerAxis) return fmt::format("waves must be from 1 to {}", kMaxWavesPerAxis);
  }
  if (config.waves() * target.wave_size > kMaxThreads) {
    return fmt::format("{} waves exceed a workgroup's {} threads", config.waves(), kMaxThreads);
  }
  const auto knobs = family.extra_knobs();
  for (const auto& [name, value] : config.extras) {
    const auto knob = std::ranges::find(knobs, name, &ExtraKnob::name);
    if (knob == knobs.end()) return fmt::format("the family {} has no knob '{}'", family.name(), name);
    if (value < 0 || value > knob->most) return fmt::format("{} must be from 0 to {}", name, knob->most);
  }
  return std::nullopt;
}

std::optional<std::string> why_layouts_illegal(const Family& family, const Problem& seen, const Target& target) {
  for (const Layout layout : {seen.b_layout, seen.b_scale_layout, seen.a_scale_layout}) {
    if (family.reads(layout)) continue;
    return fmt::format("the family {} cannot read the layout {}; repack to native for {}", family.name(),
                       name_of(layout), target.arch);
  }
  return std::nullopt;
}

bool suits(const Family& family, const Problem& problem) {
  return !family.folds_scales() || can_fold_scales(canonical(problem));
}

std::optional<std::string> why_extras_illegal(const Problem& seen, const Config& config) {
  if (is_converted_beforehand(seen) && config.separate) return "A is converted beforehand anyway; use quant=fused";
  if (!holds_whole_spans(seen, config.tile_n)) {
    return fmt::format("its activation needs tile N to be a multiple of {}", span_columns(seen));
  }
  return std::nullopt;
}

std::optional<std::string> why_launch_illegal(const Program& program, const Problem& problem) {
  const TileCount count = is_grouped(problem)
                              ? program.with_row_tiles(most_row_tiles(problem, problem.m, program.rows_per_tile))
                              : program.tiles_at(problem.m);
  for (const Step& step : program.steps) {
    // HIP counts a grid's threads in 32 bits, and the scheduler its tiles.
    if (const std::int64_t groups = step.groups.at(count);
        groups > std::numeric_limits<std::uint32_t>::max() / kMaxThreads) {
      return fmt::format("its grid of {} workgroups is too large; use larger tiles", groups);
    }
  }
  constexpr std::int64_t kCounters = kCounterBytes / sizeof(std::uint32_t);
  if (const std::int64_t needed = program.counters.at(count) * problem.l; needed > kCounters) {
    return fmt::format("it needs {} counters to add split sums, and there are {}; split K less", needed, kCounters);
  }
  return std::nullopt;
}

std::vector<Config> ranked_proposals(const Problem& problem, const Target& target) {
  const Problem nonempty = at_m(problem, std::max<std::int64_t>(problem.m, 1));
  std::vector<std::pair<double, Config>> ranked;
  for (const Family* family : families_for(target)) {
    if (!suits(*family, problem)) continue;
    for (Config& config : family->propose(oriented(nonempty, target, *family), target)) {
      if (why_illegal(nonempty, config, target)) continue;
      const double cost = rank_cost(nonempty, config, target);
      ranked.emplace_back(cost, std::move(config));
    }
  }
  std::ranges::sort(ranked);
  std::vector<Config> configs;
  for (auto& [cost, config] : ranked) {
    if (configs.empty() || configs.back() != config) configs.push_back(std::move(config));
  }
  return configs;
}

// The heuristic chooses once for all M above one of these and up to the next. The last serves every larger M too.
constexpr std::array<std::int64_t, 18> kBuckets{1,   8,   16,  32,  48,   64,   96,   128,  192,
                                                256, 384, 512, 768, 1024, 1536, 2048, 4096, 8192};

// A layer compiles two products for each.
constexpr std::array<std::int64_t, 12> kRoutedBuckets{1, 4, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096, 8192};
// Experts share the rows, which are several for each token.
constexpr std::array<std::int64_t, 14> kOffsetsBuckets{8,    16,   32,   64,   128,   256,   512,
                                                       1024, 2048, 4096, 8192, 16384, 32768, 65536};

std::span<const std::int64_t> buckets_of(const Problem& problem) {
  if (is_routed(problem)) return kRoutedBuckets;
  if (problem.grouping == Grouping::offsets) return kOffsetsBuckets;
  return kBuckets;
}

std::int64_t bucket_of(const Problem& problem) {
  const auto buckets = buckets_of(problem);
  return *std::lower_bound(buckets.begin(), buckets.end() - 1, problem.m);
}

// A variant that just fills the chip at a bucket's top may take as long at its bottom. Among those that are nearly the
// cheapest at the top, this finds the cheapest throughout.
Config steadiest(const std::vector<Config>& ranked, const Problem& top, const Target& target) {
  constexpr double kNearly = 1.02;
  constexpr int kSamples = 4;
  const auto buckets = buckets_of(top);
  const auto bucket = std::ranges::find(buckets, top.m);
  const std::int64_t width = top.m - (bucket == buckets.begin() ? 0 : *(bucket - 1));
  const double least = rank_cost(top, ranked.front(), target);
  const auto end = std::ranges::find_if(
      ranked, [&](const Config& config) { return rank_cost(top, config, target) > kNearly * least; });
  return *std::ranges::min_element(ranked.begin(), end, {}, [&](const Config& config) {
    double product = 1;
    for (int sample = 0; sample < kSamples; ++sample)
      product *= rank_cost(at_m(top, top.m - width * sample / kSamples), config, target);
    return product;
  });
}

// Ranking takes milliseconds, and a server asks about thousands of M in the same bucket.
std::optional<Config> cheapest_remembered(const Problem& problem, const Target& target) {
  struct Choice {
    Problem problem;
    Target target;
    Config config;
  };
  constexpr std::size_t kRemembered = 256;
  const ForkGuard guard;
  static Mutex mutex;
  static std::vector<Choice> choices;

  const std::scoped_lock lock(mutex);
  for (const Choice& choice : choices) {
    if (choice.problem == problem && choice.target == target) {
      return choice.config;
    }
  }
  const std::vector<Config> ranked = ranked_proposals(problem, target);
  if (ranked.empty()) return std::nullopt;
  if (choices.size() == kRemembered) choices.clear();
  choices.push_back({problem, target, steadiest(ranked, problem, target)});
  return choices.back().config;
}

}  // namespace

std::optional<std::string> why_illegal(const Problem& problem, const Config& config, const Target& target) {
  const Family* family = find_family(config.family, target);
  if (family == nullptr) return no_such_family(config, target);
  if (auto why = why_knobs_illegal(*family, config, target)) return why;
  if (is_swapped(problem) && config.separate) return "with N = 1 there is one row to prepare; use quant=fused";
  if (!suits(*family, problem)) {
    return fmt::format("the family {} is for mxfp4 with fast sums, and for mxfp4-w4a8 under the rules token and static",
                       family->name());
  }
  const Problem seen = oriented(problem, target, *family);
  if (auto why = why_extras_illegal(seen, config)) return why;
  if (auto why = why_layouts_illegal(*family, seen, target)) return why;
  if (auto why = family->why_illegal({seen, config, target})) return why;
  return why_launch_illegal(program_of(*family, problem, config, target), problem);
}

void require_legal(const Problem& problem, const Config& config, const Target& target) {
  if (const auto why = why_illegal(problem, config, target)) {
    reject("the config {} is illegal for {} on {}: {}", to_string(config), describe(problem), target.arch, *why);
  }
}

double rank_cost(const Problem& problem, const Config& config, const Target& target) {
  const Problem nonempty = at_m(problem, std::max<std::int64_t>(problem.m, 1));
  const Family& family = *find_family(config.family, target);
  const Problem seen = oriented(nonempty, target, family);
  return conversion_us(family, nonempty, target) + family.cost_us({seen, config, target});
}

std::vector<Config> candidates(const Problem& problem, const Target& target) {
  std::vector<Config> configs = ranked_proposals(problem, target);
  if (!configs.empty()) return configs;
  const Family& family = *families_for(target).front();
  const auto why = why_layouts_illegal(family, oriented(problem, target, family), target);
  fail(ErrorCode::unsupported, "no kernel on {} can compute {}; {}", target.arch, describe(problem),
       why.value_or("split it along M or N"));
}

Config heuristic_config(const Problem& problem, const Target& target) {
  const Problem bucket = at_m(canonical(problem), bucket_of(problem));
  const auto config = cheapest_remembered(bucket, target);
  if (config && !why_illegal(problem, *config, target)) return *config;
  // A grid or the split-K counters can overflow at one of the two M alone.
  return candidates(problem, target).front();
}

}  // namespace fp4jit
