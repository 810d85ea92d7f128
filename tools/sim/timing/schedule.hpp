// Runs a grid's workgroups over the chip. They start in their order, each as soon as a place is free.
#pragma once

#include <functional>

#include "sim/timing/trace.hpp"

namespace fp4jit::sim {

// The cycles that a workgroup takes, if so many of its own kind run on the chip from a common start.
using Pace = std::function<double(std::size_t kind, u64 running)>;

// A workgroup advances at the pace that it would have if all that are running were like it. So a grid of one kind runs
// in rounds, and no mix gets more than the chip's bandwidth.
double scheduled_cycles(const Profile& profile, const Pace& pace);

}  // namespace fp4jit::sim
