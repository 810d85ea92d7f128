// FP4JIT_AITER_DIR names aiter's folder, or its hsa/gfx950/f4gemm.
#include <cstdlib>

#include "os/files.hpp"
#include "program.hpp"
#include "support/devices.hpp"
#include "support/test.hpp"

namespace fp4jit::test {

using Catch::Contains;

namespace {

const Words kLayerBench{"bench", "--device", "sim", "--aiter-only", "--aiter"};
constexpr const char* kExpertList = "fmoe_bf16_pertokenMXfp4_g1u1_silu.csv";

}  // namespace

TEST_CASE("bench on the simulator says why a kernel takes its time", "[aiter]") {
  require_simulator();
  const nlohmann::json counters =
      cli({"bench", "--device", "sim", "--shape", "4x64x256", "--json"}).json()[0]["counters"];
  CHECK(counters["vgprs"] > 0);
  CHECK(counters["written_bytes"] >= 4 * 64 * 2);
  CHECK(counters["hbm_read_bytes"] >= 64 * 256 / 2);
  CHECK(counters["mfma_utilisation"] > 0);
}

TEST_CASE("bench --aiter refuses a wrong folder, kernel, problem or file", "[aiter]") {
  const TemporaryFolder folder;
  const auto bench = [&](const Words& more) {
    const Ending ending = cli(Words{"bench", "--device", "sim", "--aiter-only", "--aiter", folder / "."} + more);
    return std::to_string(ending.status) + " " + ending.errors;
  };
  const auto bad_usage = Catch::StartsWith("2 ");
  CHECK_THAT(bench({"--shape", "1x128x256"}), bad_usage && Contains("holds no f4gemm"));
  write_atomically(folder / "f4gemm/f4gemm_bf16_per1x32Fp4.csv",
                   "tile_M,tile_N,splitK,bpreshuffle,knl_name,co_name\n256,256,0,1,symbol,wide.co\n");
  CHECK_THAT(bench({"--shape", "1x256x256", "--aiter-kernel", "narrow"}), bad_usage && Contains("narrow.co"));
  CHECK_THAT(bench({"--shape", "1x128x256"}), bad_usage && Contains("N must be a multiple of 256"));
  CHECK_THAT(bench({"--shape", "1x256x128"}), bad_usage && Contains("K must be a multiple of 256"));
  CHECK_THAT(bench({"--shape", "1x256x256", "--op", "nvfp4"}), bad_usage && Contains("compute mxfp4"));
  write_atomically(folder / "f4gemm/f4gemm_bf16_per1x32Fp4.csv",
                   "\xEF\xBB\xBFknl_name;co_name;tile_N;tile_M;bpreshuffle\r\nsymbol;wide.co;256;256;1\r\n");
  CHECK_THAT(bench({"--shape", "1x128x256"}), bad_usage && Contains("N must be a multiple of 256"));
  write_atomically(folder / "f4gemm/wide.co", "\177ELF");
  CHECK_THAT(bench({"--shape", "1x256x256"}), Catch::StartsWith("1 ") && Contains("wide.co"));
}

TEST_CASE("Each of aiter's pre-shuffled kernels gives the reference result in the simulator", "[aiter]") {
  const char* folder = std::getenv("FP4JIT_AITER_DIR");
  if (folder == nullptr) skip("FP4JIT_AITER_DIR is not set");
  int kernels = 0;
  for (const auto& file : std::filesystem::recursive_directory_iterator(folder)) {
    const std::string name = file.path().stem();
    if (!name.starts_with("f4gemm_bf16_per1x32Fp4_BpreShuffle_")) continue;
    CAPTURE(name);
    const Ending ending = cli({"bench", "--device", "sim", "--shape", "17x512x1536", "--shape", "300x1536x2304",
                               "--aiter", folder, "--aiter-kernel", name, "--aiter-only", "--json"});
    for (const nlohmann::json& row : ending.json()) CHECK(row["aiter_us"] > 0);
    ++kernels;
  }
  CHECK(kernels >= 34);
}

TEST_CASE("bench --moe --aiter refuses what aiter's expert kernels cannot do", "[aiter]") {
  const TemporaryFolder folder;
  const auto refusal = [&](const std::string& sizes, const Words& more = {"--check-only"}) {
    const Ending ending =
        cli(kLayerBench + Words{folder / ".", "--moe", sizes, "--experts", "4", "--topk", "2"} + more);
    CHECK(ending.status == 2);
    return ending.errors;
  };
  CHECK_THAT(refusal("1x512x256"), Contains("holds no fmoe") && Contains("hsa/gfx950/fmoe/silu"));
  write_atomically(folder / "fmoe/silu" / kExpertList,
                   "knl_name,co_name,vskip,ps,subGU_m,subGU_n,flat\n"
                   "symbol,wide.co,0,0,32,512,0\nsymbol,skipping.co,1,0,32,256,0\n");
  CHECK_THAT(refusal("1x512x512", {}), Contains("add --check-only"));
  CHECK_THAT(refusal("1x512x256"), Contains("I must be a multiple of 512"));
  CHECK_THAT(refusal("1x768x512"), Contains("H must be a multiple of 512"));
  CHECK_THAT(refusal("8192x1024x512"), Contains("2730 tokens at most"));
  CHECK_THAT(refusal("1x512x512", {"--check-only", "--activation", "gelu"}), Contains("bf16 and silu"));
  CHECK_THAT(refusal("1x512x512", {"--check-only", "--aiter-kernel", "skipping"}), Contains("skipping.co"));
}

TEST_CASE("aiter's expert kernels give the reference result in the simulator", "[aiter]") {
  const char* given = std::getenv("FP4JIT_AITER_DIR");
  if (given == nullptr) skip("FP4JIT_AITER_DIR is not set");
  std::filesystem::path kernels = std::filesystem::path(given) / "hsa/gfx950/fmoe";
  if (!exists(kernels)) kernels = std::filesystem::path(given) / "../fmoe";
  const auto outcome = [&](const std::filesystem::path& folder, const std::string& name, const std::string& sizes) {
    const Ending ending =
        cli(kLayerBench + Words{folder, "--aiter-kernel", "fmoe_bf16_pertokenMXfp4_g1u1_novs_" + name, "--moe", sizes,
                                "--experts", "5", "--topk", "3", "--check-only", "--json"});
    return nlohmann::json::parse(ending.out)[0]["aiter_outcome"];
  };
  for (const char* name : {"silu_2tg_32x256", "silu_1tg_32x512"}) {
    for (const char* sizes : {"1x512x512", "70x1536x1024"}) {
      CAPTURE(name, sizes);
      CHECK(outcome(kernels, name, sizes) == "ok");
    }
  }

  // The bound is tight enough to tell one activation from another.
  const TemporaryFolder folder;
  std::filesystem::copy(kernels / "gelu", folder / ".");
  std::filesystem::copy(folder / "fmoe_bf16_pertokenMXfp4_g1u1_gelu.csv", folder / kExpertList);
  CHECK(outcome(folder / ".", "gelu_2tg_32x256", "1x512x512") == "wrong");
}

}  // namespace fp4jit::test
