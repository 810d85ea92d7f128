#include "lib/cost_fit.hpp"

#include <fmt/core.h>

#include "codegen/cdna/cdna_family.hpp"
#include "codegen/nvidia/nvidia_family.hpp"
#include "codegen/registry.hpp"
#include "codegen/variants.hpp"
#include "core/experts.hpp"
#include "support/test.hpp"

namespace fp4jit {
namespace {

using Catch::Contains;

std::vector<Contest> contests_under(const nvidia::Prices& prices, std::int64_t n) {
  std::vector<Contest> contests;
  for (const std::int64_t m : {1, 48, 512}) {
    Contest& contest = contests.emplace_back(Contest{{.m = m, .n = n, .k = 4096}, target_for("sm_90"), {}});
    for (const Config& config : candidates(contest.problem, contest.target)) {
      const auto& family = dynamic_cast<const nvidia::NvidiaFamily&>(*find_family(config.family, contest.target));
      contest.us[config] = family.cost_model({contest.problem, config, contest.target}).us(prices);
    }
  }
  return contests;
}

std::string trials(std::string_view arch, std::string_view source) {
  return fmt::format(
      "op,m,n,k,arch,compute_units,config,outcome,source,us,memory_gb_per_s\n"
      "mxfp4,4,64,512,{0},132,\"mma:tile=4x16x512\",ok,{1},2.5,4620\n"
      "mxfp4,4,64,512,{0},132,\"mma:tile=4x32x512\",wrong,{1},,4620\n"
      "mxfp4,4,64,512,{0},132,\"retired:tile=4x16x512\",ok,{1},2,4620\n",
      arch, source);
}

TEST_CASE("a fit learns another card's prices, and they hold on other weights") {
  nvidia::Prices card;
  card.launch *= 2;
  card.widen *= 1.8;
  card.wgmma_tokens *= 1.5;
  const std::vector<Contest> left_out = contests_under(card, 3072);
  CHECK(judge_prices(left_out, nvidia::Prices{}).median_error > 0.1);
  const FitQuality fitted = judge_prices(left_out, fit_prices(contests_under(card, 5120), nvidia::Prices{}));
  CHECK(fitted.median_error < 0.03);
  CHECK(fitted.mean_loss < 1.02);
}

TEST_CASE("a fit takes the variants that passed, and reports those that it cannot model") {
  std::vector<Contest> contests;
  const std::vector<std::string> notes = add_trials(trials("sm_90", "measured"), "t.csv", contests);
  REQUIRE(contests.size() == 1);
  CHECK(contests[0].us == std::map<Config, double>{{parse_config("mma:tile=4x16x512"), 2.5}});
  CHECK(contests[0].target.bytes_per_us == 4.62e6);
  REQUIRE(notes.size() == 1);
  CHECK_THAT(notes[0], Contains("retired"));
}

TEST_CASE("a fit learns gfx950's prices for a layer") {
  cdna::Prices chip;
  chip.cold_code *= 3;
  chip.memory_share *= 1.4;
  const auto contests_of = [&](std::int64_t intermediate) {
    std::vector<Contest> contests;
    for (const std::int64_t tokens : {1, 512}) {
      const Problem down = products_of({Op::mxfp4, tokens, 4096, intermediate, 64, 4}).down;
      Contest& contest = contests.emplace_back(Contest{down, target_for("gfx950"), {}});
      for (const Config& config : candidates(down, contest.target)) {
        const auto& family = dynamic_cast<const cdna::CdnaFamily&>(*find_family(config.family, contest.target));
        contest.us[config] = family.priced_us({oriented(down, contest.target, family), config, contest.target}, chip);
      }
    }
    return contests;
  };
  CHECK(judge_prices(contests_of(768), cdna::Prices{}).median_error > 0.1);
  CHECK(judge_prices(contests_of(768), fit_prices(contests_of(512), cdna::Prices{})).median_error < 0.03);
}

TEST_CASE("a fit refuses a second vendor's times, and estimates among measurements") {
  std::vector<Contest> contests;
  add_trials(trials("sm_90", "measured"), "t.csv", contests);
  CHECK_THROWS_WITH(add_trials(trials("gfx950", "estimated"), "u.csv", contests), Contains("one vendor's at a time"));
  CHECK_THROWS_WITH(add_trials(trials("sm_90", "estimated"), "u.csv", contests), Contains("one kind at a time"));
}

TEST_CASE("fitted prices replace a header's own, and nothing else in it") {
  std::string header = "struct Prices {";
  for (std::size_t i = 0; i < sizeof(nvidia::Prices) / sizeof(double); ++i) header += "\n  double price = 1;  // why";
  CHECK(with_prices(header, nvidia::Prices{.launch = 1234.4})
            .starts_with("struct Prices {\n  double price = 1234;  // why\n"));
  CHECK_THROWS_WITH(with_prices("struct Prices {};", nvidia::Prices{}), Contains("has 0 prices"));
}

}  // namespace
}  // namespace fp4jit
