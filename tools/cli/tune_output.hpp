// What `tune` shows: a line for each shape, the closing table, and the files of trials.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "commands.hpp"
#include "lib/tuning/report.hpp"
#include "tune_layers.hpp"

namespace fp4jit::cli {

std::string summary_of(const TunedShape& shape);

// `shapes` are those that were asked for on their own.
void print_results(std::span<const TunedShape> shapes, const std::vector<TunedLayer>& layers, const DeviceInfo& device,
                   bool json);

// These three are about --trials and --report.
void set_trial_files_aside(const TuneFlags& flags);
// Again and again during the run, so that a kill loses little.
void rewrite_trial_files(const TuneFlags& flags, const std::vector<TunedShape>& shapes);
// Once, at the end, for those that are pipes or devices and so cannot be rewritten.
void write_trial_pipes(const TuneFlags& flags, const std::vector<TunedShape>& shapes);

}  // namespace fp4jit::cli
