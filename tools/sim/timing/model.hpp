// Replays a profile on a model of one compute unit, which gets its share of the chip's memory system.
#pragma once

#include "device/sim_extension.hpp"
#include "sim/timing/trace.hpp"

namespace fp4jit::sim {

// What fp4jit_sim_fit adjusts. The values are its output for AMD's published MI355X timings.
struct Constants {
  double launch_us = 1.655;
  double miss_latency_cycles = 1018;  // of an idle chip
  double queue_cycles = 286.3;        // a request's wait in the memory system when that is half busy
  double write_bytes_per_cycle = 2540;
  double bytes_in_flight = 28710;        // per compute unit
  double cycles_per_code_byte = 0.3446;  // the first time that it runs
  double clock_droop = 0.5176;           // how much longer a cycle takes with every matrix unit busy
};

// Fills in the fields from `us` on.
void estimate(const Profile& profile, const Constants& constants, Counters& counters);

// A fill or a copy.
double transfer_us(u64 bytes);

}  // namespace fp4jit::sim
