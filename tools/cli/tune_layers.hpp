// The end of `tune` for a layer: with the winners of its products saved, they are paired and the whole is timed.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "commands.hpp"
#include "fp4jit/moe.hpp"
#include "lib/tuning/report.hpp"

namespace fp4jit::cli {

struct TunedLayer {
  MoeProblem layer;
  std::array<TunedShape, 2> products;
  std::string config;
  double us = 0;
  std::string error;  // why there is no time
};

// Through the public call, on the database. `shapes` hold every layer's products.
std::vector<TunedLayer> time_layers(const std::vector<MoeProblem>& layers, const std::vector<TunedShape>& shapes,
                                    const TuneFlags& flags, const DeviceInfo& device);

}  // namespace fp4jit::cli
