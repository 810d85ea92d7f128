#include "sim/fit/bf16_kernels.hpp"

#include <cstring>
#include <regex>

#include "base/arithmetic.hpp"
#include "base/error.hpp"

namespace fp4jit::sim {
namespace {

constexpr std::int64_t kStepOfK = 64;
constexpr std::int64_t kMostSlices = 16;
constexpr std::int64_t kSemaphores = 1024;  // one for each tile
// The kernels form byte offsets with 32 bits.
constexpr std::int64_t kLargestOperand = (std::int64_t{1} << 32) - 1;

std::int64_t output_bytes(const Timing& row) {
  if (row.out_dtype == "float32") return 4;
  if (row.out_dtype == "bfloat16") return 2;
  reject("out_dtype is '{}', not bfloat16 or float32", row.out_dtype);
}

void check_sizes(const Timing& row, const cli::AiterKernel& kernel) {
  if (row.n % kernel.tile_n != 0) reject("N must be a multiple of {}", kernel.tile_n);
  if (row.k % kStepOfK != 0) reject("K must be a multiple of {}", kStepOfK);
  if (std::max(row.m, row.n) > kLargestOperand / 2 / row.k || row.m > kLargestOperand / output_bytes(row) / row.n) {
    reject("A, B and C must each be under 4 GiB");
  }
  const bool has_semaphores = ceil_div(row.m, kernel.tile_m) * (row.n / kernel.tile_n) <= kSemaphores;
  const std::int64_t most = has_semaphores ? std::min(kMostSlices, row.k / kStepOfK) : 1;
  if (row.split_k > most) reject("split_k is {}, but these sizes allow {} at most", row.split_k, most);
}

}  // namespace

cli::AiterKernel bf16_kernel_for(const Timing& row, const std::filesystem::path& folder) {
  cli::AiterList list{.path = "hsa/gfx950/bf16gemm/bf16gemm_fp32bf16.csv",
                      .tile_m = "tilem",
                      .tile_n = "tilen",
                      .wanted = {{"splitk", row.split_k > 1}}};
  if (row.bias) list.wanted["bias"] = true;
  for (const cli::AiterKernel& kernel : cli::read_aiter_list(folder, list)) {
    if (kernel.name != row.kernel) continue;
    check_sizes(row, kernel);
    return kernel;
  }
  reject("{} lists no such kernel {} split-K{}", list.path.string(), row.split_k > 1 ? "with" : "without",
         row.bias ? " and with a bias" : "");
}

std::vector<std::byte> bf16_arguments(const Timing& row, const Allocate& allocate) {
  constexpr std::uint64_t kOne = 0x3f800000;
  const auto size = [](std::int64_t value) { return static_cast<std::uint64_t>(value); };
  const std::uint64_t c_stride = size(row.n * output_bytes(row));
  // Each argument has 16 bytes to itself. Those that are left out are zero.
  const std::map<std::size_t, std::uint64_t> slots{
      {0, allocate(row.m * row.n * output_bytes(row))},
      {2, allocate(2 * row.m * row.k)},
      {3, allocate(2 * row.n * row.k)},
      {4, kOne},  // alpha
      {6, c_stride},
      {8, c_stride},
      {10, size(2 * row.k)},  // the stride of A
      {12, size(2 * row.k)},  // and of B
      {14, size(row.m)},
      {15, size(row.n)},
      {16, size(row.k)},
      {17, size(row.split_k)},
      {18, output_bytes(row) == 2 ? 1 : 0},
      {19, row.bias ? allocate(2 * row.n) : 0},
      {20, row.bias ? 1 : 0},
      {21, allocate(4 * kSemaphores)},
  };
  std::vector<std::byte> block(std::size_t{16} * 24);
  for (const auto& [slot, value] : slots) std::memcpy(&block[16 * slot], &value, sizeof(value));
  return block;
}

std::string without_semaphore(const std::string& listing) {
  // A branch that goes back by six words or fewer closes a loop that polls.
  const std::regex writes_or_repeats(R"((s_store_dword|s_atomic_dec) .*|s_c?branch\w* 6553[0-5])");
  return std::regex_replace(std::regex_replace(listing, writes_or_repeats, "s_nop 0"), std::regex(" glc"), "");
}

}  // namespace fp4jit::sim
