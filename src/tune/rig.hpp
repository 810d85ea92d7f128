// The one way in which a product is checked and timed, for the tuner, `bench` and any peer beside them.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "codegen/program.hpp"
#include "device/owned_stream.hpp"
#include "kernel/grouped_workload.hpp"
#include "tune/trial.hpp"

namespace fp4jit {

// Something that computes the rig's problem.
struct Contestant {
  // Enqueues every launch of one call. It must be warm: the rig captures it in a graph.
  std::function<void(const Arguments&, Stream)> call;
  // For the simulator, which samples workgroups: how many neighbours share a tile, and the kernel that writes C.
  int groups_per_tile = 1;
  const char* kernel_name = kProductKernel;
  bool writes_product = true;  // false for a floor, which has no result to check
};

// Enqueues a layer, as Contestant::call does a product.
using LayerCall = std::function<void(const MoeArguments&, Stream)>;

struct TimingEffort {
  int replays = 5;
  double rival_us = kNoRival;  // a contestant that is clearly slower is timed only roughly
};

// Random operands for one problem, with a private stream.
class Rig {
 public:
  // For a valid problem with M > 0. The device and the compiler must outlive the rig. Only ordinary data is for timing.
  Rig(Device& device, Compiler& compiler, const Problem& problem, Spread spread = Spread::ordinary);
  Rig(Device& device, const MoeProblem& layer);

  [[nodiscard]] Stream stream() const { return stream_.get(); }
  [[nodiscard]] CheckedOperands& workload() { return *workload_; }  // of a product

  // What a layer's product takes beside its Arguments. Nothing for other problems.
  [[nodiscard]] Routing routing() const;

  // Whether a check runs only some tiles, as the simulator's does for a large problem.
  [[nodiscard]] bool samples() const { return samples_; }

  // Makes one call, and says what is wrong with its result, if anything. Device faults are thrown.
  std::optional<std::string> check(const Contestant& contestant);

  // Microseconds per call. On a GPU the result of the timed calls is checked too, which catches races between them.
  Measurement time(const Contestant& contestant, const TimingEffort& effort = {});

  // The same for a layer's rig. This check runs every tile, so where samples() is true, check its products instead.
  std::optional<std::string> check(const LayerCall& call);
  Measurement time(const LayerCall& call, const TimingEffort& effort = {});

 private:
  // Enqueues one call on a copy of the operands.
  using Call = std::function<void(int copy)>;

  [[nodiscard]] Call call_of(const Contestant& contestant) const;
  [[nodiscard]] Call call_of(const LayerCall& call) const;
  void draw_layer();
  double estimated_us(const Call& call, int groups_per_tile);
  Measurement measured(const Call& call, bool checked, const TimingEffort& effort);
  double one_call_us(const Call& call);
  double replayed_us(const Call& call, int calls, const TimingEffort& effort);

  Device& device_;
  bool samples_;
  bool grouped_;
  OwnedStream stream_;
  std::unique_ptr<CheckedOperands> workload_;
  MoeProblem layer_;
};

// A call cannot be faster than this: the longer of moving each operand once and of the arithmetic, at the chip's peak.
double roofline_us(const Problem& problem, const Target& target);
double roofline_us(const MoeProblem& layer, const Target& target);

// How many calls one graph holds, given the copies of the weights and a rough time for one call.
int calls_per_graph(int copies, double rough_us);

}  // namespace fp4jit
