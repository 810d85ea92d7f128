// What the NVIDIA families have in common.
#pragma once

#include "codegen/family.hpp"
#include "codegen/nvidia/cost.hpp"

namespace fp4jit::nvidia {

class NvidiaFamily : public Family {
 public:
  [[nodiscard]] bool reads(Layout layout) const final {
    return layout == Layout::plain || layout == Layout::aiter || layout == Layout::blocked || layout == Layout::sm90_v1;
  }
  [[nodiscard]] double cost_us(const Variant& variant) const final { return cost_model(variant).us(); }
  [[nodiscard]] std::vector<Config> in_each_overlap(const Config& config) const final {
    std::vector<Config> configs(3, config);
    for (const int overlap : {1, 2}) configs.at(overlap).set_extra(kOverlapKnob.name, overlap);
    return configs;
  }
  [[nodiscard]] Schedule schedule(const Variant& variant) const final {
    return {.band = 8,
            .neighbours = neighbours(variant.config),
            .persistent = is_persistent(variant.config),
            .stream_groups = stream_groups(variant.config),
            .shared_tiles = shared_tiles(variant) / neighbours(variant.config),
            .sums_tokens = has_teams(variant.config)};
  }

  [[nodiscard]] virtual CostModel cost_model(const Variant& variant) const = 0;
};

const NvidiaFamily& mma_family();
const NvidiaFamily& wgmma_family();
const NvidiaFamily& wgmma8_family();

}  // namespace fp4jit::nvidia
