#include <algorithm>
#include <cmath>

#include "core/names.hpp"
#include "core/reference.hpp"
#include "lib/npy.hpp"
#include "os/files.hpp"
#include "program.hpp"
#include "support/devices.hpp"
#include "support/test.hpp"

using namespace fp4jit;
using namespace fp4jit::test;
using Catch::Contains;

namespace {

Words on_device() { return {"--device", device_id()}; }

// Writes the operands as .npy files, and returns the command that multiplies them into c.npy.
Words run_command(const Operands& operands, const TemporaryFolder& folder) {
  const Problem& p = operands.problem;
  Words words{"run", "--op", std::string(name_of(p.op)), "--shape", shape_text(p), "--out", folder / "c.npy"};
  const auto add = [&](const std::string& name, DType dtype, const std::vector<std::int64_t>& axes, const Bytes& data) {
    if (data.empty()) return;
    write_npy(folder / (name + ".npy"), {npy_type_of(dtype), axes, data});
    words = words + Words{"--" + name, folder / (name + ".npy")};
  };
  add("a", p.a_dtype, {p.l * p.m, p.a_dtype == DType::fp4 ? p.k / 2 : p.k}, operands.a);
  add("a-scale", DType::fp4, {std::ssize(operands.a_scale)}, operands.a_scale);
  add("b", DType::fp4, {p.l, p.n, p.k / 2}, operands.b);
  add("b-scale", DType::fp4, {std::ssize(operands.b_scale)}, operands.b_scale);
  add("bias", operands.bias_dtype, {p.n}, operands.bias);
  return words + on_device();
}

}  // namespace

TEST_CASE("bad usage and bad input exit with 2, name the cause and print no result") {
  const auto [arguments, cause] = GENERATE(table<Words, std::string>({
      {Words{}, "Usage"},
      {{"tune", "--shape", "4x64x512"}, "--db"},
      {{"explain", "--arch", "gfx950"}, "--shape"},
      {{"explain", "--shape", "4x64"}, "MxNxK"},
      {{"explain", "--shape", "4x64x720"}, "K = 720"},
      {{"explain", "--shape", "4x64x512", "--op", "fp6"}, "mxfp4-w4a16"},
      {{"explain", "--shape", "4x64x512", "--op", "nvfp4", "--a-dtype", "bf16", "--rule", "modelopt"}, "vllm"},
      {{"explain", "--shape", "4x64x512", "--tp", "2"}, "--model"},
      {{"explain", "--shapes", "absent.csv"}, "absent.csv"},
      {{"explain", "--shape", "4x64x512", "--arch", "gfx950", "--db", "absent.json"}, "absent.json"},
      {{"explain", "--shape", "4x64x512", "--device", "tpu"}, "tpu"},
      {{"emit", "--shape", "4x64x512", "--arch", "gfx906"}, "gfx950"},
      {{"emit", "--shape", "4x64x512", "--arch", "gfx950", "--config", "none:tile=1x1x1"}, "illegal"},
      {{"bench", "--shape", "4x64x512", "--device", "sim", "--config", "none:tile=1x1x1"}, "illegal"},
      {{"bench", "--shape", "0x64x512"}, "M = 0"},
      {{"bench", "--moe", "0x64x64", "--experts", "4", "--topk", "2"}, "M = 0"},
      {{"explain", "--moe", "4x64x64", "--experts", "4"}, "--topk"},
      {{"explain", "--moe", "4x64", "--experts", "4", "--topk", "2"}, "TxHxI"},
      {{"explain", "--moe", "4x64x64x2", "--experts", "4", "--topk", "2"}, "TxHxI"},
      {{"explain", "--moe", "4x64x48", "--experts", "4", "--topk", "2"}, "intermediate = 48"},
      {{"explain", "--shape", "4x64x64", "--experts", "4"}, "grouping"},
      {{"explain", "--shape", "4x64x64", "--gate-layout", "interleaved"}, "--activation"},
      {{"emit", "--moe", "4x64x32", "--experts", "4", "--topk", "2", "--arch", "gfx950"},
       "4x64x32 --grouping moe-down"},
      {{"bench", "--moe", "4x64x64", "--experts", "4", "--topk", "2", "--config", "none:tile=1x1x1"}, "UP + DOWN"},
      {{"bench", "--moe", "4x64x64", "--experts", "4", "--topk", "2", "--config", "a:tile=1x1x1 + b:tile=1x1x1"},
       "illegal"},
      {{"bench", "--moe", "4x64x64", "--experts", "4", "--topk", "2", "--aiter", "."}, "--aiter"},
      {{"bench", "--shape", "4x64x64", "--config", "a:tile=1x1x1 + b:tile=1x1x1"}, "one product"},
      {{"tune", "--shape", "4x64x512", "--db", "unused.json", "--budget", "0"}, "--budget"},
      {{"tune", "--shape", "4x64x512", "--db", "unused.json", "--family", "none"}, "family"},
      {{"tune", "--shape", "4x64x512", "--db", "unused.json", "--config", "none:tile=1x1x1"}, "illegal"},
      {{"tune", "--shape", "4x64x512", "--db", "unused.json", "--report", "./unused.json"}, "overwritten"},
      {{"tune", "--shape", "4x64x512", "--db", ""}, "--db"},
      {{"tune", "--model", ".", "--db", "unused.json", "--trials", "config.json"}, "overwritten"},
      {{"quantize", "--format", "mxfp4", "--in", "w.npy", "--out", "./w.npy", "--out-scale", "s.npy"}, "overwritten"},
      {{"quantize", "--format", "mxfp4", "--in", "w.npy", "--out", "./s.npy", "--out-scale", "s.npy"}, "overwritten"},
      {{"run", "--shape", "4x64x512", "--a", "a", "--b", "b", "--b-scale", "s", "--out", "./b"}, "overwritten"},
  }));
  const Ending ending = cli(arguments);
  CHECK(ending.status == 2);
  CHECK(ending.out.empty());
  CHECK_THAT(ending.errors, Contains(cause));
  CHECK_FALSE(std::filesystem::exists("unused.json"));
}

TEST_CASE("every field of a problem has a flag") {
  const auto found = cli({"explain", "--arch", "gfx950", "--json", "--shape", "3x32x128x2", "--shape", "3x32x128x2",
                          "--a-scale-layout", "plain", "--scale-layout", "blocked", "--a-dtype", "fp4", "--out-dtype",
                          "fp32", "--b-layout", "plain"})
                         .json();
  REQUIRE(found.size() == 1);
  const auto wanted = R"({"op": "mxfp4", "m": 3, "n": 32, "k": 128, "l": 2, "a_dtype": "fp4", "out_dtype": "fp32",
      "b_layout": "plain", "b_scale_layout": "blocked", "a_scale_layout": "plain", "arch": "gfx950",
      "origin": "heuristic"})"_json;
  for (const auto& [field, value] : wanted.items()) CHECK(found[0][field] == value);
}

TEST_CASE("a model's layer that FP4 cannot hold is named, and the others are kept") {
  const TemporaryFolder folder;
  write_atomically(folder / "config.json", R"({"model_type": "gpt_oss", "hidden_size": 96, "intermediate_size": 96})");
  const Ending ending =
      cli({"explain", "--arch", "gfx950", "--json", "--model", folder.path(), "--tp", "2", "--m", "1,8"});
  CHECK(ending.json().size() == 2);
  CHECK_THAT(ending.errors, Contains("down") && Contains("K = 48"));
}

TEST_CASE("a loop of symbolic links is named as the cause") {
  const TemporaryFolder folder;
  std::filesystem::create_symlink("config.json", folder / "config.json");
  const std::string path = folder / GENERATE(".", "config.json");
  const Ending ending = cli({"explain", "--arch", "gfx950", "--model", path});
  CHECK(ending.status == 2);
  CHECK_THAT(ending.errors, Contains("symbolic links"));
}

TEST_CASE("an impossible shape costs its line in a log, and the file in a list") {
  const TemporaryFolder folder;
  const auto explain = [&](const std::string& text) {
    write_atomically(folder / "f", text);
    return cli({"explain", "--arch", "gfx950", "--json", "--shapes", folder / "f"});
  };
  const Ending log = explain("shape is M:4, N:64, K:71, not found\nshape is M:4, N:64, K:512, not found\n");
  CHECK(log.json().size() == 1);
  CHECK_THAT(log.errors, Contains("f:1:") && Contains("K = 71"));
  CHECK(explain("shape is M:4, N:64, K:71, not found\n").status == 2);
  CHECK(explain("4x64x71\n4x64x512\n").status == 2);
}

TEST_CASE("emit prints a source that includes nothing and compiles") {
  const Target& target = device().info().target;
  const Ending ending = cli({"emit", "--shape", "4x64x512", "--arch", target.arch});
  REQUIRE(ending.status == 0);
  CHECK_THAT(ending.out, !Contains("#include"));
  CHECK(load(device(), ending.out)->function("fp4jit_multiply", 0) != nullptr);
}

TEST_CASE("devices lists the simulator as a source of estimates, and the self-test passes") {
  const auto simulator = cli({"devices", "--json"}).json().back();
  CHECK(simulator["arch"] == "gfx950");
  CHECK(simulator["source"] == "estimated");
  const auto checks = cli(Words{"devices", "--self-test", "--json"} + on_device()).json()[0]["self_test"];
  CHECK(checks.size() >= 6);
  for (const auto& check : checks) CHECK(check["passed"] == true);
}

TEST_CASE("a result from the simulator says so, even without a time") {
  require_simulator();
  CHECK_THAT(cli({"devices", "--device", "sim"}).out, Contains("simulated AMD"));
  const auto checked = cli({"bench", "--device", "sim", "--shape", "4x64x512", "--check-only", "--json"}).json();
  CHECK(checked.at(0)["source"] == "estimated");
  const TemporaryFolder folder;
  const Words run = run_command(random_operands({.m = 4, .n = 64, .k = 512}, 1), folder);
  CHECK(cli(run + Words{"--json"}).json()["simulated"] == device().info().simulated);
}

TEST_CASE("run multiplies .npy files") {
  const auto [problem, flags] = GENERATE(table<Problem, Words>({
      {{.m = 4, .n = 64, .k = 512}, {}},
      {{Op::mxfp4, 5, 48, 192, 1, DType::fp16, DType::fp32, Layout::aiter, Layout::aiter, Layout::plain, Rule::rceil},
       {"--b-layout", "aiter", "--scale-layout", "aiter", "--out-dtype", "fp32", "--rule", "rceil"}},
      {{Op::nvfp4, 3, 24, 128, 2, DType::fp4, DType::fp16, Layout::plain, Layout::blocked, Layout::blocked},
       {"--scale-layout", "blocked"}},
  }));
  Operands operands = random_operands(problem, 5);
  Random random(6);
  operands.alpha = 0.25F;
  operands.bias = random_normal_values(random, DType::fp32, problem.n);
  const TemporaryFolder folder;
  const Ending ending = cli(run_command(operands, folder) + flags + Words{"--alpha", "0.25"});
  INFO(ending.errors);
  REQUIRE(ending.status == 0);
  const NpyArray c = read_npy(folder / "c.npy");
  REQUIRE(c.type == npy_type_of(problem.out_dtype));
  REQUIRE(c.shape ==
          (problem.l == 1 ? std::vector{problem.m, problem.n} : std::vector{problem.l, problem.m, problem.n}));
  CHECK(compare(operands, c.data.data(), reference(operands)).fault.value_or("").empty());
}

TEST_CASE("run applies an activation and its limit, and refuses a grouping") {
  const Problem problem{.m = 4, .n = 64, .k = 512, .out_dtype = DType::fp32};
  const TemporaryFolder folder;
  const Words run = run_command(random_operands(problem, 5), folder) + Words{"--out-dtype", "fp32", "--alpha", "0.03"};
  const auto result = [&](const Words& flags) {
    const Ending ending = cli(run + flags);
    INFO(ending.errors);
    REQUIRE(ending.status == 0);
    return read_npy(folder / "c.npy");
  };
  const NpyArray plain = result({});
  const NpyArray gated = result({"--activation", "silu", "--gate-layout", "interleaved", "--limit", "1.5"});
  REQUIRE(gated.shape == std::vector<std::int64_t>{4, 32});
  int capped = 0;
  for (std::int64_t index = 0; index < gated.count(); ++index) {
    const double gate = std::min(load_value(DType::fp32, plain.data.data(), 2 * index), 1.5F);
    const double up = std::clamp(load_value(DType::fp32, plain.data.data(), 2 * index + 1), -1.5F, 1.5F);
    capped += gate == 1.5 ? 1 : 0;
    CHECK(load_value(DType::fp32, gated.data.data(), index) ==
          Approx(gate / (1 + std::exp(-gate)) * up).epsilon(2e-3).margin(2e-3));
  }
  CHECK(capped > 0);
  CHECK_THAT(cli(run + Words{"--limit", "1.5"}).errors, Contains("no activation"));
  const Ending grouped = cli(run + Words{"--grouping", "offsets", "--experts", "2"});
  CHECK(grouped.status == 2);
  CHECK_THAT(grouped.errors, Contains("--grouping offsets"));
}

TEST_CASE("run refuses a tensor that does not fit, and writes nothing") {
  const TemporaryFolder folder;
  const Words command = run_command(random_operands({.m = 4, .n = 64, .k = 512}, 1), folder);
  const auto [name, array, cause] = GENERATE(table<std::string, NpyArray, std::string>({
      {"a", {NpyType::uint16, {512, 4}, Bytes(4096)}, "(4, 512)"},
      {"a", {NpyType::float32, {4, 512}, Bytes(8192)}, "bf16"},
      {"a", {NpyType::uint8, {4, 256}, Bytes(1024)}, "--a-scale"},
      {"b", {NpyType::uint8, {63, 256}, Bytes(16128)}, "(64, 256)"},
      {"b-scale", {NpyType::uint8, {256, 16}, Bytes(4096)}, "(64, 16)"},
  }));
  write_npy(folder / (name + ".npy"), array);
  const Ending ending = cli(command);
  CHECK(ending.status == 2);
  CHECK_THAT(ending.errors, Contains("--" + name) && Contains(cause));
  CHECK_FALSE(std::filesystem::exists(folder / "c.npy"));
}

TEST_CASE("run takes no alias for the layout of a file") {
  const TemporaryFolder folder;
  const Problem problem{.m = 4, .n = 256, .k = 512};
  const Ending ending =
      cli(run_command(random_operands(problem, 1), folder) + Words{GENERATE("--b-layout", "--scale-layout"), "native"});
  CHECK(ending.status == 2);
  CHECK_THAT(ending.errors, Contains("alias"));
}

TEST_CASE("run refuses a batch whose axes are in another order") {
  const TemporaryFolder folder;
  const Words command = run_command(random_operands({.m = 4, .n = 64, .k = 512, .l = 2}, 1), folder);
  write_npy(folder / "a.npy", {NpyType::uint16, {4, 2, 512}, Bytes(8192)});
  const Ending ending = cli(command);
  CHECK(ending.status == 2);
  CHECK_THAT(ending.errors, Contains("(2, 4, 512)"));
}

TEST_CASE("quantize gives known bytes, on the host and on a device") {
  const TemporaryFolder folder;
  NpyArray values{NpyType::float32, {1, 32}, Bytes(128)};
  store_value(DType::fp32, values.data.data(), 0, 21);
  store_value(DType::fp32, values.data.data(), 1, -7);
  write_npy(folder / "x.npy", values);
  const Words command = Words{"quantize", "--json",         "--in",        folder / "x.npy",
                              "--out",    folder / "q.npy", "--out-scale", folder / "s.npy"} +
                        GENERATE(Words{}, on_device());
  // Under a scale of 4 the two values are 5.25 and -1.75, which round to 6 and -2.
  CHECK(cli(command + Words{"--format", "mxfp4"}).json()["layout"] == "plain");
  CHECK(read_npy(folder / "q.npy").shape == std::vector<std::int64_t>{1, 16});
  CHECK(read_npy(folder / "q.npy").data.at(0) == 0xC7);
  CHECK(read_npy(folder / "s.npy").data == Bytes{129});
  CHECK(cli(command + Words{"--format", "nvfp4"}).json()["global_scale"] == 1.0 / 128);
  CHECK(read_npy(folder / "q.npy").data.at(0) == 0xC7);
  CHECK(read_npy(folder / "s.npy").data == Bytes{0x7E, 0x38});
}

TEST_CASE("quantize names what native stood for, keeps tiny values, and writes both files or neither") {
  const TemporaryFolder folder;
  NpyArray values{NpyType::float32, {16, 64}, Bytes(4096)};
  store_value(DType::fp32, values.data.data(), 0, 0x1.8p-124F);
  write_npy(folder / "x.npy", values);
  const Words command{"quantize", "--in", folder / "x.npy", "--out", folder / "q.npy", "--format"};
  const Ending ending = cli(command + Words{"nvfp4", "--layout", "native", "--out-scale", folder / "s.npy"});
  CHECK_THAT(ending.out, Contains("layout aiter"));
  // 6 times a scale of 1 times the least normal number.
  CHECK(read_npy(folder / "q.npy").data.at(0) == 0x07);
  CHECK(read_npy(folder / "s.npy").data.at(0) == 0x38);

  write_atomically(folder / "q.npy", "earlier codes");
  std::filesystem::permissions(folder / "s.npy", std::filesystem::perms{0444});
  CHECK(cli(command + Words{"mxfp4", "--out-scale", folder / GENERATE("s.npy", ".")}).status == 1);
  CHECK(read_file(folder / "q.npy", 1 << 20) == "earlier codes");
  CHECK(std::ranges::distance(std::filesystem::directory_iterator(folder.path())) == 3);
}
