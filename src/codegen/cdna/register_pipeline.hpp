// The rules of kernels_templates/cdna/register_pipeline.hip.
#pragma once

#include "base/error.hpp"
#include "codegen/cdna/cdna_family.hpp"

namespace fp4jit::cdna {

// The loop takes `stages` rounds at a time, for as long as it requests no last round.
inline int looped_rounds(const Partition& partition, int stages) {
  return std::max(partition.rounds - 1 - stages, 0) / stages * stages;
}

inline int unrolled_rounds(const Partition& partition, int stages) {
  const int looped = looped_rounds(partition, stages);
  return partition.rounds - looped + std::min(looped, stages);
}

inline double rounds_in_flight(const Partition& partition, int stages) {
  return stages == partition.rounds ? stages : stages - 0.5;
}

inline std::optional<std::string> why_register_pipeline_illegal(const Config& config, const Partition& partition) {
  if (config.waves_m != 1) return "waves along M would load the same weights; use 1, or the family tiled";
  if (config.stages > partition.rounds)
    return fmt::format("a slice of K has {} tiles, too few for {} stages", partition.rounds, config.stages);
  return std::nullopt;
}

inline void emit_register_pipeline(const Config& config, const Partition& partition, SourceBuilder& source) {
  source.constant("kStreamWeights", config.extra(kStreamKnob.name) != 0)
      .constant("kInterleaves", config.extra(kInterleaveKnob.name) != 0)
      .constant("kLoopedRounds", looped_rounds(partition, config.stages));
}

}  // namespace fp4jit::cdna
