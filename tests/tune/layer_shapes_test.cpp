// Layers and their products, in flags and in files.
#include <algorithm>

#include "core/experts.hpp"
#include "db/database.hpp"
#include "lib/shapes/shapes.hpp"
#include "lib/tuning/report.hpp"
#include "support/test.hpp"

using namespace fp4jit;
using Catch::Contains;

namespace {

using Flags = std::vector<std::pair<std::string, std::string>>;

GivenFields fields_of(const Flags& flags) {
  GivenFields fields;
  for (const auto& [name, value] : flags) read_setting(fields, name, value);
  return fields;
}

MoeProblem layer_with(Flags flags) {
  flags.insert(flags.begin(), {{"experts", "8"}, {"topk", "2"}});
  return make_layer("16x256x128", fields_of(flags));
}

std::vector<Problem> problems_in(const std::string& file, const Flags& flags = {}) {
  std::vector<Problem> problems;
  for (const Shape& shape : parse_shapes(file, "f").shapes) problems.push_back(make_problem(shape, fields_of(flags)));
  return problems;
}

}  // namespace

TEST_CASE("a layer's defaults are those of repacked weights") {
  CHECK(layer_with({}) == MoeProblem{Op::mxfp4, 16, 256, 128, 8, 2, DType::bf16, Activation::silu,
                                     GateLayout::interleaved, Layout::aiter, Layout::aiter, Layout::aiter,
                                     Layout::aiter});
  CHECK(layer_with({{"b_layout", "aiter"}}).gate_layout == GateLayout::halves);
  CHECK(layer_with({{"gate_layout", "halves"}}).gate_layout == GateLayout::halves);
  CHECK(layer_with({{"op", "nvfp4"}}).dtype == DType::bf16);
  CHECK(layer_with({{"a_dtype", "fp16"}}).dtype == DType::fp16);
  CHECK(layer_with({{"scale_layout", "aiter-stacked"}}).w2_scale_layout == Layout::aiter_stacked);
}

TEST_CASE("a product given alone has the defaults of its layer") {
  const std::string op = GENERATE("mxfp4", "nvfp4");
  const auto [up, down] = products_of(layer_with({{"op", op}}));
  const auto alone = [&](const char* shape, const char* grouping) {
    return make_problem(parse_shape(shape),
                        fields_of({{"op", op}, {"grouping", grouping}, {"experts", "8"}, {"topk", "2"}}));
  };
  CHECK(alone("16x256x256", "moe-up") == up);
  CHECK(alone("16x256x128", "moe-down") == down);
}

TEST_CASE("a flag that means nothing to a layer is refused") {
  const auto [flags, cause] = GENERATE(table<Flags, std::string>({
      {{{"grouping", "offsets"}}, "--grouping"},
      {{{"out_dtype", "fp32"}}, "--out-dtype"},
      {{{"a_scale_layout", "plain"}}, "--a-scale-layout"},
      {{{"a_dtype", "fp4"}}, "bf16 or fp16"},
      {{{"activation", "none"}}, "needs an activation"},
      {{{"activation", "relu2"}, {"gate_layout", "halves"}}, "--gate-layout"},
      {{{"op", "mxfp4-w4a16"}, {"rule", "floor"}}, "--rule"},
      {{{"op", "nvfp4"}, {"rule", "floor"}}, "vllm"},
      {{{"op", "mxfp4/moe-up"}}, "--grouping"},
      {{{"op", "mxfp4-w4a8"}, {"rule", "even"}}, "rule even"},
      {{{"op", "mxfp4-w4a8"}, {"a_dtype", "fp8"}}, "bf16 or fp16"},
      {{{"topk", "17"}}, "topk = 17"},
  }));
  CHECK_THROWS_WITH(layer_with(flags), Contains(cause));
}

TEST_CASE("miss logs, databases and tables of trials give back their products unedited") {
  const auto [up, down] = products_of({Op::nvfp4, 16, 256, 128, 8, 2, DType::fp16, Activation::gpt_oss});
  const std::vector<Problem> problems{
      {.m = 3, .n = 32, .k = 64},
      {.m = 3, .n = 32, .k = 64, .activation = Activation::gelu, .gate_layout = GateLayout::interleaved16},
      {.m = 9, .n = 32, .k = 64, .b_scale_layout = Layout::aiter_stacked, .grouping = Grouping::masked, .experts = 3},
      {.m = 3, .n = 32, .k = 64, .accumulate = Accumulate::fast},
      {.op = Op::mxfp4_w4a8, .m = 3, .n = 32, .k = 64, .a_dtype = DType::fp8, .rule = Rule::static_scale},
      products_of(
          {.tokens = 2, .hidden = 64, .intermediate = 32, .experts = 2, .topk = 1, .accumulate = Accumulate::fast})
          .up,
      down,
      up};
  const DeviceInfo card{.name = "card", .target = target_for("gfx950")};
  const Config config = parse_config("direct:tile=16x16x128");
  std::string log;
  Database database;
  std::vector<TunedShape> shapes;
  for (const Problem& problem : problems) {
    log += miss_json(key_of(problem, card)) + "\n";
    database.put({.key = key_of(problem, card), .config = config, .us = 1});
    shapes.push_back({problem, card, {.trials = {{config, {.us = 1}}}}});
  }
  for (const std::string& file : {log, trials_csv(shapes), trials_json(shapes), database.text()}) {
    INFO(file);
    CHECK_THAT(file, Contains("nvfp4/moe-up") && Contains("mxfp4/activated"));
    CHECK(std::ranges::is_permutation(problems_in(file), problems));
  }
}

TEST_CASE("records of one size that differ in a field are all read") {
  std::string log;
  for (const char* experts : {"32", "128"}) {
    log += R"({"op": "mxfp4/offsets", "m": 1, "n": 32, "k": 64, "schema_version": 1, "experts": )";
    log += std::string(experts) + "}\n";
  }
  CHECK(problems_in(log).size() == 2);
}

TEST_CASE("the suffix of an op gives the grouping, and must agree with the other fields") {
  const std::string header = "op,m,n,k,experts,grouping,activation\n";
  CHECK(problems_in(header + "MXFP4/Offsets,4,32,64,3,,\n").at(0).grouping == Grouping::offsets);
  CHECK(problems_in(header + "mxfp4,4,32,64,3,masked,\n").at(0).grouping == Grouping::masked);
  CHECK(stored_op(
            problems_in(header + "mxfp4/activated,4,32,64,,,\n", {{"activation", "gelu"}, {"op", "nvfp4"}}).at(0)) ==
        "nvfp4/activated");
  const auto [row, cause] = GENERATE(table<std::string, std::string>({
      {"mxfp4/offsets,4,32,64,3,masked,", "those of mxfp4/masked"},
      {"mxfp4/offsets,4,32,64,3,none,", "its op is 'mxfp4/offsets'"},
      {"mxfp4/activated,4,32,64,,,", "its op is 'mxfp4/activated'"},
      {"mxfp4/activated,4,32,64,3,offsets,silu", "those of mxfp4/offsets"},
      {"mxfp4/sparse,4,32,64,,,", "unknown op 'mxfp4/sparse'"},
      {"mxfp4/,4,32,64,,,", "mxfp4/moe-down"},
      {"mxfp4/moe-up,4,64,64,3,,", "topk = 0"},
  }));
  CHECK_THROWS_WITH(problems_in(header + row), Contains("f:2:") && Contains(cause));
}

TEST_CASE("the suffix /fast gives the way to accumulate, and a flag overrides it") {
  const std::string file =
      "op,m,n,k,experts\nmxfp4/fast,4,32,64,\nmxfp4/offsets/fast,4,32,64,3\nmxfp4/masked,4,32,64,3\n";
  const auto ops = [&](const Flags& flags) {
    std::string text;
    for (const Problem& problem : problems_in(file, flags)) text += stored_op(problem) + " ";
    return text;
  };
  CHECK(ops({}) == "mxfp4/fast mxfp4/offsets/fast mxfp4/masked ");
  CHECK(ops({{"accumulate", "fast"}}) == "mxfp4/fast mxfp4/offsets/fast mxfp4/masked/fast ");
  CHECK(ops({{"accumulate", "exact"}}) == "mxfp4 mxfp4/offsets mxfp4/masked ");
  CHECK(layer_with({{"accumulate", "fast"}}).accumulate == Accumulate::fast);
  CHECK_THROWS_WITH(problems_in("op,m,n,k,accumulate\nmxfp4/fast,4,32,64,exact\n"), Contains("its op is 'mxfp4/fast'"));
  CHECK_THROWS_WITH(problems_in("op,m,n,k\nnvfp4/fast,4,32,64\n"), Contains("unknown op 'nvfp4/fast'"));
}

TEST_CASE("a file's rule even is refused for FP8, unless it was given for another op") {
  const std::string header = "op,m,n,k,rule\n";
  const Flags fp8{{"op", "mxfp4-w4a8"}};
  CHECK(problems_in(header + "mxfp4-w4a8,4,32,64,\n").at(0).rule == Rule::token);
  CHECK(problems_in(header + "mxfp4,4,32,64,even\n", fp8).at(0).rule == Rule::token);
  CHECK_THROWS_WITH(problems_in(header + "mxfp4-w4a8,4,32,64,even\n"), Contains("f:2:") && Contains("rule even"));
  CHECK_THROWS_WITH(problems_in(header + ",4,32,64,even\n", fp8), Contains("rule even"));
}
