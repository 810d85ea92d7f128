// Runs a grid's workgroups over the chip. They start in their order, each as soon as a place is free.
#pragma once

#include <functional>

#include "sim/timing/trace.hpp"

namespace fp4jit::sim {

struct Load {
  u64 running = 0;        // workgroups on the chip
  bool refilled = false;  // others wait, and take each place as it falls free
};

// The cycles that a workgroup takes, if all that run are of its own kind.
using Pace = std::function<double(std::size_t kind, Load load)>;

// A workgroup advances at the pace that it would have if all that are running were like it. So a grid of one kind runs
// in rounds, and no mix gets more than the chip's bandwidth.
double scheduled_cycles(const Profile& profile, const Pace& pace);

}  // namespace fp4jit::sim
