#include "tune_layers.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "dispatch/dispatcher.hpp"
#include "measure.hpp"
#include "output.hpp"
#include "tune_run.hpp"

namespace fp4jit::cli {
namespace {

// Empty if the layer can be timed.
std::string obstacle(const TunedLayer& tuned) {
  for (const TunedShape& product : tuned.products) {
    if (product.error == kInterrupted) return kInterrupted;
    if (!product.error.empty()) return fmt::format("{}: {}", describe(product.problem), product.error);
  }
  return is_stopping() ? kInterrupted : "";
}

void pair_winners(TunedLayer& tuned, const Handle& handle, const std::string& database) {
  if (std::ranges::all_of(tuned.products, &TunedShape::resumed)) return;
  for (const Entry& entry : Internals::dispatcher(handle).pair(tuned.layer, database)) {
    tuned.products.at(entry.key.problem.grouping == Grouping::moe_up ? 0 : 1).result.winner = entry;
  }
}

void time_layer(TunedLayer& tuned, const Handle& handle) {
  Rig rig(Internals::dispatcher(handle).device(), tuned.layer);
  // The search has checked the products, and on a GPU the timed calls' result is checked too.
  const Measured whole = measure(handle, rig, tuned.layer, "", Stages::time);
  tuned.config = whole.config;
  tuned.us = whole.result.us;
  tuned.error = whole.result.error;
}

}  // namespace

std::vector<TunedLayer> time_layers(const std::vector<MoeProblem>& layers, const std::vector<TunedShape>& shapes,
                                    const TuneFlags& flags, const DeviceInfo& device) {
  const auto shape_of = [&](const Problem& product) {
    return *std::ranges::find(shapes, product, &TunedShape::problem);
  };
  std::optional<Handle> handle;
  std::vector<TunedLayer> results;
  for (const MoeProblem& layer : layers) {
    const auto [up, down] = products_of(layer);
    TunedLayer& tuned = results.emplace_back(TunedLayer{layer, {shape_of(up), shape_of(down)}});
    tuned.error = obstacle(tuned);
    if (!tuned.error.empty()) continue;
    try {
      if (!handle) handle.emplace(Options{.device = device.id, .databases = {flags.database}, .tune = false});
      if (flags.configs.empty() && flags.families.empty()) pair_winners(tuned, *handle, flags.database);
      time_layer(tuned, *handle);
    } catch (const Error& error) {
      tuned.error = error.what();
    }
    const std::string time = fmt::format("{} us {}", time_text(tuned.us), name_of(time_source_of(device)));
    say(fmt::format("{}: {}", describe(layer), tuned.error.empty() ? time : tuned.error));
  }
  return results;
}

}  // namespace fp4jit::cli
