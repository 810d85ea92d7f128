#include "db/lookup.hpp"

#include "entries.hpp"
#include "os/paths.hpp"
#include "support/processes.hpp"
#include "support/test.hpp"

using namespace fp4jit;
using namespace fp4jit::test;
using Catch::Contains;

namespace {

Choice choose(const std::vector<Database>& databases, const Problem& problem, const DeviceInfo& device = card()) {
  return choose_config(databases, problem, device);
}

}  // namespace

TEST_CASE("look-up takes exact before nearest, then measured, then the same card, then path order") {
  DeviceInfo simulator = card();
  simulator.simulated = true;
  const Problem problem = problem_at(16);
  // Each is preferred to all that come before it, in spite of its later place and longer time.
  const std::vector<Entry> rising{entry_for(problem_at(17), 0), entry_for(problem, 1, simulator),
                                  entry_for(problem, 2, card("MI350X")), entry_for(problem, 3)};
  std::vector<Database> databases;
  for (Entry entry : rising) {
    entry.us = 1.0 + static_cast<double>(databases.size());
    databases.push_back(database_of({entry}));
    const Choice choice = choose(databases, problem);
    CHECK(choice.config == entry.config);
    CHECK(choice.origin == (databases.size() == 1 ? Origin::nearest : Origin::exact));
  }
  databases.push_back(database_of({entry_for(problem, 4)}));
  CHECK(choose(databases, problem).config == rising.back().config);
}

TEST_CASE("another layout, type, rule, batch or CU count is no exact hit") {
  const Problem tuned{.m = 16, .n = 256, .k = 1024, .a_dtype = GENERATE(DType::bf16, DType::fp4)};
  const std::vector databases{database_of({entry_for(tuned)})};
  std::vector<Problem> others(8, tuned);
  others[0].op = Op::nvfp4;
  others[1].a_dtype = DType::fp16;
  others[2].out_dtype = DType::fp32;
  others[3].b_layout = Layout::aiter;
  others[4].b_scale_layout = Layout::blocked;
  others[5].l = 2;
  others[6].n = 128;
  others[6].l = 2;
  if (tuned.a_dtype == DType::fp4) {
    others[7].a_scale_layout = Layout::aiter;
  } else {
    others[7].rule = Rule::rceil;
  }
  for (const Problem& other : others) CHECK(choose(databases, other).origin != Origin::exact);
  DeviceInfo partitioned = card();
  partitioned.target = with_compute_units(partitioned.target, 32);
  CHECK(choose(databases, tuned, partitioned).origin != Origin::exact);
}

TEST_CASE("a field that does not count leaves a hit exact") {
  Problem problem = problem_at(16);
  problem.a_scale_layout = Layout::blocked;
  CHECK(choose({database_of({entry_for(problem_at(16))})}, problem).origin == Origin::exact);
}

TEST_CASE("a tuned M is always an exact hit, and a borrowed config is always legal") {
  const Target target = card().target;
  std::vector<Database> databases(1);
  const std::vector<std::int64_t> tuned{1, 2, 3, 17, 100, 5000, 5001};
  for (const std::int64_t m : tuned) {
    Entry entry = entry_for(problem_at(m));
    entry.config = candidates(problem_at(m), target).back();
    databases[0].put(entry);
  }
  for (const std::int64_t m : tuned) {
    const Choice choice = choose(databases, problem_at(m));
    CHECK(choice.origin == Origin::exact);
    CHECK(choice.entry.value_or(Entry{}).key.problem.m == m);
  }
  for (const std::int64_t m : {0, 4, 16, 33, 399, 1300, 1 << 20}) {
    for (const std::int64_t k : {512, 544, 1024, 2048}) {
      const Problem problem{.m = m, .n = 250, .k = k};
      CHECK_FALSE(why_illegal(problem, choose(databases, problem).config, target));
    }
  }
}

TEST_CASE("the nearest entry is that of the same weights and the closest M, within reach") {
  const std::vector databases{database_of(
      {entry_for(problem_at(16), 0), entry_for(problem_at(64), 1), entry_for({.m = 24, .n = 512, .k = 1024}, 2)})};
  const auto lender = [&](std::int64_t m) {
    return choose(databases, problem_at(m)).entry.value_or(Entry{}).key.problem;
  };
  CHECK(lender(1) == problem_at(16));
  CHECK(lender(24) == problem_at(16));
  CHECK(lender(32) == problem_at(64));
  CHECK(lender(65) == problem_at(64));
  const Choice far = choose(databases, problem_at(257));
  CHECK(far.origin == Origin::heuristic);
  CHECK(far.config == heuristic_config(problem_at(257), card().target));

  // With a variant that suits, the reach alone decides.
  const auto origin_of_suitable = [](std::int64_t m) {
    Entry entry = entry_for(problem_at(64));
    entry.config = heuristic_config(problem_at(m), card().target);
    return choose({database_of({entry})}, problem_at(m)).origin;
  };
  CHECK(origin_of_suitable(256) == Origin::nearest);
  CHECK(origin_of_suitable(257) == Origin::heuristic);
}

TEST_CASE("the nearest entry is passed over where its tiles do not suit") {
  const DeviceInfo h100{.name = "H100", .target = target_for("sm_90")};
  const auto origin = [&](const Problem& tuned, const char* config, const Problem& wanted) {
    Entry entry = entry_for(tuned, 0, h100);
    entry.config = parse_config(config);
    const std::vector databases{database_of({entry})};
    return choose_config(databases, wanted, h100).origin;
  };
  // 112 workgroups on 132 multiprocessors.
  const Problem tuned{.m = 64, .n = 7168, .k = 2048};
  const char* const one_round = "wgmma:tile=64x64x1024,waves=1x4x2,stages=2,quant=separate,overlap=2";
  CHECK(origin(tuned, one_round, {.m = 50, .n = 7168, .k = 2048}) == Origin::nearest);
  CHECK(origin(tuned, one_round, {.m = 64, .n = 8192, .k = 2048}) == Origin::nearest);
  CHECK(origin(tuned, one_round, {.m = 64, .n = 9216, .k = 2048}) == Origin::heuristic);
  // It would read the weights once for each token.
  const char* const one_token = "mma:tile=1x64x2048,waves=1x4x4,stages=2,overlap=1";
  CHECK(origin({.m = 1, .n = 7168, .k = 2048}, one_token, {.m = 7, .n = 7168, .k = 2048}) == Origin::heuristic);
  const auto entry = [&](std::int64_t m, const char* config) {
    Entry made = entry_for({.m = m, .n = 7168, .k = 2048}, 0, h100);
    made.config = parse_config(config);
    return made;
  };
  const std::vector both{database_of(
      {entry(1, one_token), entry(16, "mma:tile=16x128x1024,waves=1x8x1,stages=3,split=2,cluster=1,overlap=1")})};
  CHECK(choose_config(both, {.m = 9, .n = 7168, .k = 2048}, h100).config.tile_n == 128);
  // Its 33 workgroups for each row of tiles fill the chip once at the M where it won.
  const auto with_rows = [](std::int64_t m) {
    return Problem{Op::mxfp4_w4a16, m, 5120, 5120, 1, DType::bf16, DType::bf16, Layout::sm90_v1, Layout::sm90_v1};
  };
  const char* const streamed = "wgmma:tile=256x128x256,waves=1x8x1,stages=2,overlap=2,streamk=33,tma=1";
  CHECK(origin(with_rows(1024), streamed, with_rows(1000)) == Origin::nearest);
  CHECK(origin(with_rows(1024), streamed, with_rows(2048)) == Origin::heuristic);
  // An exact entry is never doubted.
  CHECK(origin(tuned, one_token, tuned) == Origin::exact);
}

TEST_CASE("an entry for exact sums does not keep fast ones from the FP8 tensor cores") {
  const DeviceInfo h100{.name = "H100", .target = target_for("sm_90")};
  const Problem home{Op::mxfp4, 128, 3072, 1536, 1, DType::bf16, DType::bf16, Layout::sm90_v1, Layout::sm90_v1};
  Entry entry = entry_for(home, 0, h100);
  entry.config = parse_config("wgmma:tile=128x64x768,waves=1x4x1,stages=2,split=2,quant=separate,cluster=1,overlap=1");
  const std::vector databases{database_of({entry})};
  Problem near = home;
  near.n = 3840;
  near.k = 2048;
  CHECK(choose(databases, near, h100).config == entry.config);
  near.accumulate = Accumulate::fast;
  CHECK(choose(databases, near, h100).config.family == "wgmma8");
}

TEST_CASE("a winner whose clusters do not fit this card is passed over") {
  DeviceInfo h100{.name = "H100", .target = target_for("sm_90")};
  const Problem problem{.op = Op::mxfp4_w4a16, .m = 128, .n = 128 * 39, .k = 16384};
  Entry entry = entry_for(problem, 0, h100);
  entry.config = parse_config("wgmma:tile=128x128x640,waves=1x8x1,stages=3,split=3,cluster=1,overlap=2,tma=1");
  const std::vector databases{database_of({entry})};
  CHECK(choose(databases, problem, h100).origin == Origin::exact);
  h100.target.clusters_that_fit.at(3) = GENERATE(38, 0);
  const Choice choice = choose(databases, problem, h100);
  CHECK(choice.origin == Origin::heuristic);
  REQUIRE(choice.stale.size() == 1);
  CHECK_THAT(choice.stale[0], Contains("this card"));
}

TEST_CASE("an entry for a retired kernel opens, is reported as stale and falls back") {
  Entry retired = entry_for(problem_at(16));
  retired.config.family = "retired";
  const std::vector databases{Database::parse(database_of({retired, entry_for(problem_at(20))}).text(), "old.json")};
  CHECK(databases[0].warnings().empty());
  CHECK_THAT(why_stale(retired).value_or(""), Contains("retired"));
  const Choice choice = choose(databases, problem_at(16));
  CHECK(choice.origin == Origin::nearest);
  REQUIRE(choice.stale.size() == 1);
  CHECK_THAT(choice.stale[0], Contains("old.json") && Contains("stale"));
}

TEST_CASE("the shipped databases have no bad or stale entry") {
  for (const auto& path : files_in(shipped_database_dir())) {
    if (path.extension() != ".json" || path.stem() == "schema") continue;
    const Database database = Database::read(path);
    for (const std::string& warning : database.warnings()) FAIL_CHECK(warning);
    for (const auto& [key, entry] : database.entries()) {
      CHECK(key.arch == path.stem());
      CHECK(why_stale(entry).value_or("").empty());
    }
  }
}

TEST_CASE("a layer's entry serves nearby token counts, and no other experts, product or dense problem") {
  const Problem down{.m = 16, .n = 256, .k = 1024, .grouping = Grouping::moe_down, .experts = 8, .topk = 2};
  Entry entry = entry_for(down);
  entry.config = heuristic_config(down, card().target);
  const std::vector databases{database_of({entry})};
  const auto origin_with = [&](auto member, auto value) {
    Problem problem = down;
    problem.*member = value;
    return choose_config(databases, problem, card()).origin;
  };
  CHECK(origin_with(&Problem::m, 16) == Origin::exact);
  CHECK(origin_with(&Problem::m, 17) == Origin::nearest);
  CHECK(origin_with(&Problem::experts, 9) == Origin::heuristic);
  CHECK(origin_with(&Problem::topk, 3) == Origin::heuristic);
  CHECK(choose_config(databases, problem_at(16), card()).origin == Origin::heuristic);
}

TEST_CASE("an entry for exact sums serves fast ones until they have their own, and never the reverse") {
  const Problem exact = problem_at(16);
  Problem fast = exact;
  fast.accumulate = Accumulate::fast;
  const Entry for_exact = entry_for(exact, 1);
  const Entry for_fast = entry_for(fast, 2);
  const Choice borrowed = choose({database_of({for_exact})}, fast);
  CHECK(borrowed.config == for_exact.config);
  CHECK(borrowed.origin == Origin::nearest);
  CHECK(choose({database_of({for_fast})}, exact).origin == Origin::heuristic);

  const Database both = Database::parse(database_of({for_exact, for_fast}).text(), "f");
  CHECK(choose({both}, exact).config == for_exact.config);
  CHECK(choose({both}, fast).config == for_fast.config);
  CHECK(choose({both}, fast).origin == Origin::exact);
}
