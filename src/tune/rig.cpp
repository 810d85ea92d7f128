#include "tune/rig.hpp"

#include <algorithm>

#include "base/arithmetic.hpp"
#include "codegen/load.hpp"
#include "core/problem.hpp"
#include "device/sim_extension.hpp"
#include "os/environment.hpp"
#include "tune/statistics.hpp"

namespace fp4jit {
namespace {

constexpr std::int64_t kCachesOfWeights = 4;
constexpr int kLeastCopies = 3;
// Smaller weights get no more copies than these would, since a graph holds a call for each copy.
constexpr std::int64_t kSmallestColdWeightBytes = 256 << 10;
constexpr int kLeastCalls = 64;
// Long kernels get fewer calls, so that a replay stays near this.
constexpr double kLongestReplayUs = 20'000;

// A lone call is timed with its launch latency, which this allows for.
constexpr double kLaunchLatencyUs = 100;
constexpr double kHopelessAlone = 3;
constexpr double kHopelessReplayed = 1.15;

// The simulator computes a product of up to this many multiplications in full, and a sample of a larger one's tiles.
constexpr double kFullySimulated = 1 << 24;
constexpr std::uint32_t kCheckedTiles = 12;

double multiplications(const Problem& p) {
  return expected_rows(p) * static_cast<double>(p.l * p.n) * static_cast<double>(p.k);
}

bool is_sampled(const Problem& problem, const Device& device) {
  return device.info().simulated && multiplications(problem) > kFullySimulated;
}

double arithmetic_us(const Problem& problem, const Target& target) {
  const bool fp8 = has_fp8_bound(problem) && (target.features.wgmma || target.features.scaled_fp4_mfma);
  return 2 * multiplications(problem) /
         std::max(problem.op == Op::mxfp4 ? target.fp4_flops_per_us : 0, (fp8 ? 2 : 1) * target.flops_per_us);
}

double fp4_row_bytes(const Problem& problem) {
  return static_cast<double>(problem.k) * (0.5 + 1.0 / block_size(format_of(problem.op)));
}

double weight_bytes(const Problem& problem) {
  return expected_matrices(problem) * static_cast<double>(problem.n) * fp4_row_bytes(problem);
}

double input_bytes(const Problem& problem) {
  const double rows = problem.grouping == Grouping::moe_up ? static_cast<double>(problem.m) : expected_rows(problem);
  const bool packed = problem.a_dtype == DType::fp4;
  return static_cast<double>(problem.l) * rows *
         (packed ? fp4_row_bytes(problem) : static_cast<double>(bytes_of(problem.a_dtype, problem.k)));
}

// A machine that is served from a bundle cannot build the reference kernel.
bool can_compile(Compiler& compiler, const Target& target) {
  try {
    return !environment_flag("FP4JIT_NO_COMPILE") && !compiler.identity(target).empty();
  } catch (const Error&) {
    return false;
  }
}

WorkloadOptions rotation_of(const Problem& problem, const DeviceInfo& device) {
  // The simulator's caches are cold for every call.
  if (device.simulated) return {};
  const auto streamed = static_cast<std::int64_t>(is_swapped(problem) ? input_bytes(problem) : weight_bytes(problem));
  // Experts that overflow the cache many times need no copies, which could take gigabytes.
  const std::int64_t bytes =
      std::max(kCachesOfWeights * device.target.cache_bytes, is_grouped(problem) ? 0 : kLeastCopies * streamed);
  return {.rotation_bytes = static_cast<std::size_t>(bytes),
          .max_copies = static_cast<int>(ceil_div(bytes, kSmallestColdWeightBytes))};
}

GroupedOperands operands_to_time(const Problem& problem, const Device& device, const WorkloadOptions& options) {
  GroupedOperands operands = random_grouped_operands(problem, device.info().target, options.seed, options.spread);
  if (!device.info().simulated) draw_other_ids(operands, options.seed);
  return operands;
}

// Holds for this thread until the end of the scope. A GPU ignores it.
class SamplingScope {
 public:
  SamplingScope(const Device& device, const sim::Sampling& sampling) : simulator_(device.simulator()) {
    if (simulator_ == nullptr) return;
    // The same sample for every variant and every run makes estimates repeatable.
    simulator_->set_seed(1);
    simulator_->set_sampling(&sampling);
  }
  SamplingScope(const SamplingScope&) = delete;
  SamplingScope& operator=(const SamplingScope&) = delete;
  ~SamplingScope() {
    const sim::Sampling everything;
    if (simulator_ != nullptr) simulator_->set_sampling(&everything);
  }

 private:
  const sim::Extension* simulator_;
};

bool left_out_workgroups(const sim::Extension& simulator) {
  sim::Counters counters;
  simulator.last_launch(&counters);
  return counters.workgroups_executed < counters.workgroups;
}

}  // namespace

Rig::Rig(Device& device, Compiler& compiler, const Problem& problem, Spread spread)
    : device_(device), samples_(is_sampled(problem, device)), grouped_(is_grouped(problem)), stream_(device) {
  WorkloadOptions options =
      spread == Spread::ordinary ? rotation_of(problem, device.info()) : WorkloadOptions{.spread = spread};
  if (grouped_ || problem.activation != Activation::none) {
    workload_ = std::make_unique<GroupedWorkload>(device, operands_to_time(problem, device, options),
                                                  options.rotation_bytes, options.max_copies);
    return;
  }
  if (!device.info().simulated) options.reference_on_device = can_compile(compiler, device.info().target);
  workload_ = std::make_unique<Workload>(device, compiler, problem, options);
}

Rig::Rig(Device& device, const MoeProblem& layer)
    : device_(device),
      samples_(is_sampled(products_of(layer).up, device)),
      grouped_(true),
      stream_(device),
      layer_(layer) {
  // A large layer's products are first checked in rigs of their own, and all would hold their weights in host memory.
  if (!samples_) draw_layer();
}

void Rig::draw_layer() {
  if (workload_) return;
  const auto [up, down] = products_of(layer_);
  const WorkloadOptions options = rotation_of(up, device_.info());
  workload_ = std::make_unique<LayerWorkload>(device_, operands_to_time(up, device_, options),
                                              random_grouped_operands(down, device_.info().target, options.seed + 1),
                                              options.rotation_bytes, options.max_copies);
}

Routing Rig::routing() const {
  const auto* grouped = dynamic_cast<const GroupedWorkload*>(workload_.get());
  return grouped == nullptr ? Routing{} : grouped->routing();
}

Rig::Call Rig::call_of(const Contestant& contestant) const {
  return [this, &contestant](int copy) {
    const auto* grouped = dynamic_cast<const GroupedWorkload*>(workload_.get());
    contestant.call(
        grouped != nullptr ? grouped->arguments(copy) : dynamic_cast<const Workload&>(*workload_).arguments(copy),
        stream());
  };
}

Rig::Call Rig::call_of(const LayerCall& call) const {
  return [this, &call](int copy) { call(dynamic_cast<const LayerWorkload&>(*workload_).arguments(copy), stream()); };
}

std::optional<std::string> Rig::check(const Contestant& contestant) {
  workload_->poison(stream());
  {
    // The weighted sum of some tiles is not judged, and would take most of the time.
    const SamplingScope scope(device_, {.runs = samples_ ? kCheckedTiles : 0,
                                        .run_length = static_cast<std::uint32_t>(contestant.groups_per_tile),
                                        .kernel = contestant.kernel_name,
                                        .feeders = samples_ ? 1U : 0,
                                        .spared = kSumKernel});
    call_of(contestant)(0);
  }
  // Even where every tile of a grouped product ran, its sum may not have.
  const bool partial = samples_ && (grouped_ || left_out_workgroups(*device_.simulator()));
  return workload_->check(stream(), partial ? 0 : 1);
}

std::optional<std::string> Rig::check(const LayerCall& call) {
  draw_layer();
  workload_->poison(stream());
  call_of(call)(0);
  return workload_->check(stream());
}

Measurement Rig::time(const Contestant& contestant, const TimingEffort& effort) {
  if (device_.info().simulated) return {.us = estimated_us(call_of(contestant), contestant.groups_per_tile)};
  return measured(call_of(contestant), contestant.writes_product, effort);
}

Measurement Rig::time(const LayerCall& call, const TimingEffort& effort) {
  draw_layer();
  if (device_.info().simulated) return {.us = estimated_us(call_of(call), 1)};
  return measured(call_of(call), true, effort);
}

double Rig::estimated_us(const Call& call, int groups_per_tile) {
  // The lengths of a grouped product's workgroups follow from the lists, so all that write those must run.
  const SamplingScope scope(device_, {.runs = 1,
                                      .run_length = static_cast<std::uint32_t>(groups_per_tile),
                                      .kernel = grouped_ ? kProductKernel : nullptr,
                                      .timing_only = true,
                                      .surveys = grouped_,
                                      .feeders = kMostListingGroups});
  return one_call_us(call);
}

Measurement Rig::measured(const Call& call, bool checked, const TimingEffort& effort) {
  // Twice, because the host can be interrupted between the two events.
  const double rough_us = std::min(one_call_us(call), one_call_us(call));
  if (rough_us > kHopelessAlone * effort.rival_us + kLaunchLatencyUs) return {.us = rough_us};

  workload_->poison(stream());
  const double us = replayed_us(call, calls_per_graph(workload_->copies(), rough_us), effort);
  if (!checked) return {.us = us};
  if (const auto fault = workload_->check(stream())) return {Outcome::wrong, 0, "after calls back to back, " + *fault};
  return {.us = us};
}

double Rig::one_call_us(const Call& call) {
  return device_.time_us(stream(), [&] { call(0); });
}

double Rig::replayed_us(const Call& call, int calls, const TimingEffort& effort) {
  const auto graph = device_.capture(stream(), [&] {
    for (int copy = calls - 1; copy >= 0; --copy) call(copy);  // the last call's result is checked
  });
  // The first launch uploads the graph, and brings the clocks and the caches to their steady state.
  graph->launch(stream());
  std::vector<double> times;
  for (int replay = 0; replay < effort.replays; ++replay) {
    // An untimed replay keeps the device busy while the host enqueues the timed one. A long one can do without.
    if (!times.empty() && times.back() * calls < kLongestReplayUs / 2) graph->launch(stream());
    times.push_back(device_.time_us(stream(), [&] { graph->launch(stream()); }) / calls);
    // Noise only adds time, so one slow replay is no proof.
    if (times.size() == 2 && std::ranges::min(times) > kHopelessReplayed * effort.rival_us) {
      return std::ranges::min(times);
    }
  }
  return median(times);
}

int calls_per_graph(int copies, double rough_us) {
  const double affordable = std::max(kLongestReplayUs / rough_us, double{kLeastCopies});
  // Whole rounds through the copies, so that a replay starts with the copy that was read longest ago.
  const auto full = static_cast<int>(round_up(kLeastCalls, copies));
  if (affordable >= full) return full;
  // A short call's rough time is mostly latency, so it gets its round whatever that time says.
  if (rough_us < kLaunchLatencyUs) return full;
  // Where not even one round is affordable, the call is too long for its weights' reading to matter.
  const auto calls = static_cast<int>(affordable);
  return 2 * calls < copies ? calls : std::max(calls / copies, 1) * copies;
}

double roofline_us(const Problem& problem, const Target& target) {
  const double outputs = expected_rows(problem) * static_cast<double>(problem.l * output_columns(problem));
  const double bytes =
      input_bytes(problem) + weight_bytes(problem) + outputs * static_cast<double>(bytes_of(problem.out_dtype, 1));
  return std::max(bytes / target.bytes_per_us, arithmetic_us(problem, target));
}

// What passes between the products need never reach memory.
double roofline_us(const MoeProblem& layer, const Target& target) {
  const auto [up, down] = products_of(layer);
  return std::max((2 * input_bytes(up) + weight_bytes(up) + weight_bytes(down)) / target.bytes_per_us,
                  arithmetic_us(up, target) + arithmetic_us(down, target));
}

}  // namespace fp4jit
