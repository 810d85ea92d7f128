// Fits the timing model to measured times of aiter's kernels, and prints its errors.
#include <algorithm>
#include <cmath>
#include <set>

#include "base/error.hpp"
#include "core/tensors.hpp"
#include "jit/compiler.hpp"
#include "lib/aiter_kernels.hpp"
#include "lib/shapes/timings.hpp"
#include "os/files.hpp"
#include "sim/execute/syntax.hpp"
#include "sim/fit/bf16_kernels.hpp"
#include "sim/fit/fit.hpp"
#include "sim/launch.hpp"

namespace fp4jit::sim {
namespace {

constexpr const char* kUsage =
    "usage: fp4jit_sim_fit TABLE... AITER_DIR [ITERATIONS]\n"
    "A TABLE is a CSV file with the columns m,n,k,kernel,us, and for bf16 kernels split_k,bias,out_dtype. Every fourth "
    "of its sorted (n, k) pairs is left out of the fit.\n"
    "With 0 iterations, the errors are those of the built-in constants.\n";
constexpr int kDefaultIterations = 6;

// Runs kernels as aiter does, on operands that are never filled in.
class Profiler {
 public:
  explicit Profiler(const std::string& folder) : folder_(folder), fp4_kernels_(cli::find_aiter_kernels(folder)) {}

  Observation observe(const Timing& row) {
    if (std::min({row.m, row.n, row.k}) <= 0) reject("M, N and K must be positive");
    const Dispatch dispatch = row.kernel.starts_with("bf16gemm") ? bf16_dispatch(row) : fp4_dispatch(row);
    // The last slice of K takes what the others leave, so slices differ in length.
    LaunchResult result = launch(dispatch, {.runs = 1, .timing_only = true, .surveys = row.split_k > 1, .timed = true});
    double bytes = 0;
    for (const auto& operand : std::exchange(operands_, {})) {
      bytes += static_cast<double>(operand->size());
      memory_.release(operand->base());
    }
    return observed(std::move(result.profile), row.us, bytes);
  }

 private:
  u64 allocate(i64 bytes) { return operands_.emplace_back(memory_.allocate(bytes))->base(); }

  Dispatch fp4_dispatch(const Timing& row) {
    const cli::AiterKernel& kernel = cli::aiter_kernel_named(fp4_kernels_, row.kernel);
    if (row.split_k > 1 || row.bias || row.out_dtype != "bfloat16") {
      reject("only bf16 kernels can be run with a split, a bias or another output than bfloat16");
    }
    const Problem p = cli::aiter_problem(row.m, row.n, row.k);
    validate(p);
    const auto address = [&](i64 bytes) { return reinterpret_cast<void*>(allocate(bytes)); };
    const Arguments arguments{.a = address(p.m * p.k / 2),
                              .a_scale = address(scale_bytes(Layout::aiter, p.m, p.k / 32)),
                              .b = address(p.n * p.k / 2),
                              .b_scale = address(scale_bytes(Layout::aiter, p.n, p.k / 32)),
                              .c = address(2 * p.m * p.n)};
    return dispatch_of(kernel, row, cli::aiter_arguments(p, arguments));
  }

  Dispatch bf16_dispatch(const Timing& row) {
    const cli::AiterKernel kernel = bf16_kernel_for(row, folder_);
    return dispatch_of(kernel, row, bf16_arguments(row, [&](i64 bytes) { return allocate(bytes); }));
  }

  Dispatch dispatch_of(const cli::AiterKernel& kernel, const Timing& row, std::vector<std::byte> arguments) {
    const Problem sizes{.m = row.m, .n = row.n};
    return {.kernel = &load(kernel, row.split_k > 1),
            .grid = {kernel.grid_x(sizes), kernel.grid_y(sizes), static_cast<u32>(row.split_k)},
            .block = {cli::AiterKernel::kThreads, 1, 1},
            .arguments = std::move(arguments)};
  }

  const KernelInfo& load(const cli::AiterKernel& kernel, bool splits) {
    const auto disassemble = [&](std::span<const std::byte> code) {
      const std::string listing = compiler_.disassemble(code, target_for("gfx950"));
      return splits ? without_semaphore(listing) : listing;
    };
    auto& program = programs_[kernel.name];
    if (!program) program = std::make_unique<Program>(kernel.read_code().data(), memory_, disassemble);
    const KernelInfo* info = program->find(kernel.symbol);
    if (info == nullptr) reject("{} has no kernel {}", kernel.file.string(), kernel.symbol);
    return *info;
  }

  std::string folder_;
  std::vector<cli::AiterKernel> fp4_kernels_;
  Compiler compiler_;
  Memory memory_{u64{1} << 44};
  std::map<std::string, std::unique_ptr<Program>> programs_;
  std::vector<std::shared_ptr<Allocation>> operands_;
};

void print_errors(std::string_view title, std::span<const Observation> observations, const Constants& constants) {
  std::vector<double> errors = log_errors(observations, constants);
  if (errors.empty()) return;
  for (double& error : errors) error = 100 * std::abs(std::expm1(error));
  std::ranges::sort(errors);
  fmt::print("{}: {} rows, median error {:.1f}%, 90th percentile {:.1f}%, worst {:.1f}%\n", title, errors.size(),
             errors[errors.size() / 2], errors[errors.size() * 9 / 10], errors.back());
}

// The rows that aiter has a code object for.
std::vector<Timing> read_rows(const std::string& path) {
  Timings timings = parse_timings(read_file(path, 64 << 20), path);
  if (const auto others = std::erase_if(timings.rows, [](const Timing& row) { return row.library != "asm"; })) {
    timings.notes.push_back(fmt::format("{}: skipped {} rows whose library is not asm", path, others));
  }
  for (const std::string& note : timings.notes) fmt::print(stderr, "fp4jit_sim_fit: {}\n", note);
  if (timings.rows.empty()) reject("{} times no assembly kernel", path);
  return std::move(timings.rows);
}

void observe_table(const std::string& path, Profiler& profiler, std::vector<Observation>& fitted,
                   std::vector<Observation>& held_out) {
  const std::vector<Timing> rows = read_rows(path);
  std::set<std::pair<i64, i64>> pairs;
  for (const Timing& row : rows) pairs.emplace(row.n, row.k);
  for (const Timing& row : rows) {
    const auto place = std::distance(pairs.begin(), pairs.find({row.n, row.k}));
    try {
      (place % 4 == 3 ? held_out : fitted).push_back(profiler.observe(row));
    } catch (const std::exception& error) {
      reject("{}: {} at {}x{}x{}: {}", path, row.kernel, row.m, row.n, row.k, error.what());
    }
  }
}

void run(std::span<const std::string> tables, const std::string& folder, int iterations) {
  Profiler profiler(folder);
  std::vector<Observation> fitted;
  std::vector<std::size_t> starts{0};  // of each table's rows among those
  std::vector<std::vector<Observation>> held_out;
  for (const std::string& table : tables) {
    observe_table(table, profiler, fitted, held_out.emplace_back());
    starts.push_back(fitted.size());
  }
  const Constants constants = fit(fitted, Constants{}, iterations);
  for (const auto& [name, member] : fitted_constants()) fmt::print("{} = {:.4g}\n", name, constants.*member);
  for (std::size_t i = 0; i < tables.size(); ++i) {
    fmt::print("{}\n", tables[i]);
    print_errors("  fitted", std::span(fitted).subspan(starts[i], starts[i + 1] - starts[i]), constants);
    print_errors("  held out", held_out[i], constants);
  }
}

}  // namespace
}  // namespace fp4jit::sim

int main(int argc, char** argv) {
  using namespace fp4jit::sim;
  try {
    std::vector<std::string> words(argv + 1, argv + argc);
    int iterations = kDefaultIterations;
    if (words.size() > 2 && words.back().find_first_not_of("-0123456789") == std::string::npos) {
      iterations = static_cast<int>(parse_integer(words.back()));
      words.pop_back();
    }
    if (words.size() >= 2) {
      run(std::span(words).first(words.size() - 1), words.back(), iterations);
      return 0;
    }
    std::fputs(kUsage, stderr);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "fp4jit_sim_fit: %s\n", error.what());
  }
  return 2;
}
