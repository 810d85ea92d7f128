// `bench --moe --aiter`: AMD's kernels for a whole expert layer, held to our reference.
#pragma once

#include "aiter.hpp"
#include "lib/aiter_experts.hpp"

namespace fp4jit::cli {

class AiterLayerCheck {
 public:
  // Throws unless the device runs gfx950 code. Without a kernel's name, the first that suits a layer stands for aiter.
  AiterLayerCheck(Device& device, const std::string& folder, const std::string& kernel);

  // Throws if no kernel can compute the layer.
  void require_supported(const MoeProblem& layer) const;

  // Every output, on random data of the layer's sizes. The host sorts the slots and quantises x.
  [[nodiscard]] AiterResult check(const MoeProblem& layer) const;

 private:
  [[nodiscard]] const AiterKernel& kernel_for(const MoeProblem& layer) const;

  Device& device_;
  std::vector<AiterKernel> kernels_;
};

}  // namespace fp4jit::cli
