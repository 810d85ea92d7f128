#include "lib/shapes/shapes.hpp"

#include "core/problem.hpp"
#include "db/entry.hpp"
#include "db/json.hpp"
#include "lib/shapes/model.hpp"
#include "lib/tuning/shard.hpp"
#include "os/environment.hpp"
#include "os/files.hpp"
#include "support/processes.hpp"
#include "support/test.hpp"

using namespace fp4jit;
using Catch::Contains;
using test::ScopedVariable;

namespace {

std::string text_of(const ShapeList& list) {
  std::string text;
  for (const Shape& shape : list.shapes) {
    text += (text.empty() ? "" : " ") + shape_text({.m = shape.m, .n = shape.n, .k = shape.k, .l = shape.l});
  }
  return text;
}

std::string shapes_in(const std::string& file) { return text_of(parse_shapes(file, "f")); }

std::string layers_in(const std::string& file, std::int64_t ranks) {
  return text_of(parse_model({"f", file}, {.tensor_parallel = ranks, .batch_sizes = {1}}));
}

std::string in_utf16(const std::string& ascii, bool big_endian) {
  std::string wide = big_endian ? "\xFE\xFF" : "\xFF\xFE";
  for (const char c : ascii) wide += big_endian ? std::string{'\0', c} : std::string{c, '\0'};
  return wide;
}

}  // namespace

TEST_CASE("a file as people save it gives the same shapes as a clean one") {
  const std::string file = GENERATE(values<std::string>({
      "M,N,K\n16,2112,7168\n4,96,512\n",
      "M,N,K\n16, 2112, 7168\n\n4, 96, 512",
      "\xEF\xBB\xBFShapes, rank 0;;\r\n\r\nk;n;m\r\n7168;2112;16\r\n;;\r\n512;96;4\r\n",
      "sep=;\rM;N;K\r16,0;2.112;7.168,00\r4;96;512\r",
      "\tm (tokens)\tn\tk\n0\t16.0\t2 112\t7.168E+03\n1\t4\t96\t512\n",
      "\"M\",\"N\",\"K\",\"note\"\n\"16\",\"2,112\",\"7,168\",\"two\nlines, \"\"quoted\"\"\"\n4,96,512\n",
      "| M | N | K |\n|---|---|---|\n| 16 | 2112 | 7168 |\n| 4 | 96 | 512 |\n",
      "# M N K\n16  2112 7168\n# 1 1 32\n 4    96  512\n",
      "M,N,K\n16,2112,7168\nK,N,M\n512,96,4\nExported on 3 May\n",
      "gfx,cu_num,M,N,K,kernelId,us\ngfx950,256,16,2112,7168,3,9.5\ngfx950,256,4,96,512,1,2\n",
      in_utf16("M\tN\tK\r\n16\t2112\t7168\r\n4\t96\t512\r\n", false),
      in_utf16("M,N,K\n16,2112,7168\n4,96,512\n", true),
      "# decode\n16x2112x7168  # qkv\n4 X 96 X 512\n",
      "[{\"M\": 16, \"N\": \"2112\", \"K\": 7168.0},\n \"4x96x512\"]",
      "{\n\"entries\": [{\"m\": 16, \"n\": 2112, \"k\": 7168},\n{\"m\": 4, \"n\": 96, \"k\": 512}]}",
      std::string("[INFO] up\n1, 2, 3\n[aiter] shape is M:16, N:2112, K:7168, not found\n"
                  "shape is M:8, N:8, K:64, not found tuned config in a8w8_tuned_gemm.csv\n"
                  "shape is M:9, N:[aiter] cut\n{\"message\": \"shape is M:4, N:96, K:512\"}\n"),
      std::string("hipblaslt-bench -m 2112 -n 16 -k 7168 --a_type f4_r --b_type f4_r\nhipblaslt-bench -m 1 -n 2 -k 32 "
                  "-r f16_r\n"
                  "- ./hipblaslt-bench --sizem=96 --sizen=4 --sizek=512 --batch_count 1 -r f4_r\n"),
  }));
  INFO(file);
  CHECK(shapes_in(file) == "16x2112x7168 4x96x512");
}

TEST_CASE("batches are read wherever a file can state them") {
  for (const char* file : {"B,M,N,K\n8,1,64,32", "1x64x32x8", R"({"m": 1, "n": 64, "k": 32, "l": 8})",
                           "hipblaslt-bench -m 64 -n 1 -k 32 --batch_count 8 --a_type f4_r"}) {
    CHECK(shapes_in(file) == "1x64x32x8");
  }
}

TEST_CASE("a column for both scale layouts gives way to one for a single operand") {
  const char* file = GENERATE("M,N,K,Scale Layout,a_scale_layout\n4,64,512,blocked,plain",
                              "M,N,K,a_scale_layout,scale_layout\n4,64,512,plain,blocked");
  const Problem problem =
      make_problem(parse_shapes(file, "f").shapes.at(0), GivenFields().set(&Problem::a_dtype, DType::fp4));
  CHECK(problem.b_scale_layout == Layout::blocked);
  CHECK(problem.a_scale_layout == Layout::plain);
}

TEST_CASE("an ambiguous file is refused with the line and the cause") {
  const auto [file, place, cause] = GENERATE(table<std::string, std::string, std::string>({
      {"\n16,2112,7168\n", "f:2:", "header"},
      {"M,N,K\n16,2,112,7,168\n", "f:2:", "5 cells"},
      {"M;N;K\n16.000;64;512\n", "f:2:", "could be 16 or 16000"},
      {"M,N,K\n16,64,7.17E+03\n", "f:2:", "rounded"},
      {"M,N,K\n1,64,32\n16.5,64,512\n", "f:3:", "'16.5' is no size"},
      {"M,N,K\n-16,64,512\n", "f:2:", "'-16' is no size"},
      {"M,N,K\n1,64,32\n#N/A,64,512\n", "f:3:", "'#N/A' is no size"},
      {"M,N,K\n1,64,32\n#REF!,64,512\n", "f:3:", "'#REF!' is no size"},
      {"M,N,K\n16,,512\n", "f:2:", "no 'n'"},
      {"M,N,K\n\"16,64,512\n", "f:2:", "quotation mark"},
      {"M,N,K,m\n", "f:1:", "two columns"},
      {"M,N,K,op\n1,64,32,fp6\n", "f:2:", "unknown op"},
      {"1x64x32\n16x64\n", "f:2:", "no shape"},
      {"hipblaslt-bench -m 64 -n 1 --a_type f4_r", "f:1:", "-k"},
      {"[[16, 64, 512]]", "f: entry 1", "no shape"},
      {R"({"hidden_size": 64})", "f:", "--model"},
      {"PK\3\4", "f:", "CSV"},
      {std::string("M\0,\0N\0,\0K\0", 10), "f:", "UTF-16"},
      {"```json\n{\n\"m\": 1,\n", "f:3:", "does not start as JSON"},
      {"", "f:", "no FP4 shape"},
  }));
  CHECK_THROWS_WITH(shapes_in(file), Catch::StartsWith(place) && Contains(cause));
}

TEST_CASE("the miss log gives back its problems unedited, even with a torn line") {
  const Problem first{Op::nvfp4, 1, 64, 128, 4, DType::fp4, DType::fp32, Layout::plain, Layout::blocked, Layout::aiter};
  const Problem second{.m = 3, .n = 32, .k = 64, .a_dtype = DType::fp16, .rule = Rule::rceil};
  const auto line = [](const Problem& problem) { return miss_json({"gfx950", "card", 256, problem}) + "\n"; };
  const ShapeList list = parse_shapes(line(first).substr(0, 30) + "\n" + line(first) + line(second), "f");
  REQUIRE(list.shapes.size() == 2);
  CHECK(make_problem(list.shapes[0], {}) == first);
  CHECK(make_problem(list.shapes[1], {}) == second);
  CHECK(make_problem(list.shapes[1], GivenFields().set(&Problem::out_dtype, DType::fp16)).out_dtype == DType::fp16);
  REQUIRE(list.notes.size() == 1);
  CHECK_THAT(list.notes[0], Contains("f:1:"));
}

TEST_CASE("shapes that a newer release wrote are refused by their version") {
  const std::string old_line = miss_json({"gfx950", "card", 256, {.m = 3, .n = 32, .k = 64}}) + "\n";
  const std::string new_line = R"({"op": "mxfp6", "m": 1, "n": 32, "k": 64, "schema_version": 2})";
  const auto newer = Contains("schema version 2 is newer");
  CHECK_THAT(parse_shapes(old_line + new_line, "f").notes.at(0), Contains("f:2:") && newer);
  CHECK_THROWS_WITH(shapes_in(new_line), newer);
  CHECK_THROWS_WITH(shapes_in(R"({"schema_version": 2, "entries": [{"m": 1, "n": 32, "k": 64}]})"), newer);
  CHECK(parse_shapes(old_line + R"({"level": "info", "schema_version": 7})", "f").shapes.size() == 1);
}

TEST_CASE("defaults depend on the op, and an impossible shape is refused with its line") {
  const Shape shape = parse_shape("4x64x512");
  CHECK(make_problem(shape, {}) ==
        Problem{Op::mxfp4, 4, 64, 512, 1, DType::bf16, DType::bf16, Layout::aiter, Layout::aiter});
  CHECK(make_problem(shape, GivenFields().set(&Problem::op, Op::nvfp4)).a_dtype == DType::fp4);
  CHECK(make_problem(shape, GivenFields().set(&Problem::op, Op::nvfp4)).out_dtype == DType::fp16);
  CHECK(make_problem(parse_shape("4x12x512"), {}).b_layout == Layout::plain);
  CHECK_THROWS_WITH(make_problem(parse_shapes("\n4x64x720", "f").shapes.at(0), {}),
                    Contains("f:2:") && Contains("K = 720"));
}

TEST_CASE("a model's configuration gives its sharded layers") {
  const std::string dense =
      R"({"hidden_size": 512, "intermediate_size": 1536, "num_attention_heads": 8, "num_key_value_heads": 2})";
  CHECK(layers_in(dense, 1) == "1x768x512 1x512x512 1x3072x512 1x512x1536");
  CHECK(layers_in(R"({"hidden_size": 1, "text_config": )" + dense + "}", 4) ==
        "1x256x512 1x512x128 1x768x512 1x512x384");
  CHECK(layers_in(R"({"model_type": "starcoder2", )" + dense.substr(1), 1) ==
        "1x768x512 1x512x512 1x1536x512 1x512x1536");
  CHECK(layers_in(R"({"model_type": "nemotron_h", "a\"": [-Infinity, NaN, Infinity], )" + dense.substr(1), 1) ==
        "1x768x512 1x512x512 1x1536x512 1x512x1536");
  CHECK_THROWS_WITH(layers_in(R"({"hidden_size": NaN})", 1), Contains("'NaN' is no size"));
  CHECK_THROWS_WITH(layers_in(dense, 3), Contains("num_attention_heads") && Contains("--tp"));
  CHECK_THROWS_WITH(layers_in(dense, 0), Contains("at least 1"));
  CHECK_THROWS_WITH(layers_in("{}", 1), Contains("hidden_size"));
  CHECK(layers_in(R"({"model_type": "gpt_oss", "hidden_size": 96, "intermediate_size": 64})", 1) == "1x128x96 1x96x64");
  CHECK(layers_in(R"({"hidden_size": 1024, "moe_intermediate_size": 128, "num_attention_heads": 4, "q_lora_rank": 96,
                      "kv_lora_rank": 64, "qk_nope_head_dim": 32, "qk_rope_head_dim": 16, "v_head_dim": 48})",
                  2) == "1x176x1024 1x96x96 1x160x64 1x1024x96 1x128x1024 1x1024x64");
}

TEST_CASE("users' sample files give their shapes") {
  const auto folder = environment("FP4JIT_SAMPLES_DIR");
  if (!folder) test::skip("FP4JIT_SAMPLES_DIR is not set");
  const auto sample = [&](const char* name) { return read_file(*folder + "/" + name, kMaxTextBytes); };
  CHECK(shapes_in(sample("leaderboard.csv")) ==
        "4x2880x512 16x2112x7168 32x4096x512 32x2880x512 64x7168x2048 256x3072x1536 16x2112x7168");
  CHECK(shapes_in(sample("spreadsheet.csv")) == "16x2112x7168 32x4096x512");
  CHECK(shapes_in(sample("server.log")) == "16x2112x7168 48x3072x1536");
  CHECK(shapes_in(sample("hipblaslt.log")) == "64x7168x2048");
  CHECK_THAT(layers_in(sample("deepseek-r1.config.json"), 8),
             Catch::StartsWith("1x2112x7168 1x3072x1536 1x4096x512 1x7168x2048 "));
  CHECK(layers_in(sample("gpt-oss-20b.config.json"), 1) == "1x5760x2880 1x2880x2880");
  CHECK(layers_in(sample("llama-70b.config.json"), 8) == "1x1280x8192 1x8192x1024 1x7168x8192 1x8192x3584");
}

TEST_CASE("shards cover each item once, whether they count from 0 or from 1") {
  const int first = GENERATE(0, 1);
  for (std::size_t item = 0; item < 7; ++item) {
    int holders = 0;
    for (int index = first; index < first + 3; ++index)
      holders += parse_shard(std::to_string(index) + "/3").holds(item) ? 1 : 0;
    CHECK(holders == 1);
  }
  for (const char* text : {"4/3", "0/0", "1", "-1/2", "1/2/3", "a/b"})
    CHECK_THROWS_WITH(parse_shard(text), Contains("I/N"));
}

TEST_CASE("a Slurm job array gives the shard") {
  const ScopedVariable variables[] = {{"SLURM_ARRAY_TASK_ID", "14"},
                                      {"SLURM_ARRAY_TASK_MIN", "10"},
                                      {"SLURM_ARRAY_TASK_MAX", "16"},
                                      {"SLURM_ARRAY_TASK_STEP", "2"},
                                      {"SLURM_ARRAY_TASK_COUNT", "4"}};
  CHECK(shard_from_slurm().index == 2);
  CHECK(shard_from_slurm().count == 4);
  const ScopedVariable with_a_gap("SLURM_ARRAY_TASK_COUNT", "3");
  CHECK_THROWS_WITH(shard_from_slurm(), Contains("--shard"));
}
