#include "lib/cost_fit.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <deque>
#include <functional>
#include <regex>

#include "base/error.hpp"
#include "base/hash.hpp"
#include "codegen/cdna/cdna_family.hpp"
#include "codegen/conversion.hpp"
#include "codegen/nvidia/nvidia_family.hpp"
#include "codegen/registry.hpp"
#include "codegen/variants.hpp"
#include "lib/least_squares.hpp"
#include "lib/shapes/readers.hpp"
#include "lib/shapes/timings.hpp"
#include "tune/statistics.hpp"

namespace fp4jit {
namespace {

template <typename Prices>
using PriceList = std::array<double, sizeof(Prices) / sizeof(double)>;

constexpr int kIterations = 40;
// Of the error that all of a problem's variants share, which changes no choice.
constexpr double kForgivenShare = 0.8;
// A variant that is this much slower than the best counts half.
constexpr double kHalfWeightLoss = 0.25;
// Keeps a price that few trials speak of near its start.
constexpr double kPriorWeight = 0.1;

using PriceRange = std::pair<std::size_t, std::size_t>;

// On NVIDIA GPUs, grouped products and FP8 tensor cores have prices of their own, and no say in the others.
PriceRange own_prices(const Contest& contest) {
  using nvidia::Prices;
  constexpr std::size_t kEach = sizeof(double);
  if (contest.target.vendor == Vendor::amd) return {0, sizeof(cdna::Prices) / kEach};
  if (has_fp8_bound(contest.problem)) return {offsetof(Prices, fp8_widen) / kEach, offsetof(Prices, cluster) / kEach};
  return {is_grouped(contest.problem) ? offsetof(Prices, listing) / kEach : 0, sizeof(Prices) / kEach};
}

template <typename Prices>
std::function<double(const Prices&)> model_of(const Family& family, const Variant& variant) {
  if constexpr (std::is_same_v<Prices, cdna::Prices>) {
    return [&own = dynamic_cast<const cdna::CdnaFamily&>(family), variant](const Prices& prices) {
      return own.priced_us(variant, prices);
    };
  } else {
    return [model = dynamic_cast<const nvidia::NvidiaFamily&>(family).cost_model(variant)](const Prices& prices) {
      return model.us(prices);
    };
  }
}

// A contest with its variants' models.
template <typename Prices>
class Modelled {
 public:
  explicit Modelled(const Contest& contest) : own_prices_(own_prices(contest)) {
    for (const auto& [config, us] : contest.us) {
      const Family& family = *find_family(config.family, contest.target);
      const Problem& seen = seen_.try_emplace(&family, oriented(contest.problem, contest.target, family)).first->second;
      models_.push_back(model_of<Prices>(family, {seen, config, contest.target}));
      conversion_us_.push_back(conversion_us(family, contest.problem, contest.target));
      us_.push_back(us);
    }
    best_us_ = std::ranges::min(us_);
  }
  Modelled(const Modelled&) = delete;
  Modelled& operator=(const Modelled&) = delete;
  ~Modelled() = default;

  // `start`, but for the prices that this contest has a say in.
  [[nodiscard]] Prices with_own(const std::vector<double>& values, PriceList<Prices> start) const {
    for (std::size_t i = own_prices_.first; i < own_prices_.second; ++i) start.at(i) = values[i];
    return std::bit_cast<Prices>(start);
  }

  [[nodiscard]] std::vector<double> log_errors(const Prices& prices) const {
    std::vector<double> errors(us_.size());
    for (std::size_t i = 0; i < us_.size(); ++i) errors[i] = std::log(modelled_us(i, prices) / us_[i]);
    return errors;
  }

  void add_weighted_errors(const Prices& prices, std::vector<double>& all) const {
    const std::vector<double> errors = log_errors(prices);
    double shared = 0;
    double weights = 0;
    for (std::size_t i = 0; i < errors.size(); ++i) {
      shared += weight(i) * errors[i];
      weights += weight(i);
    }
    for (std::size_t i = 0; i < errors.size(); ++i) {
      const double error = errors[i] - kForgivenShare * shared / weights;
      // A slow variant that looks fast may be chosen; one that looks slower still does no harm.
      all.push_back(error * (error < 0 ? std::sqrt(weight(i)) : weight(i)));
    }
  }

  [[nodiscard]] double loss(const Prices& prices) const {
    std::size_t first = 0;
    for (std::size_t i = 1; i < us_.size(); ++i)
      first = modelled_us(i, prices) < modelled_us(first, prices) ? i : first;
    return us_[first] / best_us_;
  }

 private:
  [[nodiscard]] double modelled_us(std::size_t variant, const Prices& prices) const {
    return conversion_us_[variant] + models_[variant](prices);
  }

  [[nodiscard]] double weight(std::size_t variant) const {
    return 1 / (1 + (us_[variant] / best_us_ - 1) / kHalfWeightLoss);
  }

  PriceRange own_prices_;
  std::map<const Family*, Problem> seen_;
  std::vector<double> conversion_us_;
  std::vector<std::function<double(const Prices&)>> models_;
  std::vector<double> us_;
  double best_us_ = 0;
};

template <typename Prices>
Prices prices_of(const std::vector<double>& values) {
  PriceList<Prices> list{};
  std::ranges::copy(values, list.begin());
  return std::bit_cast<Prices>(list);
}

Columns trial_columns() {
  Columns columns = shape_columns();
  columns.texts = {"arch", "compute_units", "config", "outcome", "source", "memory_gb_per_s"};
  columns.optional.insert(columns.optional.end(), {"us", "device", "finalist", "winner", "error"});
  return columns;
}

}  // namespace

std::vector<std::string> add_trials(std::string bytes, const std::string& name, std::vector<Contest>& contests) {
  std::vector<std::string> illegal;
  std::vector<std::string> notes = read_table(std::move(bytes), name, trial_columns(), [&](const Row& row) {
    Target target = target_for(row.at("arch"));
    if (!contests.empty() && contests.front().target.vendor != target.vendor) {
      reject("this time is for {}, and earlier ones are for {}; fit one vendor's at a time", target.arch,
             contests.front().target.arch);
    }
    if (!contests.empty() && contests.front().source != row.at("source")) {
      reject("this time is {}, and earlier ones are {}; fit one kind at a time", excerpt(row.at("source")),
             excerpt(contests.front().source));
    }
    if (row.at("outcome") != "ok") return;
    if (!row.contains("us")) reject("a variant that passed has no time");
    target = with_compute_units(
        target, static_cast<int>(std::clamp<std::int64_t>(parse_size(row.at("compute_units")), 1, kMaxKnob)));
    target.bytes_per_us = 1000 * static_cast<double>(std::max<std::int64_t>(parse_size(row.at("memory_gb_per_s")), 1));
    const Problem problem = make_problem(shape_from_row(row), {});
    const Config config = parse_config(row.at("config"));
    if (const auto why = why_illegal(problem, config, target)) {
      illegal.push_back(fmt::format("{}: skipped {} for {}: {}", name, to_string(config), describe(problem), *why));
      return;
    }
    // A problem's trials follow each other, so the search starts at the end.
    const auto is_own = [&](const Contest& other) { return other.problem == problem && other.target == target; };
    const auto found = std::find_if(contests.rbegin(), contests.rend(), is_own);
    Contest& contest =
        found != contests.rend() ? *found : contests.emplace_back(Contest{problem, target, {}, row.at("source")});
    contest.us[config] = parse_time(row.at("us"));
  });
  notes.insert(notes.end(), illegal.begin(), illegal.end());
  return notes;
}

bool is_held_out(const Problem& problem) {
  return hash_words({static_cast<std::uint64_t>(problem.n), static_cast<std::uint64_t>(problem.k)}) % 4 == 0;
}

template <typename Prices>
Prices fit_prices(const std::vector<Contest>& contests, const Prices& start) {
  const std::deque<Modelled<Prices>> modelled(contests.begin(), contests.end());
  const auto first = std::bit_cast<PriceList<Prices>>(start);
  const auto errors_of = [&](const std::vector<double>& values) {
    std::vector<double> errors;
    for (const auto& contest : modelled) contest.add_weighted_errors(contest.with_own(values, first), errors);
    for (std::size_t i = 0; i < values.size(); ++i) errors.push_back(kPriorWeight * std::log(values[i] / first.at(i)));
    return errors;
  };
  return prices_of<Prices>(fit_constants({first.begin(), first.end()}, errors_of, kIterations));
}

template <typename Prices>
FitQuality judge_prices(const std::vector<Contest>& contests, const Prices& prices) {
  FitQuality quality;
  std::vector<double> errors;
  for (const Contest& contest : contests) {
    const Modelled<Prices> modelled(contest);
    for (const double error : modelled.log_errors(prices)) errors.push_back(std::expm1(std::abs(error)));
    const double loss = modelled.loss(prices);
    quality.mean_loss *= std::pow(loss, 1.0 / static_cast<double>(contests.size()));
    quality.worst_loss = std::max(quality.worst_loss, loss);
  }
  quality.median_error = median(errors);
  return quality;
}

template <typename Prices>
std::string with_prices(const std::string& header, const Prices& prices) {
  const std::regex member(R"((\n  double \w+ = )[^;]+)");
  const auto values = std::bit_cast<PriceList<Prices>>(prices);
  const std::sregex_iterator first(header.begin(), header.end(), member);
  if (const auto count = std::distance(first, {}); count != std::ssize(values)) {
    fail(ErrorCode::bad_file, "the header has {} prices, and this build {}; name its own prices.hpp", count,
         values.size());
  }
  std::string text;
  std::size_t copied = 0;
  auto match = first;
  for (const double value : values) {
    const std::size_t number = match->position() + match->length(1);
    text += header.substr(copied, number - copied) +
            (value < 100 ? fmt::format("{:.3g}", value) : fmt::format("{:.0f}", value));
    copied = match->position() + match->length();
    ++match;
  }
  return text + header.substr(copied);
}

template cdna::Prices fit_prices(const std::vector<Contest>&, const cdna::Prices&);
template FitQuality judge_prices(const std::vector<Contest>&, const cdna::Prices&);
template std::string with_prices(const std::string&, const cdna::Prices&);
template nvidia::Prices fit_prices(const std::vector<Contest>&, const nvidia::Prices&);
template FitQuality judge_prices(const std::vector<Contest>&, const nvidia::Prices&);
template std::string with_prices(const std::string&, const nvidia::Prices&);

}  // namespace fp4jit
