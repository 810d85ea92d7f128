// AMD's hand-written MXFP4 kernels, as they lie in an installation of ROCm/aiter.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "fp4jit/types.hpp"

namespace fp4jit::cli {

struct AiterKernel {
  static constexpr std::uint32_t kThreads = 256;

  std::string name;  // its file's, without ".co"
  std::string symbol;
  std::filesystem::path file;
  std::int64_t tile_m = 0;
  std::int64_t tile_n = 0;

  // Why it cannot compute a problem from aiter_problem(), if it cannot.
  [[nodiscard]] std::optional<std::string> objection(const Problem& problem) const;
  [[nodiscard]] std::uint32_t grid_x(const Problem& problem) const;
  [[nodiscard]] std::uint32_t grid_y(const Problem& problem) const;
  [[nodiscard]] std::string read_code() const;
};

// A table of kernels beside their files. Its headings are given in lower case.
struct AiterList {
  std::filesystem::path path;  // below aiter's folder
  std::string_view tile_m;
  std::string_view tile_n;
  std::map<std::string_view, bool> wanted;  // flags that choose among its rows
};

// `folder` is the list's, or any folder on the way there.
std::vector<AiterKernel> read_aiter_list(const std::filesystem::path& folder, const AiterList& list);

// The dense kernels for pre-shuffled weights. `folder` is aiter's hsa/gfx950/f4gemm, or any folder on the way there.
std::vector<AiterKernel> find_aiter_kernels(const std::filesystem::path& folder);
const AiterKernel& aiter_kernel_named(const std::vector<AiterKernel>& kernels, const std::string& name);

// The product that they compute at these sizes: A is already MXFP4, C is bf16, and the layouts are aiter's.
Problem aiter_problem(std::int64_t m, std::int64_t n, std::int64_t k);

// For dense operands, without alpha or bias.
std::vector<std::byte> aiter_arguments(const Problem& problem, const Arguments& arguments);

}  // namespace fp4jit::cli
