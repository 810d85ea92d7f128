#include "codegen/variants.hpp"

#include <set>

#include "codegen/generate.hpp"
#include "core/problem.hpp"
#include "core/random.hpp"
#include "support/test.hpp"

namespace fp4jit {
namespace {

Problem random_problem(Random& random, const Target& target) {
  const auto below = [&](int limit) { return random.between(0, limit - 1); };
  const auto any_magnitude = [&](int bits) { return 1 + below(1 << below(bits + 1)); };
  Problem problem{.op = static_cast<Op>(below(5)), .m = any_magnitude(17) - 1, .n = any_magnitude(16)};
  problem.k = block_size(format_of(problem.op)) * any_magnitude(12);
  problem.l = any_magnitude(3);
  const DType packed = traits_of(problem.op).a_dtype;
  problem.a_dtype = !is_unscaled(packed) && below(2) == 0 ? packed : static_cast<DType>(below(2));
  if (problem.op == Op::mxfp4 && below(2) == 0) problem.accumulate = Accumulate::fast;
  if (problem.op == Op::mxfp4_w4a8) problem.rule = random.among({Rule::token, Rule::static_scale, Rule::rceil});
  problem.b_layout = below(2) == 0 ? Layout::native : Layout::plain;
  problem.b_scale_layout = static_cast<Layout>(below(4));
  if (problem.a_dtype != DType::fp8) problem.a_scale_layout = static_cast<Layout>(below(3));
  return resolve_layouts(problem, &target);
}
// The smallest sizes are the hard ones, since few tiles fit them.
Problem with_random_epilogue_and_experts(Problem problem, Random& random, const Target& target) {
  const auto any_magnitude = [&](int bits) { return random.between(1, 1 << random.between(0, bits)); };
  problem.l = 1;
  problem.m = any_magnitude(13);
  problem.grouping = static_cast<Grouping>(random.between(0, 4));
  const bool plain = problem.grouping == Grouping::moe_down || (!is_routed(problem) && random.one_in(4));
  problem.activation = plain ? Activation::none : static_cast<Activation>(random.between(1, 4));
  if (is_gated(problem.activation)) problem.gate_layout = static_cast<GateLayout>(random.between(0, 2));
  const int block = block_size(format_of(problem.op));
  problem.n = std::int64_t{is_routed(problem) ? block : 16} * (is_gated(problem.activation) ? 2 : 1) * any_magnitude(6);
  problem.k = std::int64_t{block} * any_magnitude(7);
  problem.b_layout = random.one_in(2) ? Layout::native : Layout::plain;
  problem.b_scale_layout = static_cast<Layout>(random.between(0, 3));
  if (is_grouped(problem)) {
    problem.experts = any_magnitude(10);
    problem.a_scale_layout = Layout::plain;
    if (random.one_in(3)) problem.b_scale_layout = Layout::aiter_stacked;
  }
  if (is_routed(problem)) {
    problem.topk = any_magnitude(4);
    problem.a_dtype = problem.out_dtype = random.one_in(2) ? DType::bf16 : DType::fp16;
  }
  return resolve_layouts(problem, &target);
}

}  // namespace

TEST_CASE("Every valid problem has a legal variant on every chip") {
  const Target target = target_for(GENERATE("gfx950", "sm_80", "sm_86", "sm_90", "sm_120"));
  Random random(target.version);
  for (int sample = 0; sample < 150; ++sample) {
    const Problem problem = random_problem(random, target);
    validate(problem);
    const Config config = heuristic_config(problem, target);
    INFO(describe(problem) << " on " << target.arch << ": " << to_string(config));
    CHECK(why_illegal(problem, config, target).value_or("legal") == "legal");
    CHECK(parse_config(to_string(config)) == config);
  }
}

TEST_CASE("Every valid activated or grouped problem has a legal variant on every chip") {
  const Target target = target_for(GENERATE("gfx950", "sm_80", "sm_90"));
  Random random(target.version);
  for (int sample = 0; sample < 1000; ++sample) {
    const Problem problem = with_random_epilogue_and_experts(random_problem(random, target), random, target);
    INFO(describe(problem) << " on " << target.arch);
    validate(problem);
    CHECK(why_illegal(problem, heuristic_config(problem, target), target).value_or("legal") == "legal");
  }
}

TEST_CASE("Every batch size of one weight takes few kernels") {
  const Target target = target_for(GENERATE("gfx950", "sm_90"));
  std::set<Config> configs;
  for (std::int64_t m = 1; m <= 16384; ++m) configs.insert(heuristic_config({.m = m, .n = 7168, .k = 2048}, target));
  CHECK(configs.size() > 1);
  CHECK(configs.size() <= 18);
}

TEST_CASE("The heuristic serves an M whose bucket's grid would overflow") {
  const Target target = target_for("sm_90");
  const Problem problem{.m = 1025, .n = 1 << 26, .k = 128};
  REQUIRE_THROWS(candidates({.m = 4096, .n = problem.n, .k = problem.k}, target));
  CHECK_FALSE(why_illegal(problem, heuristic_config(problem, target), target));
}

TEST_CASE("Source includes nothing, and serves every M and L") {
  const Target target = target_for(GENERATE("gfx950", "sm_90"));
  const Problem problem = GENERATE(Problem{.m = 40, .n = 96, .k = 1024},
                                   Problem{.op = Op::nvfp4, .m = 400, .n = 1, .k = 1024, .a_dtype = DType::fp4});
  Problem larger = problem;
  larger.m *= 3;
  larger.l = 2;
  const Config config = heuristic_config(problem, target);
  const std::string source = generate_source(problem, config, target);
  CHECK(source.find("#include") == std::string::npos);
  CHECK(source == generate_source(larger, config, target));
}

TEST_CASE("On gfx950, the source for one row of FP4 activations is that for more") {
  const Target target = target_for("gfx950");
  const Problem problem{.m = 1, .n = 1024, .k = 1024, .a_dtype = DType::fp4};
  for (const Config& config : candidates(problem, target)) {
    INFO(to_string(config));
    CHECK((generate_source(problem, config, target, Detail::outline) ==
           generate_source(at_m(problem, 2), config, target, Detail::outline)));
  }
}

TEST_CASE("An illegal variant is refused with the rule that it breaks") {
  const auto [arch, config, rule] = GENERATE(table<std::string, std::string, std::string>({
      {"sm_90", "retired:tile=8x16x128", "no kernel family 'retired'"},
      {"gfx950", "wgmma:tile=64x64x512,waves=1x4x1", "no kernel family 'wgmma'"},
      {"sm_100", "wgmma:tile=64x64x512,waves=1x4x1", "no kernel family 'wgmma'"},
      {"sm_90", "mma:tile=8x16x128,turbo=1", "no knob 'turbo'"},
      {"sm_90", "mma:tile=8x16x128,overlap=4", "overlap must be from 0 to 3"},
      {"sm_80", "mma:tile=8x16x128,overlap=1", "sm_90 or later"},
      {"sm_90", "mma:tile=8x24x128", "multiple of 16"},
      {"sm_90", "mma:tile=8x16x128,split=17", "too few for split=17"},
      {"sm_90", "mma:tile=8x16x128,split=16,cluster=1", "split must be from 2 to 8"},
      {"sm_90", "mma:tile=64x16x2048", "shared memory"},
      {"sm_90", "mma:tile=1x16x128,split=2", "counters"},
      {"sm_90", "mma:tile=8x1024x128,waves=1x64x1", "1024 threads"},
      {"sm_90", "wgmma:tile=64x64x256,waves=1x4x1", "ring of activations is too short"},
      {"sm_90", "wgmma:tile=8x64x1152,waves=1x4x3,feeders=1", "ring of activations is too short"},
      {"sm_90", "wgmma:tile=24x64x768,waves=1x4x2,feeders=1", "ring of activations is too short"},
      {"sm_90", "wgmma:tile=64x64x512,waves=1x4x1,tma=1", "a w4a16 op"},
      {"sm_90", "wgmma:tile=64x64x512,waves=1x4x1,persistent=1", "persistent needs tma, gather or quant=separate"},
      {"sm_90", "wgmma:tile=64x64x512,waves=1x4x1,streamk=5", "streamk needs tma, gather or quant=separate"},
      {"sm_90", "wgmma:tile=64x256x384,waves=1x8x1,quant=separate,streamk=257", "too few for streamk=257"},
      {"sm_90", "wgmma:tile=64x64x512,waves=1x4x1,multicast=2", "multicast needs tma or quant=separate"},
      {"sm_90", "wgmma:tile=64x64x512,waves=1x4x1,quant=separate,multicast=3", "among 2 or 4"},
      {"sm_90", "wgmma:tile=64x192x512,waves=1x4x1,quant=separate,multicast=4", "22 tiles do not fall into sets of 4"},
      {"sm_90", "wgmma:tile=64x64x512,waves=1x4x1,quant=separate,multicast=2,streamk=5", "a multiple of 2"},
      {"sm_90", "wgmma:tile=256x128x384,waves=1x8x1,feeders=1", "would spill"},
      {"sm_90", "wgmma:tile=256x128x512,waves=1x8x1,quant=separate", "shared memory"},
  }));
  const Problem problem{.m = 64, .n = 4096, .k = 2048};
  CHECK_THROWS_WITH(generate_source(problem, parse_config(config), target_for(arch)),
                    Catch::Contains(rule) && Catch::Contains("64x4096x2048"));
}

TEST_CASE("A card that holds only small clusters is offered no others") {
  Target slice = with_compute_units(target_for("sm_90"), 16);
  std::fill(slice.clusters_that_fit.begin() + 3, slice.clusters_that_fit.end(), 0);
  const Problem problem{.m = 16, .n = 64, .k = 16384};
  const Config large = parse_config("mma:tile=16x64x256,waves=1x4x1,split=8,cluster=1");
  CHECK_FALSE(why_illegal(problem, large, target_for("sm_90")));
  CHECK_THAT(why_illegal(problem, large, slice).value_or(""), Catch::Contains("cannot run a cluster of 8"));
  for (const Config& config : candidates(problem, slice)) CHECK((config.extra("cluster") == 0 || config.split_k == 2));
  const Config quartet = parse_config("wgmma:tile=16x64x256,waves=1x4x1,quant=separate,multicast=4");
  CHECK_THAT(why_illegal({.m = 16, .n = 256, .k = 512}, quartet, slice).value_or(""),
             Catch::Contains("cannot run a cluster of 4"));
}

TEST_CASE("One cluster more than the card holds costs a second round") {
  const Target target = target_for("sm_90");
  const Config config = parse_config("wgmma:tile=128x128x640,waves=1x8x1,stages=3,split=3,cluster=1,tma=1");
  const auto cost = [&](int tiles) {
    return rank_cost({.op = Op::mxfp4_w4a16, .m = 128, .n = 128 * tiles, .k = 16384}, config, target);
  };
  CHECK(cost(39) < 1.1 * cost(38));
  CHECK(cost(40) > 1.5 * cost(39));
}

TEST_CASE("gfx950 refuses weights in sm90-v1, and names the way out") {
  const Problem problem{.m = 4, .n = 64, .k = 256, .b_layout = Layout::sm90_v1, .b_scale_layout = Layout::sm90_v1};
  CHECK_THROWS_WITH(heuristic_config(problem, target_for("gfx950")),
                    Catch::Contains("sm90-v1") && Catch::Contains("repack"));
}

TEST_CASE("What is compiled has no comments, and is otherwise the source that is shown") {
  const Target target = target_for(GENERATE("gfx950", "sm_90"));
  const Problem problem{.m = 40, .n = 96, .k = 1024};
  const Config config = heuristic_config(problem, target);
  const std::string compiled = generate_source(problem, config, target);
  const std::string shown = generate_source(problem, config, target, Detail::commented);
  CHECK(shown.size() > compiled.size());
  CHECK(without_comments(shown) == without_comments(compiled));
  CHECK(without_comments("// why\nint a;  // what\n\nint b;\n") == "int a;\nint b;\n");
}

TEST_CASE("A program's regions follow the counters, aligned and apart") {
  const Problem problem{.m = 100, .n = 200, .k = 2048, .l = 3};
  const Program program =
      program_of(problem, parse_config("wgmma:tile=64x64x512,waves=1x4x1,split=2,quant=separate"), target_for("sm_90"));
  REQUIRE(program.steps.size() == 2);
  const TileCount count = program.tiles_at(problem.m);
  CHECK(program.steps.back().groups.at(count) == 2 * 4 * 2);

  std::int64_t end = kCounterBytes;
  const std::size_t bytes = program.lay_out(count, problem.l, [&](std::size_t region, std::int64_t offset) {
    CHECK((offset >= end && offset % kWorkspaceAlignment == 0));
    end = offset + problem.l * program.region_bytes.at(region).at(count);
  });
  // A in bf16 with its rows padded to tiles, and two fp32 sums for each output of each tile.
  CHECK(bytes == kCounterBytes + 3 * (128 * 2048 * 2 + 2 * 128 * 256 * 4));
}

// A feeder that waits for a slot's last release must know of the one before, or the two look alike. It knows that from
// an earlier wait on the same group of waves, for a step at most one ring back.
TEST_CASE("No feeder of a legal wgmma variant can miss a turn of the ring") {
  const Target target = target_for("sm_90");
  const Problem problem{.m = 64, .n = 4096, .k = 65536};
  const auto misses_a_turn = [](int feeders, int jobs_per_step, int groups, int slots) {
    for (int job = 2 * slots * jobs_per_step; job < 20 * slots * jobs_per_step; ++job) {
      const int step = job / jobs_per_step;
      int earlier = job - feeders;
      while (earlier >= 0 && (step - earlier / jobs_per_step) % groups != 0) earlier -= feeders;
      if (earlier < 0 || step - earlier / jobs_per_step > slots) return true;
    }
    return false;
  };
  const int feeders = GENERATE(4, 8);
  const int groups = GENERATE(1, 2, 3, 4);
  int legal = 0;
  for (int tokens = 8; tokens <= 64; tokens += 8) {
    for (int slots = groups; slots <= 32; slots += groups) {
      Config config{
          .family = "wgmma", .tile_m = tokens, .tile_n = 64, .tile_k = 128 * slots, .waves_n = 4, .waves_k = groups};
      config.set_extra("feeders", feeders / 8);
      if (why_illegal(problem, config, target)) continue;
      ++legal;
      INFO(to_string(config));
      CHECK_FALSE(misses_a_turn(feeders, tokens / 8, groups, slots));
    }
  }
  CHECK(legal > 0);
}

TEST_CASE("An unsupported chip is refused before any compiler sees its name") {
  CHECK(target_for("gfx950:sramecc+:xnack-").arch == "gfx950");
  CHECK(target_for("sm_90a").arch == "sm_90");
  CHECK_THROWS_WITH(target_for("gfx999"), Catch::Contains("'gfx999' is not supported") && Catch::Contains("gfx950"));
}

TEST_CASE("Weights are widened ahead only where that pays, and within a limit on the workspace") {
  const Target target = target_for("sm_90");
  const auto workspace_bytes = [&](std::int64_t m, std::int64_t n) {
    const Problem problem{Op::mxfp4_w4a8, m, n, 8192, 1, DType::bf16, DType::bf16, Layout::sm90_v1, Layout::sm90_v1};
    return static_cast<std::int64_t>(
        program_of(problem, heuristic_config(problem, target), target).workspace_bytes(m, 1));
  };
  CHECK(workspace_bytes(8192, 32768) > std::int64_t{32768} * 8192);
  CHECK(workspace_bytes(256, 32768) < std::int64_t{64} << 20);
  CHECK(workspace_bytes(8192, 152064) < std::int64_t{128} << 20);
}

}  // namespace fp4jit
