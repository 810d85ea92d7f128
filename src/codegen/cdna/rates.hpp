// What the cost models take from the simulator's timing model.
#pragma once

#include <algorithm>
#include <cmath>

#include "codegen/cdna/cdna_family.hpp"
#include "core/problem.hpp"

namespace fp4jit::cdna {

// Cycles and bytes per cycle, rounded.
inline constexpr double kCyclesPerUs = 2400;
inline constexpr double kLaunch = 4000;
inline constexpr double kLatency = 1018;
inline constexpr double kQueue = 286;            // a request's wait when the memory is half busy
inline constexpr double kBytesInFlight = 28700;  // the most that one compute unit sustains
inline constexpr double kMemoryRate = 3300;      // at its peak; with the queue, a long stream gets about 2800
inline constexpr double kFabricRate = 8192;      // into the L2 caches
inline constexpr double kWriteRate = 2540;
inline constexpr double kL1Bytes = 32 * 1024;
inline constexpr double kPerInstruction = 4;
inline constexpr double kPerMfma = 16;
inline constexpr double kClockDroop = 0.52;  // with every matrix unit busy

inline double real(std::int64_t value) { return static_cast<double>(value); }

// Of a tile, without those that it only repeats.
inline double rows_in_tile(const Variant& variant) {
  if (is_grouped(variant.problem)) return expected_rows(variant.problem) / real(variant.tiles_m());
  return real(std::min<std::int64_t>(variant.problem.m, variant.config.tile_m));
}

// Loads wait the longer, the closer they come to the memory's peak rate.
inline double queued(double by_latency, double by_rate) {
  const double apart = (by_latency - by_rate) / 2;
  return ((by_latency + by_rate) / 2) + std::sqrt((apart * apart) + (kQueue / kLatency * by_latency * by_rate));
}

// Nothing is known of the hints' worth, so plain variants go first.
inline double doubt_of(const Config& config) {
  double doubt = 1 + (0.002 * config.extra(kXcdKnob.name));
  for (const ExtraKnob& knob : kHintKnobs) doubt += 0.04 * config.extra(knob.name);
  return doubt;
}

}  // namespace fp4jit::cdna
