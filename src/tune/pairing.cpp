#include "tune/pairing.hpp"

#include <algorithm>
#include <future>
#include <list>

#include "codegen/generate.hpp"
#include "codegen/registry.hpp"
#include "codegen/variants.hpp"
#include "kernel/layer.hpp"
#include "os/system_error.hpp"
#include "tune/rig.hpp"
#include "tune/tuner.hpp"

namespace fp4jit {
namespace {

constexpr double kLongestLayerUs = 200;
constexpr double kClearlyFaster = 0.99;

// The winner comes first. The heuristic's choice is among them, so that tuning never leaves a layer slower.
std::vector<Config> rivals_of(const Entry& winner, const Target& target) {
  const Problem& problem = winner.key.problem;
  std::vector<Config> configs{winner.config};
  for (const Config& base : {winner.config, heuristic_config(problem, target)}) {
    for (const Config& config : find_family(base.family, target)->in_each_overlap(base)) {
      if (std::ranges::count(configs, config) == 0 && !why_illegal(problem, config, target)) configs.push_back(config);
    }
  }
  return configs;
}

// Compiles all at once.
std::array<std::list<Kernel>, 2> load_rivals(const std::array<Entry, 2>& winners, Device& device, Compiler& compiler) {
  const Target& target = device.info().target;
  struct Pending {
    std::size_t product;
    Config config;
    std::future<std::shared_ptr<const CodeObject>> code;
  };
  std::vector<Pending> pending;
  for (std::size_t product = 0; product < winners.size(); ++product) {
    for (const Config& config : rivals_of(winners.at(product), target)) {
      const auto compile = [&, source = generate_source(winners.at(product).key.problem, config, target)] {
        return compiler.compile(source, target);
      };
      pending.push_back({product, config, start_thread([&] { return std::async(std::launch::async, compile); })});
    }
  }
  std::array<std::list<Kernel>, 2> kernels;
  for (Pending& each : pending) {
    kernels.at(each.product).emplace_back(device, winners.at(each.product).key.problem, each.config, *each.code.get());
  }
  return kernels;
}

}  // namespace

std::vector<Entry> pair_products(const MoeProblem& layer, const std::array<Entry, 2>& winners, Device& device,
                                 Compiler& compiler) {
  // The simulator's launches do not overlap.
  if (device.info().simulated || winners[0].us + winners[1].us > kLongestLayerUs) return {};
  const auto kernels = load_rivals(winners, device, compiler);
  const Layer products = products_of(layer);
  Rig rig(device, layer);
  using Pair = std::array<const Kernel*, 2>;
  const auto us_of = [&](const Pair& pair) {
    const LayerCall call = [&](const MoeArguments& arguments, Stream stream) {
      const LayerMemory memory = carve_layer(products, device.info().target, arguments.workspace);
      launch_layer(products, *pair[0], *pair[1], arguments, memory, stream);
    };
    const Measurement result = rig.time(call, {.replays = 9});
    return result.outcome == Outcome::ok ? result.us : kNoRival;
  };

  Pair best{&kernels[0].front(), &kernels[1].front()};
  double least = kClearlyFaster * us_of(best);
  for (const Kernel& up : kernels[0]) {
    for (const Kernel& down : kernels[1]) {
      if (const double us = us_of({&up, &down}); us < least) std::tie(best, least) = std::pair(Pair{&up, &down}, us);
    }
  }

  std::vector<Entry> changed;
  for (std::size_t product = 0; product < winners.size(); ++product) {
    Entry entry = winners.at(product);
    const Config& config = best.at(product)->config();
    if (config == entry.config) continue;
    // An entry holds a product's own time, and a variant that has been checked alone.
    const auto alone = tune(entry.key.problem, device, compiler, {.budget_seconds = kExhaustive, .only = {config}});
    if (!alone.winner) return {};
    entry.config = config;
    entry.us = alone.winner->us;
    changed.push_back(entry);
  }
  return changed;
}

}  // namespace fp4jit
