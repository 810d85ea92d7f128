#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "core/names.hpp"
#include "lib/shapes/model.hpp"
#include "support/test.hpp"

using namespace fp4jit;
using Catch::Contains;
using Json = nlohmann::json;

namespace {

constexpr const char* kLlama = R"({"model_type": "llama", "hidden_size": 512, "intermediate_size": 1536,
    "num_attention_heads": 8, "num_key_value_heads": 2, "num_hidden_layers": 2, "dtype": "bfloat16",
    "quantization_config": {"quant_method": "modelopt", "quant_algo": "NVFP4"}})";
constexpr const char* kQwen = R"({"model_type": "qwen3_moe", "moe_intermediate_size": 96, "num_experts": 10,
    "num_experts_per_tok": 4})";
constexpr const char* kGptOss = R"({"model_type": "gpt_oss", "hidden_size": 2880, "intermediate_size": 2880,
    "num_attention_heads": 64, "num_key_value_heads": 8, "num_local_experts": 32, "num_experts_per_tok": 4,
    "quantization_config": {"quant_method": "mxfp4", "quant_algo": null}})";

// kLlama with these changes, where null removes a member.
std::string config(std::initializer_list<std::string> patches) {
  Json json = Json::parse(kLlama);
  for (const std::string& patch : patches) json.merge_patch(Json::parse(patch));
  return json.dump();
}

std::string quantised(const std::string& members) { return R"({"quantization_config": {)" + members + "}}"; }

struct Found {
  std::string sizes;  // NxK, then HxI/experts
  std::string notes;
  std::vector<Problem> problems;
  std::vector<MoeProblem> layers;
};

Found read(const ModelFiles& files, ModelOptions options, const GivenFields& flags = {}) {
  options.batch_sizes = {4};
  const ModelShapes model = parse_model(files, options, flags);
  Found found;
  for (const Shape& shape : model.shapes) {
    found.problems.push_back(make_problem(shape, flags));
    found.sizes += fmt::format("{}x{} ", shape.n, shape.k);
  }
  for (const Shape& shape : model.layers) {
    const MoeProblem& layer = found.layers.emplace_back(make_layer(shape, flags));
    found.sizes += fmt::format("{}x{}/{} ", layer.hidden, layer.intermediate, layer.experts);
  }
  found.sizes.pop_back();
  for (const std::string& note : model.notes) found.notes += note + "\n";
  return found;
}

Found vllm(const std::string& text, std::int64_t tensor = 1, std::int64_t expert = 1, const GivenFields& flags = {}) {
  return read({"f", text}, {.engine = Engine::vllm, .tensor_parallel = tensor, .expert_parallel = expert}, flags);
}

Found transformers(const std::string& text, const GivenFields& flags = {}) {
  return read({"f", text}, {.engine = Engine::transformers}, flags);
}

Found plain(const std::string& text, const GivenFields& flags = {}) { return read({"f", text}, {}, flags); }

}  // namespace

TEST_CASE("vLLM fuses and shards, and transformers does neither") {
  CHECK(vllm(kLlama, 4).sizes == "256x512 512x128 768x512 512x384");
  CHECK(transformers(kLlama).sizes == "512x512 128x512 128x512 512x512 1536x512 1536x512 512x1536");
  CHECK(transformers(config({R"({"model_type": "phi3"})"})).sizes == "768x512 512x512 3072x512 512x1536");
  CHECK(vllm(kLlama).notes.empty());
}

TEST_CASE("vLLM cuts experts in whole blocks, or shares them out whole") {
  const Found found = vllm(config({kGptOss}), 8);
  CHECK(found.layers ==
        std::vector<MoeProblem>{{Op::mxfp4_w4a16, 4, 2880, 384, 32, 4, DType::bf16, Activation::gpt_oss,
                                 GateLayout::interleaved, Layout::aiter, Layout::aiter, Layout::aiter, Layout::aiter}});
  CHECK(found.problems.empty());
  CHECK(vllm(config({kGptOss}), 4).sizes == "2880x736/32");
  CHECK(vllm(config({kGptOss}), 8, 8).sizes == "2880x2880/4");
  CHECK(vllm(config({kQwen}), 4).sizes == "256x512 512x128 512x32/10");
  CHECK(vllm(config({kQwen}), 4, 4).sizes == "256x512 512x128 512x96/2 512x96/3");
  CHECK_THAT(vllm(config({kQwen}), 1, 2).notes, Contains("data parallelism"));
  CHECK_THROWS_WITH(vllm(config({kQwen}), 4, 2), Contains("--ep 2") && Contains("--tp 4"));
  CHECK_THROWS_WITH(vllm(config({kQwen}), 1, 16), Contains("10 experts"));
  CHECK_THROWS_WITH(vllm(kLlama, 2, 2), Contains("no experts"));
}

TEST_CASE("the config gives the op, the rule and the types, and flags override them") {
  CHECK(vllm(kLlama).problems[0] ==
        Problem{Op::nvfp4, 4, 768, 512, 1, DType::bf16, DType::bf16, Layout::aiter, Layout::aiter});
  const std::string half = config({kQwen, R"({"dtype": null, "torch_dtype": "float16"})"});
  CHECK(vllm(half).problems[0].out_dtype == DType::fp16);
  CHECK(vllm(half).layers[0].dtype == DType::fp16);
  CHECK(vllm(half, 1, 1, GivenFields().set(&Problem::a_dtype, DType::bf16)).problems[0].out_dtype == DType::bf16);
  CHECK(vllm(config({R"({"model_type": "gemma2", "dtype": "float16"})"})).problems[0].a_dtype == DType::bf16);
  CHECK_THAT(vllm(config({R"({"dtype": "float32"})"})).notes, Contains("float32") && Contains("bf16"));

  const std::string spec = R"({"dtype": "fp4", "qscheme": "per_group", "group_size": 32, "scale_format": "e8m0",
                               "scale_calculation_mode": "floor"})";
  const std::string quark =
      config({kQwen, quantised(R"("quant_method": "quark", "quant_algo": null, "global_quant_config": {"weight": )" +
                               spec + R"(, "input_tensors": )" + spec + "}")});
  CHECK(vllm(quark).problems[0].rule == Rule::floor);
  CHECK(vllm(quark).layers[0].rule == Rule::floor);
  CHECK(vllm(quark, 1, 1, GivenFields().set(&Problem::rule, Rule::ceil)).layers[0].rule == Rule::ceil);
  CHECK(vllm(quark, 1, 1, GivenFields().set(&Problem::op, Op::nvfp4)).layers[0].op == Op::nvfp4);

  CHECK(vllm(quark).problems[0].accumulate == Accumulate::fast);
  CHECK(transformers(quark).layers[0].accumulate == Accumulate::fast);
  const Found exact = vllm(quark, 1, 1, GivenFields().set(&Problem::accumulate, Accumulate::exact));
  CHECK(exact.problems[0].accumulate == Accumulate::exact);
  CHECK(exact.layers[0].accumulate == Accumulate::exact);
  CHECK(vllm(quark, 1, 1, GivenFields().set(&Problem::op, Op::mxfp4_w4a8)).layers[0].rule == Rule::token);
}

TEST_CASE("FP8 activations come from the config, or on request for weight-only MXFP4") {
  const Found found = vllm(config({kQwen, quantised(R"("quant_algo": "W4A8_MXFP4_FP8")")}));
  CHECK(found.problems[0].op == Op::mxfp4_w4a8);
  CHECK(found.problems[0].rule == Rule::static_scale);
  CHECK(found.layers[0].rule == Rule::static_scale);

  const ModelOptions asked{.engine = Engine::vllm, .fp8_activations = true};
  const Found weight_only = read({"f", config({kGptOss})}, asked);
  CHECK(weight_only.layers[0].op == Op::mxfp4_w4a8);
  CHECK(weight_only.layers[0].rule == Rule::token);
  CHECK(weight_only.notes.empty());
  const Found other = read({"f", kLlama}, asked);
  CHECK(other.problems[0].op == Op::nvfp4);
  CHECK_THAT(other.notes, Contains("--fp8-activations changes nothing"));
}

TEST_CASE("a matrix is left out only if every block leaves it alone") {
  const auto ignoring = [](const std::string& patch, const std::string& names) {
    return vllm(config({patch, quantised(R"("ignore": [)" + names + "]")}));
  };
  CHECK(ignoring("{}", R"("model.layers.0.self_attn*")").sizes == "768x512 512x512 3072x512 512x1536");
  CHECK(ignoring("{}", R"("model.layers.0.self_attn*", "model.layers.1.self_attn*")").sizes == "3072x512 512x1536");
  const Found partly = ignoring("{}", R"("*.k_proj")");
  CHECK(partly.sizes == "512x512 3072x512 512x1536");
  CHECK_THAT(partly.notes, Contains("different ways, in qkv"));
  CHECK(ignoring(kQwen, R"("*.experts.*")").sizes == "768x512 512x512");

  const std::string mixtral = R"({"model_type": "mixtral", "num_local_experts": 8, "num_experts_per_tok": 2})";
  CHECK(ignoring(mixtral, R"("*.block_sparse_moe.experts.*.w[123]")").sizes == "768x512 512x512");
  for (const std::string prefix : {"language_model.model", "model.language_model"}) {
    const Json nested = {{"text_config", Json::parse(kLlama)}};
    CHECK(ignoring(nested.dump(), "\"" + prefix + ".layers.*.mlp*\"").sizes == "768x512 512x512");
  }
}

TEST_CASE("blocks have schemes of their own, and those that no op follows are named") {
  const Found found = transformers(config({quantised(R"("quant_algo": "MIXED_PRECISION", "kv_cache_quant_algo": "FP8",
      "quantized_layers": {"model.layers.0.mlp.down_proj": {"quant_algo": "NVFP4"},
                           "model.layers.1.mlp.down_proj": {"quant_algo": "W4A16_NVFP4"},
                           "model.layers.1.self_attn.o_proj": {"quant_algo": "FP8"}})")}));
  REQUIRE(found.sizes == "512x1536 512x1536");
  CHECK(found.problems[0].op == Op::nvfp4);
  CHECK(found.problems[1].op == Op::nvfp4_w4a16);
  CHECK_THAT(found.notes, Contains("\"FP8\", in o") && Contains("KV cache"));

  const Found v4 = vllm(config({kQwen, R"({"model_type": "deepseek_v4"})", quantised(R"("quant_method": "fp8")")}));
  CHECK(v4.sizes == "512x96/10");
  CHECK_THAT(v4.notes, Contains("FP8 weights, in shared expert") && Contains("only the experts"));
}

TEST_CASE("a model without FP4 layers takes the op of the flags") {
  const std::string wide = config({R"({"quantization_config": null, "vocab_size": 1024})"});
  CHECK(transformers(wide).problems.size() == 7);
  CHECK(transformers(wide).problems[0].op == Op::mxfp4_w4a16);
  CHECK(vllm(wide).problems[0].accumulate == Accumulate::exact);
  CHECK_THAT(vllm(wide).notes, Contains("no quantisation") && Contains("the op mxfp4,"));
  const std::string fp8 = config({quantised(R"("quant_algo": "FP8")")});
  CHECK_THROWS_WITH(vllm(fp8), Contains("FP8") && Contains("--op"));
  CHECK(vllm(fp8, 1, 1, GivenFields().set(&Problem::op, Op::nvfp4)).problems.size() == 4);
}

TEST_CASE("a quantised output layer counts under transformers alone") {
  const std::string text = config({R"({"vocab_size": 1024})"});
  CHECK_THAT(transformers(text).sizes, Catch::EndsWith(" 1024x512"));
  CHECK(vllm(text).problems.size() == 4);
  CHECK_THAT(vllm(text).notes, Contains("lm_head"));
}

TEST_CASE("without an engine, only matrices that the model has are given, under the op of the flags") {
  const Found found = plain(config({kQwen}));
  CHECK(found.sizes == "768x512 512x512 192x512 512x96");
  CHECK(found.problems[0].op == Op::mxfp4);
  CHECK_THAT(found.notes, Contains("asks for the op nvfp4") && Contains("--engine"));
  CHECK(plain(config({kQwen, R"({"mlp_only_layers": [1]})"})).sizes ==
        "768x512 512x512 3072x512 512x1536 192x512 512x96");
  CHECK(plain(kLlama, GivenFields().set(&Problem::op, Op::nvfp4)).notes.empty());
  CHECK_THAT(plain(config({quantised(R"("ignore": 7)")})).notes, Contains("not read") && Contains("ignore"));
}

TEST_CASE("a model type that is not known is named, with the ways that work for any") {
  const std::string text = config({R"({"model_type": "jamba"})"});
  const auto advice = Catch::Matches(R"(.*'jamba'.*fp4jit.torch.tune.*FP4JIT_MISS_LOG[^]*)");
  CHECK(plain(text).sizes == "768x512 512x512 3072x512 512x1536");
  CHECK_THAT(plain(text).notes, advice && Contains("guess"));
  CHECK_THROWS_WITH(vllm(text), advice);
  CHECK_THROWS_WITH(plain(R"({"model_type": "jamba"})"), advice);
  CHECK_THROWS_WITH(transformers(config({R"({"model_type": null})"})), Contains("model_type"));
}

TEST_CASE("absurd and mistyped members are refused by name") {
  CHECK_THROWS_WITH(vllm(config({R"({"num_hidden_layers": 1000000})"})), Contains("1000000 blocks"));
  CHECK_THROWS_WITH(vllm(config({kQwen, R"({"num_experts": 1000000})"})), Contains("experts = 1000000"));
  CHECK_THROWS_WITH(vllm(config({kQwen, R"({"mlp_only_layers": 3})"})), Contains("mlp_only_layers"));
  CHECK_THROWS_WITH(vllm(config({kQwen, R"({"num_experts_per_tok": null})"})), Contains("num_experts_per_tok"));
  CHECK_THROWS_WITH(vllm(config({R"({"model_type": "nemotron_h", "hybrid_override_pattern": "*Z"})"})),
                    Contains("block 1"));
  CHECK_THAT(transformers(config({kQwen, R"({"hidden_act": "tanh"})"})).notes, Contains("activation 'tanh'"));
}
