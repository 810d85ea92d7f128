// A search in the process that serves calls, beside its other work.
#pragma once

#include "fp4jit/fp4jit.hpp"
#include "tune/pairing.hpp"
#include "tune/tuner.hpp"

namespace fp4jit {

// Gives the winner, and throws if no variant passed. Searches on one device take turns, whichever handles they are for.
// The options' database is the caller's business.
Entry live_search(const Problem& problem, const Config& incumbent, Device& device, Compiler& compiler,
                  const TuningOptions& options);

// pair_products, in turn with the searches on that device.
std::vector<Entry> live_pairing(const MoeProblem& layer, const std::array<Entry, 2>& winners, Device& device,
                                Compiler& compiler);

}  // namespace fp4jit
