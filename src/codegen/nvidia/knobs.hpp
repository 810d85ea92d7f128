// The knobs of the NVIDIA families; docs/nvidia.md explains them.
#pragma once

#include <algorithm>

#include "codegen/family.hpp"

namespace fp4jit::nvidia {

inline constexpr ExtraKnob kClusterKnob{"cluster", 1};
inline constexpr ExtraKnob kOverlapKnob{"overlap", 3};
inline constexpr ExtraKnob kPersistentKnob{"persistent", 1};
inline constexpr ExtraKnob kTmaKnob{"tma", 1};
inline constexpr ExtraKnob kGatherKnob{"gather", 1};
inline constexpr ExtraKnob kFeedersKnob{"feeders", 1};
inline constexpr ExtraKnob kStreamKKnob{"streamk", 1024};
inline constexpr ExtraKnob kTeamsKnob{"teams", 1};
inline constexpr ExtraKnob kPartsKnob{"parts", 8};
inline constexpr ExtraKnob kStorersKnob{"storers", 1};
inline constexpr ExtraKnob kPairsKnob{"pairs", 1};
inline constexpr ExtraKnob kAheadKnob{"ahead", 1};
inline constexpr ExtraKnob kPrefetchKnob{"prefetch", 1};
inline constexpr ExtraKnob kMulticastKnob{"multicast", 4};

inline bool has_teams(const Config& config) { return config.extra(kTeamsKnob.name) != 0; }
inline int token_parts(const Config& config) { return std::max(config.extra(kPartsKnob.name), 1); }
// The steps that are multiplied between two moves of the sums to fp32.
inline int span_steps(const Config& config) { return 1 + config.extra(kPairsKnob.name); }
inline bool widens_ahead(const Config& config) { return config.extra(kAheadKnob.name) != 0; }
inline bool prefetches(const Config& config) { return config.extra(kPrefetchKnob.name) != 0; }
// Between its parts a warpgroup leaves the tensor cores idle, which pays only where another widens meanwhile.
inline bool takes_turns(const Config& config) {
  const bool pauses = widens_ahead(config) || (span_steps(config) > 1 && token_parts(config) > 1);
  return pauses && config.waves_k == 1 && config.waves_n > 4;
}
// The workgroups with neighbouring tiles that fetch each image together.
inline int neighbours(const Config& config) { return std::max(config.extra(kMulticastKnob.name), 1); }
inline bool has_storers(const Config& config) { return config.extra(kStorersKnob.name) != 0; }
inline bool uses_tma(const Config& config) { return config.extra(kTmaKnob.name) != 0; }
inline bool gathers(const Config& config) { return config.extra(kGatherKnob.name) != 0; }
inline bool is_persistent(const Config& config) { return config.extra(kPersistentKnob.name) != 0; }
// The workgroups that share a row of tiles under stream-K, or 0.
inline int stream_groups(const Config& config) { return config.extra(kStreamKKnob.name); }
inline bool takes_many_tiles(const Config& config) { return is_persistent(config) || stream_groups(config) != 0; }
// Copies fill the ring, with A or with prepared images, and the feeders convert nothing.
inline bool is_copied(const Config& config) { return config.separate || uses_tma(config) || gathers(config); }

}  // namespace fp4jit::nvidia
