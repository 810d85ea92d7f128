// A run of `tune`: it deals the shapes to the devices, skips those that are done, and saves each winner.
#pragma once

#include <vector>

#include "commands.hpp"
#include "lib/tuning/report.hpp"

namespace fp4jit::cli {

// The error of a shape that the run did not finish.
inline constexpr const char* kInterrupted = "interrupted";

// The first SIGINT or SIGTERM ends the run cleanly, and a second one kills.
std::vector<TunedShape> tune_shapes(const TuneFlags& flags, const std::vector<Problem>& problems,
                                    std::vector<DeviceInfo> devices, TuneOptions options);

// After such a signal, or once a result could not be saved.
bool is_stopping();

}  // namespace fp4jit::cli
