#include "lib/aiter_kernels.hpp"

#include <elf.h>

#include <algorithm>
#include <cstring>

#include "base/arithmetic.hpp"
#include "base/error.hpp"
#include "lib/shapes/readers.hpp"
#include "lib/table.hpp"
#include "os/files.hpp"

namespace fp4jit::cli {
namespace {

constexpr std::size_t kLargestFile = 16 << 20;
constexpr std::int64_t kLargestTile = 1 << 16;
// The kernels form byte offsets with 32 bits.
constexpr std::int64_t kLargestOperand = std::int64_t{1} << 31;

std::filesystem::path locate_list(const std::filesystem::path& folder, const std::filesystem::path& list) {
  std::filesystem::path below;
  for (auto part = list.end(); part != list.begin();) {
    --part;
    below = below.empty() ? *part : *part / below;
    // Where the path cannot be examined, reading it gives the cause.
    std::error_code error;
    if (std::filesystem::exists(folder / below, error) || error) return folder / below;
  }
  reject("{} holds no {}; give aiter's folder, or its {}", folder.string(), list.filename().string(),
         list.parent_path().string());
}

// These store whole tiles, whatever N is.
bool guards_columns(const AiterKernel& kernel) {
  return !(kernel.tile_n == 256 && kernel.tile_m >= 192) && !(kernel.tile_n == 512 && kernel.tile_m == 128);
}

}  // namespace

std::optional<std::string> AiterKernel::objection(const Problem& problem) const {
  const std::int64_t n_step = guards_columns(*this) ? 32 : tile_n;
  if (problem.k % 256 != 0) return "K must be a multiple of 256";
  if (problem.n % n_step != 0) return fmt::format("N must be a multiple of {}", n_step);
  if (std::max(problem.m, problem.n) * problem.k / 2 >= kLargestOperand) return "A and B must each be under 2 GiB";
  return std::nullopt;
}

std::uint32_t AiterKernel::grid_x(const Problem& problem) const {
  return static_cast<std::uint32_t>(ceil_div(problem.n, tile_n));
}
std::uint32_t AiterKernel::grid_y(const Problem& problem) const {
  return static_cast<std::uint32_t>(ceil_div(problem.m, tile_m));
}

// HIP takes a code object's size from its header, so a file that was cut short must not get that far.
std::string AiterKernel::read_code() const {
  std::string code = read_file(file, kLargestFile);
  Elf64_Ehdr header{};
  std::memcpy(&header, code.data(), std::min(code.size(), sizeof(header)));
  if (header.e_machine != EM_AMDGPU || header.e_shoff > code.size() ||
      header.e_shnum * sizeof(Elf64_Shdr) > code.size() - header.e_shoff) {
    fail(ErrorCode::bad_file, "{} is not a whole code object; install aiter again", file.string());
  }
  return code;
}

std::vector<AiterKernel> read_aiter_list(const std::filesystem::path& folder, const AiterList& list) {
  const std::filesystem::path file = locate_list(folder, list.path);
  Columns columns{.numbers = {list.tile_m, list.tile_n}, .texts = {"knl_name", "co_name"}};
  for (const auto& [flag, value] : list.wanted) columns.numbers.push_back(flag);
  std::vector<AiterKernel> kernels;
  const auto remarks = read_table(read_file(file, kLargestFile), file.string(), columns, [&](const Row& row) {
    const auto tile = [&](std::string_view column) {
      const std::int64_t size = parse_size(row.at(column));
      if (size < 1 || size > kLargestTile) reject("{} is {}, not from 1 to {}", column, size, kLargestTile);
      return size;
    };
    AiterKernel kernel;
    kernel.tile_m = tile(list.tile_m);
    kernel.tile_n = tile(list.tile_n);
    kernel.symbol = row.at("knl_name");
    kernel.file = file.parent_path() / row.at("co_name");
    kernel.name = kernel.file.stem();
    const auto suits = [&](const auto& flag) { return (parse_size(row.at(flag.first)) != 0) == flag.second; };
    if (std::ranges::all_of(list.wanted, suits)) kernels.push_back(std::move(kernel));
  });
  if (!remarks.empty()) fail(ErrorCode::bad_file, "{}; install aiter again", remarks.front());
  return kernels;
}

std::vector<AiterKernel> find_aiter_kernels(const std::filesystem::path& folder) {
  return read_aiter_list(folder, {.path = "hsa/gfx950/f4gemm/f4gemm_bf16_per1x32Fp4.csv",
                                  .tile_m = "tile_m",
                                  .tile_n = "tile_n",
                                  .wanted = {{"bpreshuffle", true}}});
}

const AiterKernel& aiter_kernel_named(const std::vector<AiterKernel>& kernels, const std::string& name) {
  const auto found = std::ranges::find(kernels, name, &AiterKernel::name);
  if (found == kernels.end())
    reject("of aiter's kernels that fp4jit can run, none is in a file named {}.co; leave the name out", name);
  return *found;
}

Problem aiter_problem(std::int64_t m, std::int64_t n, std::int64_t k) {
  return {.op = Op::mxfp4,
          .m = m,
          .n = n,
          .k = k,
          .a_dtype = DType::fp4,
          .out_dtype = DType::bf16,
          .b_layout = Layout::aiter,
          .b_scale_layout = Layout::aiter,
          .a_scale_layout = Layout::aiter};
}

std::vector<std::byte> aiter_arguments(const Problem& problem, const Arguments& arguments) {
  // Each argument has 16 bytes to itself.
  enum Slot {
    c = 0,
    a = 2,
    b = 3,
    alpha = 4,
    c_stride = 8,
    a_stride = 10,
    b_stride = 12,
    m = 14,
    n = 15,
    k = 16,
    a_scale = 17,
    b_scale = 18,
    a_scale_stride = 19,
    b_scale_stride = 21,
    slots = 24
  };
  std::vector<std::byte> block(16 * std::size_t{slots});
  const auto put = [&](Slot slot, auto value) {
    std::memcpy(&block[16 * slot], static_cast<void*>(&value), sizeof(value));
  };
  put(c, arguments.c);
  put(a, arguments.a);
  put(b, arguments.b);
  put(a_scale, arguments.a_scale);
  put(b_scale, arguments.b_scale);
  put(alpha, 1.0F);
  put(m, problem.m);
  for (const Slot slot : {n, c_stride}) put(slot, problem.n);
  for (const Slot slot : {k, a_stride, b_stride}) put(slot, problem.k);
  for (const Slot slot : {a_scale_stride, b_scale_stride}) put(slot, problem.k / 32);
  return block;
}

}  // namespace fp4jit::cli
