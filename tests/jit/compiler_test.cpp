#include <elf.h>

#include <cstring>

#include "os/files.hpp"
#include "os/libraries.hpp"
#include "sources.hpp"
#include "support/devices.hpp"
#include "support/processes.hpp"
#include "support/temporary_folder.hpp"
#include "support/test.hpp"

using namespace fp4jit;
using namespace fp4jit::test;
using Catch::Contains;

namespace {

int machine_of(const CodeObject& code) {
  REQUIRE(text_of(code).starts_with(ELFMAG));
  Elf64_Ehdr header{};
  std::memcpy(&header, code.data(), sizeof header);
  return header.e_machine;
}

}  // namespace

TEST_CASE("a compile error carries the log, and the same worker goes on") {
  const TemporaryFolder cache;
  Compiler fresh({.cache_dir = cache.path()});
  CHECK_THROWS_WITH(fresh.compile("__global__ void f() { undeclared_name(); }", any_target()),
                    Contains("undeclared_name"));
  const auto workers = children_of(getpid());
  CHECK(text_of(*fresh.compile(storing(1), any_target())).starts_with(ELFMAG));
  CHECK(children_of(getpid()) == workers);
}

#ifdef FP4JIT_WITH_CUDA
TEST_CASE("NVRTC gives a cubin for every NVIDIA architecture") {
  const std::string arch = GENERATE("sm_80", "sm_86", "sm_89", "sm_90", "sm_100", "sm_120");
  CHECK(machine_of(*compiler()->compile(storing(2), target_for(arch))) == EM_CUDA);
}

TEST_CASE("NVRTC leaves the GPU's driver alone") {
  const TemporaryFolder cache;
  const TemporaryFolder traces;
  const ScopedVariable searches("LD_DEBUG", "libs");
  const ScopedVariable output("LD_DEBUG_OUTPUT", traces / "worker");
  Compiler({.cache_dir = cache.path()}).compile(storing(2), target_for("sm_90"));
  std::string trace;
  for (const auto& file : files_in(traces.path())) trace += read_file(file, 1 << 24);
  CHECK(occurrences(trace, "libnvrtc") > 0);
  CHECK(occurrences(trace, "libcuda.so") == 0);
}

TEST_CASE("sm_90 is compiled with Hopper's own instructions") {
  const std::string source = R"(extern "C" __global__ void f() { asm volatile("wgmma.fence.sync.aligned;"); })";
  CHECK(machine_of(*compiler()->compile(source, target_for("sm_90"))) == EM_CUDA);
}
#endif

#ifdef FP4JIT_WITH_HIP
TEST_CASE("hipRTC gives a gfx950 code object, and its identity names the real build") {
  const ScopedVariable no_clang("FP4JIT_CLANG", std::nullopt);
  Compiler hiprtc;
  CHECK(machine_of(*hiprtc.compile(storing(3), target_for("gfx950"))) == EM_AMDGPU);
  CHECK_THAT(hiprtc.identity(target_for("gfx950")), Contains("libhiprtc") && Contains("comgr") && Contains("build "));
}

TEST_CASE("clang can take hipRTC's place") {
  if (access("/usr/bin/clang++-22", X_OK) != 0) test::skip("clang++-22 is not installed");
  const ScopedVariable clang("FP4JIT_CLANG", "clang++-22");
  Compiler second;
  CHECK_THAT(second.identity(target_for("gfx950")), Contains("clang version 22"));
  const auto code = second.compile(storing(3), target_for("gfx950"));
  CHECK(machine_of(*code) == EM_AMDGPU);
  CHECK(text_of(*code).find("clang version 22") != std::string_view::npos);
}

TEST_CASE("the disassembly gives each instruction's place, and marks what is none") {
  const std::vector<std::uint32_t> words{0x7E0002FF, 0x12345678, 0xFFFFFFFF, 0xBF810000};
  CHECK(compiler()->disassemble(std::as_bytes(std::span(words)), target_for("gfx950")) ==
        "0 8 v_mov_b32_e32 v0, 0x12345678\n8 4 .invalid\n12 4 s_endpgm\n");
}

TEST_CASE("a scaled MFMA is disassembled with an operand in the last registers") {
  const std::vector<std::uint32_t> words{0xD3AC0000, 0x00032167, 0xD3AD0C6C, 0x84BBF996};
  CHECK_THAT(compiler()->disassemble(std::as_bytes(std::span(words)), target_for("gfx950")),
             Catch::StartsWith("0 16 v_mfma_scale_f32_16x16x128_f8f6f4 v[108:111], v[150:153], v[252:255], v[46:49],"));
  const std::vector<std::uint32_t> with_fp8{0xD3AC0800, 0x000207DC, 0xD3AD8C0C, 0x043325FA};
  CHECK_THAT(compiler()->disassemble(std::as_bytes(std::span(with_fp8)), target_for("gfx950")),
             Catch::StartsWith("0 16 v_mfma_scale_f32_16x16x128_f8f6f4 a[12:15], v[250:253], v[146:153], a[12:15],"));
}

TEST_CASE("a missing compiler is named, with the way out") {
  const TemporaryFolder empty;
  const ScopedVariable folder("FP4JIT_HIPRTC_DIR", empty.path());
  const ScopedVariable no_clang("FP4JIT_CLANG", std::nullopt);
  CHECK_THROWS_WITH(Compiler().compile(storing(4), target_for("gfx950")),
                    Contains("found no hipRTC") && Contains(empty.path()) && Contains("fetch-hiprtc"));
}
#endif

TEST_CASE("threads that want one source share one compile") {
  const TemporaryFolder cache;
  Compiler fresh({.cache_dir = cache.path()});
  std::vector<std::shared_ptr<const CodeObject>> results(8);
  on_threads(8, [&](int thread) { results[thread] = fresh.compile(storing(5), any_target()); });
  CHECK(fresh.compiles() == 1);
  CHECK(std::ranges::count(results, results.front()) == 8);
}

TEST_CASE("threads with different sources get their own results from no more than the workers asked for") {
  const TemporaryFolder cache;
  const std::size_t others = children_of(getpid()).size();
  Compiler fresh({.cache_dir = cache.path(), .workers = 2});
  std::vector<std::shared_ptr<const CodeObject>> results(6);
  on_threads(6, [&](int thread) {
    results[thread] =
        fresh.compile("extern \"C\" __global__ void named_" + std::to_string(thread) + "() {}", any_target());
  });
  CHECK(children_of(getpid()).size() <= others + 2);
  for (int thread = 0; thread < 6; ++thread) {
    CHECK(text_of(*results[thread]).find("named_" + std::to_string(thread)) != std::string_view::npos);
  }
}

TEST_CASE("a library is found under the names that installations and wheels give it") {
  const TemporaryFolder folder;
  std::filesystem::create_directory(folder / "libnvrtc-builtins.so.13.0");
  CHECK_FALSE(library_in(folder.path(), "libnvrtc"));
  std::filesystem::create_directory(folder / "libnvrtc-672ee683.so.12");
  CHECK(library_in(folder.path(), "libnvrtc") == folder / "libnvrtc-672ee683.so.12");
  CHECK(loaded_library("libc"));
  CHECK_FALSE(loaded_library("libnvrtc"));
}
