#include "aiter.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "core/problem.hpp"
#include "tune/rig.hpp"

namespace fp4jit::cli {
namespace {

constexpr int kReplays = 21;

class LoadedKernel {
 public:
  LoadedKernel(Device& device, const AiterKernel& kernel, const Problem& problem)
      : device_(device), kernel_(kernel), problem_(problem) {
    const std::string code = kernel.read_code();
    module_ = device.load(std::as_bytes(std::span(code)));
    function_ = module_->function(kernel.symbol, 0);
  }

  [[nodiscard]] Contestant contestant() const {
    const auto call = [this](const Arguments& arguments, Stream stream) {
      const std::vector<std::byte> block = aiter_arguments(problem_, arguments);
      device_.launch({.function = function_,
                      .grid_x = kernel_.grid_x(problem_),
                      .grid_y = kernel_.grid_y(problem_),
                      .threads = AiterKernel::kThreads,
                      .arguments = block},
                     stream);
    };
    return {.call = call, .kernel_name = kernel_.symbol.c_str()};
  }

 private:
  Device& device_;
  const AiterKernel& kernel_;
  Problem problem_;
  std::unique_ptr<Module> module_;
  Function function_;
};

}  // namespace

std::vector<AiterKernel> chosen_kernels(const Device& device, const std::vector<AiterKernel>& found,
                                        const std::string& folder, const std::string& name) {
  if (device.info().target.arch != "gfx950") {
    reject("aiter's kernels are for gfx950, and {} is {}; use --device sim", device.info().id,
           device.info().target.arch);
  }
  if (!name.empty()) return {aiter_kernel_named(found, name)};
  if (found.empty()) reject("{} lists no kernel that fp4jit can run", folder);
  return found;
}

AiterBench::AiterBench(Device& device, Compiler& compiler, const std::string& folder, const std::string& kernel)
    : device_(device),
      compiler_(compiler),
      kernels_(chosen_kernels(device, find_aiter_kernels(folder), folder, kernel)) {}

void AiterBench::require_supported(const Problem& problem) const {
  if (problem.op != Op::mxfp4 || problem.l != 1 || problem.out_dtype != DType::bf16) {
    reject("{}: aiter's kernels compute mxfp4 with bf16 output and no batch", describe(problem));
  }
  if (is_grouped(problem) || problem.activation != Activation::none) {
    reject("{}: aiter's kernels have no experts and no activation; leave --aiter out", describe(problem));
  }
  if (std::ranges::all_of(kernels_, [&](const AiterKernel& kernel) { return kernel.objection(problem).has_value(); })) {
    const AiterKernel& smallest = *std::ranges::min_element(kernels_, {}, &AiterKernel::tile_n);
    reject("{}: for aiter's {}, {}", describe(problem), smallest.name, smallest.objection(problem).value_or(""));
  }
}

AiterResult AiterBench::run(const Problem& ours, bool check_only) const {
  const Problem problem = aiter_problem(ours.m, ours.n, ours.k);
  std::vector<AiterKernel> able = kernels_;
  std::erase_if(able, [&](const AiterKernel& kernel) { return kernel.objection(problem).has_value(); });
  Rig rig(device_, compiler_, problem);
  const AiterKernel* current = &able.front();
  try {
    const AiterKernel* best = current;
    double best_us = kNoRival;
    for (std::size_t i = 0; !check_only && able.size() > 1 && i < able.size(); ++i) {
      current = &able[i];
      const Measurement trial = rig.time(LoadedKernel(device_, *current, problem).contestant(), {.rival_us = best_us});
      if (trial.outcome != Outcome::ok) return {current->name, trial};
      if (trial.us >= best_us) continue;
      best = current;
      best_us = trial.us;
    }
    current = best;
    const LoadedKernel winner(device_, *best, problem);
    if (auto fault = rig.check(winner.contestant())) return {best->name, {Outcome::wrong, 0, std::move(*fault)}};
    return {best->name, check_only ? Measurement{} : rig.time(winner.contestant(), {.replays = kReplays})};
  } catch (const Error& error) {
    return {current->name, {Outcome::faulted, 0, error.what()}};
  }
}

}  // namespace fp4jit::cli
