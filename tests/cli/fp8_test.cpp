// FP8 activations and fast sums on the command line.
#include "core/operands.hpp"
#include "core/reference.hpp"
#include "lib/npy.hpp"
#include "os/files.hpp"
#include "program.hpp"
#include "support/devices.hpp"
#include "support/processes.hpp"
#include "support/test.hpp"

using namespace fp4jit;
using namespace fp4jit::test;
using Catch::Contains;
using nlohmann::json;

namespace {

Words on_device() { return {"--device", device_id(), "--json"}; }

// A product and a layer.
Words work() {
  return Words{"--shape", "5x64x128", "--moe", "5x128x64", "--experts", "4", "--topk", "2"} + on_device();
}

Words tune(const std::string& database) { return {"tune", "--db", database, "--budget", "0.001"}; }

std::string refusal(const Words& arguments) {
  const Ending ending = cli(arguments);
  CHECK(ending.status == 2);
  return ending.errors;
}

// Tensors for 2 batches of 3x32x64.
struct Files {
  explicit Files(Rule rule)
      : operands(random_operands({.op = Op::mxfp4_w4a8, .m = 3, .n = 32, .k = 64, .l = 2, .rule = rule}, 1)) {
    write_npy(folder / "x.npy", {NpyType::uint16, {2, 3, 64}, operands.a});
    write_npy(folder / "b.npy", {NpyType::uint8, {2, 32, 32}, operands.b});
    write_npy(folder / "bs.npy", {NpyType::uint8, {2, 32, 2}, operands.b_scale});
  }

  [[nodiscard]] Words quantize() const {
    return {"quantize", "--format",       "fp8",         "--in",          folder / "x.npy",
            "--out",    folder / "q.npy", "--out-scale", folder / "s.npy"};
  }
  [[nodiscard]] Words run(const std::string& a) const {
    return Words{"run", "--op",           "mxfp4-w4a8", "--shape",         "3x32x64x2", "--a",           folder / a,
                 "--b", folder / "b.npy", "--b-scale",  folder / "bs.npy", "--out",     folder / "c.npy"} +
           on_device();
  }
  [[nodiscard]] Words run_quantised() const { return run("q.npy") + Words{"--a-scale", folder / "s.npy"}; }

  TemporaryFolder folder;
  Operands operands;
};

}  // namespace

TEST_CASE("run takes what quantize writes in FP8, or quantises for itself") {
  const auto [rule, name] = GENERATE(
      table<Rule, std::string>({{Rule::token, "token"}, {Rule::static_scale, "static"}, {Rule::floor, "floor"}}));
  const Files files(rule);
  const Words named{"--rule", name};
  const bool is_static = rule == Rule::static_scale;
  const std::string scale = json(files.operands.a_global_scale).dump();
  const Words quantize = files.quantize() + named + (is_static ? Words{"--global-scale", scale} : Words{});
  REQUIRE(cli(quantize).status == 0);
  const Bytes on_host = read_npy(files.folder / "q.npy").data;
  CHECK(cli(quantize + on_device()).json()["rule"] == name);
  CHECK(read_npy(files.folder / "q.npy").data == on_host);

  const Words scaled = is_static ? Words{"--a-global-scale", scale, "--alpha", scale} : Words{};
  for (const Words& run : {files.run_quantised(), files.run("x.npy") + scaled}) {
    CHECK(cli(run + named).json()["rule"] == name);
    const NpyArray c = read_npy(files.folder / "c.npy");
    CHECK(compare(files.operands, c.data.data(), reference(files.operands)).fault.value_or("right") == "right");
    std::filesystem::remove(files.folder / "c.npy");
  }
}

TEST_CASE("a rule or a scale that FP8 would not follow is refused by name") {
  const Files files(Rule::token);
  CHECK_THAT(refusal(files.quantize() + Words{"--rule", "even"}), Contains("rule even"));
  CHECK_THAT(refusal(files.quantize() + Words{"--global-scale", "1"}), Contains("--global-scale"));
  CHECK_THAT(refusal(files.quantize() + Words{"--scale-layout", "aiter"}), Contains("plain"));
  CHECK_THAT(refusal(files.run("x.npy") + Words{"--a-global-scale", "1"}), Contains("--rule static"));
  CHECK_THAT(refusal(files.run("x.npy") + Words{"--rule", "static"}), Contains("--a-global-scale"));
  REQUIRE(cli(files.quantize()).status == 0);
  CHECK_THAT(refusal(files.run("q.npy")), Contains("--a-scale"));
  CHECK_THAT(refusal(files.run_quantised() + Words{"--rule", "rceil"}), Contains("uint8"));
  CHECK_THAT(refusal(files.run_quantised() + Words{"--rule", "static"}), Contains("one positive value"));

  const Words explain = Words{"explain", "--op", "mxfp4-w4a8"} + work();
  CHECK_THAT(refusal(explain + Words{"--rule", "even"}), Contains("rule even"));
  CHECK_THAT(refusal(explain + Words{"--accumulate", "fast"}), Contains("accumulate = fast"));
}

TEST_CASE("misses with FP8 activations are tuned, reported, and served from a bundle") {
  const TemporaryFolder folder;
  const Words bench = Words{"bench", "--check-only", "--op", "mxfp4-w4a8"} + work();
  {
    const ScopedVariable log("FP4JIT_MISS_LOG", folder / "misses");
    REQUIRE(cli(bench).status == 0);
  }
  const Words outputs{"--shapes", folder / "misses", "--trials", folder / "t.csv", "--report", folder / "r.html"};
  const json tuned = cli(tune(folder / "db.json") + outputs + on_device()).json();
  REQUIRE(tuned.size() == 3);
  for (const json& product : tuned) CHECK(product["rule"] == "token");
  for (const char* file : {"t.csv", "r.html"})
    CHECK_THAT(read_file(folder / file, 1 << 20), Contains("mxfp4-w4a8/moe-up"));
  REQUIRE(cli({"precompile", "--db", folder / "db.json", "--arch", tuned[0]["arch"], "--out", folder / "b"}).status ==
          0);

  const ScopedVariable empty_cache("FP4JIT_CACHE_DIR", folder / "cache");
  const ScopedVariable no_compile("FP4JIT_NO_COMPILE", "1");
  for (const json& result : cli(bench + Words{"--db", folder / "b"}).json()) CHECK(result["outcome"] == "ok");
}

TEST_CASE("a bundle for exact sums serves fast ones without a compiler, and never the reverse") {
  const auto [tuned_for, called_with] =
      GENERATE(table<std::string, std::string>({{"exact", "fast"}, {"fast", "exact"}}));
  const TemporaryFolder folder;
  const json tuned = cli(tune(folder / "db.json") + Words{"--accumulate", tuned_for} + work()).json();
  CHECK(tuned.at(0)["op"] == (tuned_for == "fast" ? "mxfp4/fast" : "mxfp4"));
  CHECK(tuned.at(1)["products"][0]["op"] == (tuned_for == "fast" ? "mxfp4/moe-up/fast" : "mxfp4/moe-up"));
  const Words called = Words{"--accumulate", called_with} + work();
  for (const json& answer : cli(Words{"explain", "--db", folder / "db.json"} + called).json()) {
    CHECK((answer["origin"] == "heuristic") == (called_with == "exact"));
  }
  if (called_with == "exact") return;

  REQUIRE(cli({"precompile", "--db", folder / "db.json", "--arch", tuned[0]["arch"], "--out", folder / "b"}).status ==
          0);
  const ScopedVariable empty_cache("FP4JIT_CACHE_DIR", folder / "cache");
  const ScopedVariable no_compile("FP4JIT_NO_COMPILE", "1");
  const Words bench = Words{"bench", "--check-only"} + called;
  CHECK(cli(bench).status == 1);
  const json served = cli(bench + Words{"--db", folder / "b"}).json();
  for (const int index : {0, 1}) CHECK(served.at(index)["config"] == tuned[index]["config"]);
}
