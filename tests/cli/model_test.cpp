#include "os/files.hpp"
#include "program.hpp"
#include "support/devices.hpp"
#include "support/test.hpp"

using namespace fp4jit;
using namespace fp4jit::test;
using Catch::Contains;

namespace {

constexpr const char* kConfig = R"({"model_type": "qwen3_moe", "hidden_size": 64, "moe_intermediate_size": 32,
    "num_attention_heads": 2, "num_experts": 4, "num_experts_per_tok": 3, "num_hidden_layers": 2, "eps": Infinity,
    "torch_dtype": "float16"})";

}  // namespace

TEST_CASE("what is tuned for a checkpoint's folder is what its engine finds") {
  require_simulator();
  const TemporaryFolder folder;
  write_atomically(folder / "config.json", kConfig);
  write_atomically(folder / "hf_quant_config.json",
                   R"({"quantization": {"quant_algo": "W4A16_NVFP4", "exclude_modules": ["*.[qkv]_proj"]}})");
  const Words common{"--device", "sim", "--db", folder / "db.json", "--json"};
  const Words model{"--model", folder.path(), "--engine", "vllm", "--tp", "2", "--ep", "2", "--m", "4"};
  CHECK(cli(Words{"tune", "--budget", "0.01"} + common + model).json().size() == 2);

  const Words called{"--shape", "4x64x32", "--moe",       "4x64x32",   "--experts", "2",           "--topk",
                     "3",       "--op",    "nvfp4-w4a16", "--a-dtype", "fp16",      "--out-dtype", "fp16"};
  const auto found = cli(Words{"explain"} + common + called).json();
  REQUIRE(found.size() == 2);
  for (const auto& result : found) CHECK(result["origin"] == "exact");
}

TEST_CASE("flags about experts change a model's layers of experts alone") {
  const TemporaryFolder folder;
  write_atomically(folder / "config.json", kConfig);
  const auto found = cli({"explain", "--arch", "gfx950", "--json", "--model", folder.path(), "--engine", "vllm", "--m",
                          "4", "--topk", "2", "--activation", "gelu"})
                         .json();
  REQUIRE(found.size() == 3);
  CHECK_FALSE(found[0].contains("activation"));
  CHECK(found[2]["topk"] == 2);
  CHECK(found[2]["activation"] == "gelu");
}

TEST_CASE("ranks that an engine cannot have are refused") {
  const TemporaryFolder folder;
  write_atomically(folder / "config.json", kConfig);
  const auto [flags, cause] =
      GENERATE(table<Words, std::string>({{{"--ep", "2"}, "--engine"},
                                          {{"--engine", "transformers", "--tp", "2"}, "one rank"},
                                          {{"--engine", "transformers", "--ep", "2"}, "one rank"},
                                          {{"--engine", "vllm", "--ep", "0"}, "at least 1"},
                                          {{"--engine", "sglang"}, "'sglang'"}}));
  const Ending ending = cli(Words{"explain", "--arch", "gfx950", "--model", folder.path()} + flags);
  CHECK(ending.status == 2);
  CHECK_THAT(ending.errors, Contains(cause));
}
