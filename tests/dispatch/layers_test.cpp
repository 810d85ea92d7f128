// Mixture-of-experts layers through a handle: launches, scratch, graphs, compiles and refusals.
#include <algorithm>
#include <set>

#include "codegen/variants.hpp"
#include "fixture.hpp"
#include "kernel/grouped_workload.hpp"
#include "support/test.hpp"

using namespace fp4jit;
using namespace fp4jit::test;
using Catch::Contains;

namespace {

constexpr MoeProblem small_layer(std::int64_t tokens, Op op = Op::mxfp4_w4a16) { return {op, tokens, 96, 64, 5, 2}; }

constexpr std::array kRealLayers{
    MoeProblem{Op::mxfp4_w4a16, 0, 2880, 2880, 128, 4}, MoeProblem{Op::mxfp4, 0, 7168, 256, 257, 9},
    MoeProblem{Op::nvfp4, 0, 2048, 768, 128, 8}, MoeProblem{Op::mxfp4, 0, 4096, 14336, 8, 2}};

// On the routing that the workload draws, unless ids are given.
LayerWorkload workload_of(const MoeProblem& problem, const std::vector<std::int64_t>& ids = {}) {
  const auto [up, down] = products_of(problem);
  const Target& target = device().info().target;
  GroupedOperands first = random_grouped_operands(up, target, 1);
  if (!ids.empty()) first.ids = ids;
  return {device(), std::move(first), random_grouped_operands(down, target, 2)};
}

Bytes output_of(const MoeProblem& problem, const MoeArguments& arguments, Stream stream) {
  Bytes y(bytes_of(problem.dtype, problem.tokens * problem.hidden));
  device().synchronize(stream);
  device().download(y.data(), arguments.y, y.size());
  return y;
}

MoeArguments without_workspace(MoeArguments arguments) {
  arguments.workspace = nullptr;
  arguments.workspace_bytes = 0;
  return arguments;
}

}  // namespace

TEST_CASE_METHOD(Fixture, "an untuned layer takes four launches at most, and three for one token", "[layers]") {
  const MoeProblem problem = small_layer(GENERATE(1, 128), GENERATE(Op::mxfp4, Op::nvfp4_w4a16));
  const Handle handle = open();
  CHECK(handle.explain_moe(problem).origin == Origin::heuristic);
  LayerWorkload workload = workload_of(problem);
  workload.poison(stream);
  handle.moe(problem, workload.arguments(), stream);
  CHECK(workload.check(stream).value_or(kNoFault) == kNoFault);
  const bool quantises = problem.op == Op::mxfp4;
  const std::string config = handle.explain_moe(problem).config;
  const bool lists = problem.tokens > 1 || (quantises && !config.starts_with("slot:"));
  const bool sums = config.find("teams=1") == std::string::npos && config.find("+ slot:") == std::string::npos;
  CHECK(watched->launches == 2 + (lists ? 1 : 0) + (sums ? 1 : 0));
  CHECK(watched->fills == 0);
  CHECK(watched->allocations == 0);
}

TEST_CASE_METHOD(Fixture, "one captured layer serves any routing", "[layers][graphs]") {
  const MoeProblem problem = small_layer(GENERATE(1, 17));
  const Handle handle = open();
  const LayerWorkload captured = workload_of(problem);
  const MoeArguments arguments = without_workspace(captured.arguments());
  const auto graph = device().capture(stream, [&] { handle.moe(problem, arguments, stream); });
  for (const std::vector<std::int64_t>& pattern : {std::vector<std::int64_t>{3, 3, 1}, {-1}, {0, 4, 2, -1, 1}, {4}}) {
    std::vector<std::int64_t> ids(problem.tokens * problem.topk);
    for (std::size_t slot = 0; slot < ids.size(); ++slot) ids[slot] = pattern[slot % pattern.size()];
    LayerWorkload eager = workload_of(problem, ids);
    eager.poison(stream);
    handle.moe(problem, eager.arguments(), stream);
    REQUIRE(eager.check(stream).value_or(kNoFault) == kNoFault);

    captured.poison(stream);
    device().copy(const_cast<void*>(arguments.topk_ids), eager.arguments().topk_ids, ids.size() * sizeof(std::int32_t),
                  stream);
    graph->launch(stream);
    CHECK(output_of(problem, arguments, stream) == output_of(problem, eager.arguments(), stream));
  }
}

TEST_CASE_METHOD(Fixture, "a layer leaves the split-K counters of its stream's scratch alone", "[layers]") {
  const Handle handle = open_with_scratch({16});
  const LayerWorkload workload = workload_of(small_layer(17));
  Product product(small_problem());
  for (int turn = 0; turn < 2; ++turn) {
    handle.moe(small_layer(17), without_workspace(workload.arguments()), stream);
    CHECK(product.fault_of_call(handle, stream) == kNoFault);
  }
}

TEST_CASE_METHOD(Fixture, "after a warm-up, a layer loads and allocates nothing", "[layers]") {
  const Handle handle = open();
  const LayerWorkload workload = workload_of(small_layer(17));
  handle.warm_up_moe(small_layer(17), 1, stream);
  const std::array before{watched->loads.load(), watched->allocations.load()};
  for (std::int64_t tokens = 0; tokens <= 17; ++tokens) {
    handle.moe(small_layer(tokens), without_workspace(workload.arguments()), stream);
  }
  device().synchronize(stream);
  CHECK(before == std::array{watched->loads.load(), watched->allocations.load()});
}

TEST_CASE_METHOD(Fixture, "a layer's workspace holds little beyond its intermediate and its experts' outputs",
                 "[layers]") {
  const Handle handle = open();
  for (MoeProblem problem : kRealLayers) {
    for (const std::int64_t tokens : {1, 128, 8192, 65536}) {
      problem.tokens = tokens;
      const std::int64_t needed = 2 * tokens * problem.topk * (problem.hidden + problem.intermediate);
      CHECK(std::cmp_less_equal(handle.moe_workspace_bytes(problem), needed + needed / 100 + (1 << 16)));
    }
  }
}

TEST_CASE("All token counts of an untuned layer share 24 compiles at most", "[layers]") {
  const Target target = target_for(GENERATE("gfx950", "sm_90"));
  MoeProblem problem = kRealLayers[GENERATE(0, 1)];
  std::set<Config> ups;
  std::set<Config> downs;
  for (problem.tokens = 1; problem.tokens <= 8192; ++problem.tokens) {
    ups.insert(heuristic_config(products_of(problem).up, target));
    downs.insert(heuristic_config(products_of(problem).down, target));
  }
  CHECK(ups.size() + downs.size() <= 24);
}

TEST_CASE_METHOD(Fixture, "no tokens need no pointers, and launch nothing", "[layers]") {
  open().moe(small_layer(0), {}, stream);
  CHECK(watched->launches == 0);
  CHECK(watched->loads == 0);
}

TEST_CASE_METHOD(Fixture, "a layer's bad arguments are refused by name, before anything is enqueued", "[layers]") {
  const MoeProblem problem = small_layer(4);
  const Handle handle = open();
  const LayerWorkload workload = workload_of(problem);
  const auto* const spare = static_cast<const float*>(workload.arguments().topk_weights);
  const auto refuses = [&](const char* cause, const std::function<void(MoeArguments&)>& spoil) {
    MoeArguments arguments = workload.arguments();
    spoil(arguments);
    CHECK_THROWS_WITH(handle.moe(problem, arguments, stream), Contains(cause));
  };
  refuses("x is null", [](MoeArguments& call) { call.x = nullptr; });
  refuses("topk_ids is null", [](MoeArguments& call) { call.topk_ids = nullptr; });
  refuses("w2.scales is null", [](MoeArguments& call) { call.w2.scales = nullptr; });
  refuses("row stride of y", [](MoeArguments& call) { call.y_row_stride = 200; });
  refuses("row stride of x", [](MoeArguments& call) { call.x_row_stride = 96; });
  refuses("batch stride of w13.codes", [](MoeArguments& call) { call.w13.strides.batch = -16; });
  refuses("topk_weights_dtype", [](MoeArguments& call) { call.topk_weights_dtype = DType::fp4; });
  refuses("global_experts", [](MoeArguments& call) { call.global_experts = 8; });
  refuses("limit = 0", [](MoeArguments& call) { call.limit = 0; });
  refuses("x_global counts only", [&](MoeArguments& call) { call.x_global = spare; });
  refuses("y overlaps x", [](MoeArguments& call) { call.x = call.y; });
  refuses("workspace overlaps y", [](MoeArguments& call) { call.y = call.workspace; });
  refuses("the workspace has", [](MoeArguments& call) { --call.workspace_bytes; });
  CHECK_THROWS_WITH(handle.moe(small_layer(4, Op::nvfp4), workload.arguments(), stream), Contains("x_global is null"));
  CHECK_THROWS_WITH(handle.gemm(products_of(problem).up, {}, stream), Contains("call moe"));
  CHECK(watched->launches == 0);
  CHECK(watched->loads == 0);
}

TEST_CASE_METHOD(Fixture, "a grouped product's bad arguments are refused by name", "[layers]") {
  const Problem problem{.m = 6, .n = 32, .k = 64, .grouping = Grouping::masked, .experts = 3};
  const Handle handle = open();
  const GroupedWorkload workload(device(), random_grouped_operands(problem, device().info().target, 1));
  const auto refuses = [&](const char* cause, const std::function<void(Arguments&)>& spoil) {
    Arguments arguments = workload.arguments();
    spoil(arguments);
    CHECK_THROWS_WITH(handle.gemm(problem, arguments, stream), Contains(cause));
  };
  refuses("groups is null", [](Arguments& call) { call.groups = nullptr; });
  refuses("must follow each other", [](Arguments& call) { call.a_strides.batch = 1024; });
  refuses("there is no activation", [](Arguments& call) { call.limit = 7; });
  refuses("c overlaps groups", [](Arguments& call) { call.groups = static_cast<const std::int32_t*>(call.c) + 200; });
  CHECK_THROWS_WITH(handle.gemm({.m = 6, .n = 32, .k = 64}, workload.arguments(), stream),
                    Contains("only under a grouping"));
  CHECK(watched->launches == 0);
}

TEST_CASE_METHOD(Fixture, "tuning a layer stores both products, and later calls take them", "[layers][tune]") {
  const MoeProblem problem = small_layer(9);
  const Handle handle = open();
  const Tuned tuned = handle.tune_moe(problem, {.seconds = 0.2, .database = folder / "layers.json", .stream = stream});
  CHECK(tuned.us > 0);
  options.databases = {tuned.database};
  for (const Handle& reader : {handle, open()}) {
    CHECK(reader.explain_moe(problem).origin == Origin::exact);
    CHECK(reader.explain_moe(problem).config == tuned.config);
  }
  MoeProblem other = problem;
  other.topk = 3;
  CHECK(handle.explain_moe(other).origin == Origin::heuristic);
}
