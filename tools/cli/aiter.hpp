// `bench --aiter`: AMD's kernels, checked and timed as ours are.
#pragma once

#include "device/device.hpp"
#include "lib/aiter_kernels.hpp"
#include "tune/trial.hpp"

namespace fp4jit::cli {

struct AiterResult {
  std::string kernel;
  Measurement result;
};

// The named one of those `found` in the folder, or without a name all. Throws unless the device runs gfx950 code.
std::vector<AiterKernel> chosen_kernels(const Device& device, const std::vector<AiterKernel>& found,
                                        const std::string& folder, const std::string& name);

class AiterBench {
 public:
  // Throws unless the device runs gfx950 code. Without a kernel's name, the fastest on each problem stands for aiter.
  AiterBench(Device& device, Compiler& compiler, const std::string& folder, const std::string& kernel);

  // Throws if no kernel can compute the problem.
  void require_supported(const Problem& problem) const;

  // The product alone, on an A that is quantised already. The winner is the last to be launched.
  [[nodiscard]] AiterResult run(const Problem& problem, bool check_only) const;

 private:
  Device& device_;
  Compiler& compiler_;
  std::vector<AiterKernel> kernels_;
};

}  // namespace fp4jit::cli
