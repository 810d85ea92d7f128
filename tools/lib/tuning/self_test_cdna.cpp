#include "lib/tuning/self_test_cdna.hpp"

#include <algorithm>
#include <array>
#include <functional>
#include <string_view>

#include "base/error.hpp"
#include "codegen/generate.hpp"
#include "device/buffer.hpp"
#include "kernel/grouped_workload.hpp"
#include "kernel/kernel.hpp"
#include "kernel/workload.hpp"

namespace fp4jit {
namespace {

struct Probe {
  std::string_view name;
  Problem problem;
  std::string_view config;
  int runs = 2;
};

// A stale read is a matter of timing, so it takes many tries to rule out.
constexpr int kHandOffRuns = 2000;
// So is a load that a counted wait has missed. A stress has rows enough to keep every compute unit and the memory busy.
constexpr int kStressRuns = 500;
// The simulator reports both whatever the timing, so it gets few rows, and few runs.
constexpr std::int64_t kSimulatedRows = 64;
constexpr int kSimulatedRuns = 4;

constexpr std::string_view kOneWave = "direct:tile=16x32x128";

// Outputs are fp32, so that rounding hides nothing.
constexpr Problem product(Op op, DType a_dtype, std::int64_t m, std::int64_t n, std::int64_t k) {
  return {.op = op, .m = m, .n = n, .k = k, .a_dtype = a_dtype, .out_dtype = DType::fp32};
}

constexpr Problem fp8_product(DType a_dtype, Rule rule) {
  Problem problem = product(Op::mxfp4_w4a8, a_dtype, 16, 32, 256);
  problem.rule = rule;
  return problem;
}

constexpr std::array kProbes{
    Probe{"byte order when FP4 widens to bf16", product(Op::mxfp4_w4a16, DType::bf16, 16, 32, 256), kOneWave},
    Probe{"byte order when FP4 widens to fp16", product(Op::nvfp4_w4a16, DType::fp16, 16, 32, 256), kOneWave},
    Probe{"byte order when FP4 widens to fp32", product(Op::nvfp4_w4a16, DType::bf16, 16, 32, 256), kOneWave},
    Probe{"rounding and byte order when bf16 narrows to FP4", product(Op::mxfp4, DType::bf16, 16, 32, 256), kOneWave},
    Probe{"rounding and byte order when bf16 narrows to FP8", fp8_product(DType::bf16, Rule::token), kOneWave},
    Probe{"which values and scales of an FP8 operand meet FP4's", fp8_product(DType::fp8, Rule::rceil), kOneWave},
    Probe{"an MFMA scale that all lanes share", product(Op::mxfp4, DType::fp4, 1, 1, 32), "direct:tile=16x16x256"},
    Probe{"waits and hazards around direct-to-LDS loads", product(Op::mxfp4, DType::fp4, 64, 128, 2080),
          "tiled:tile=64x64x256,waves=2x2x1,stages=3"},
    Probe{"counted waits under load, in a deep ring", product(Op::mxfp4, DType::fp4, 8192, 256, 2080),
          "tiled:tile=64x64x128,waves=2x2x1,stages=6", kStressRuns},
    Probe{"counted waits under load, staggered", product(Op::mxfp4, DType::fp4, 16384, 256, 1024),
          "tiled:tile=128x128x256,waves=2x2x1,stages=2,stagger=1", kStressRuns},
    Probe{"a later load's wait, for direct-to-LDS loads", product(Op::mxfp4, DType::bf16, 8192, 96, 1536),
          "direct:tile=32x96x512,waves=1x3x4,stages=3,share=1,through=1", kStressRuns},
    Probe{"direct-to-LDS loads between ordinary ones", product(Op::mxfp4, DType::fp4, 8192, 512, 256),
          "sweep:tile=64x256x256,waves=1x4x1,turns=2", kStressRuns},
    Probe{"partial sums that cross XCDs", product(Op::mxfp4, DType::fp4, 16, 512, 2048),
          "direct:tile=16x32x256,waves=1x1x2,split=8", kHandOffRuns},
};

struct LayerProbe {
  std::string_view name;
  MoeProblem layer;
  std::string_view config;  // of both products
};

constexpr std::array kLayerProbes{
    LayerProbe{"an expert layer that sorts its slots",
               {Op::mxfp4, 2048, 512, 512, 8, 2},
               "tiled:tile=32x128x128,waves=1x4x1,stages=3"},
    LayerProbe{"an expert layer for one token", {Op::mxfp4, 1, 1024, 256, 8, 4}, "slot:tile=1x64x256,waves=1x1x2"},
};

Kernel load(const Problem& problem, std::string_view text, Device& device, Compiler& compiler) {
  const Target& target = device.info().target;
  const Config config = parse_config(text);
  return {device, problem, config, *compiler.compile(generate_source(problem, config, target), target)};
}

// Runs alternate between two sets of data, so each would show what the one before left behind in a cache.
struct Alternation {
  std::array<CheckedOperands*, 2> sets;
  std::function<const void*(int set, int run)> launch;  // gives the output
  std::size_t output_bytes = 0;
};

// A set's first run is held to the reference, and its later ones to the first, bit for bit.
std::optional<std::string> alternate(Device& device, const Alternation& alternation, int runs) {
  std::array<Bytes, 2> first_outputs;
  Bytes output(alternation.output_bytes);
  for (int run = 0; run < runs; ++run) {
    const int set = run % 2;
    alternation.sets[set]->poison(nullptr);
    device.download(output.data(), alternation.launch(set, run), output.size());
    std::optional<std::string> failure;
    if (run < 2) {
      failure = alternation.sets[set]->check(nullptr);
      first_outputs[set] = output;
    } else if (const auto differs = std::ranges::mismatch(output, first_outputs[set]).in1; differs != output.end()) {
      failure = fmt::format("byte {} of the output is not what run {} gave", differs - output.begin(), set + 1);
    }
    if (failure) return fmt::format("run {} of {}: {}", run + 1, runs, *failure);
  }
  return std::nullopt;
}

int runs_on(const Device& device, int runs) { return device.info().simulated ? std::min(runs, kSimulatedRuns) : runs; }

std::int64_t rows_on(const Device& device, std::int64_t rows) {
  return device.info().simulated ? std::min(rows, kSimulatedRows) : rows;
}

std::optional<std::string> run(const Probe& probe, Device& device, Compiler& compiler) {
  const Kernel kernel = load(probe.problem, probe.config, device, compiler);
  const Problem problem = at_m(probe.problem, rows_on(device, probe.problem.m));
  const Buffer scratch(device, kernel.workspace_bytes(problem.m));
  std::array workloads{Workload(device, compiler, problem, {.reference_on_device = false}),
                       Workload(device, compiler, problem, {.spread = Spread::wide, .reference_on_device = false})};
  const auto launch = [&](int set, int run) {
    const Arguments arguments = workloads[set].arguments();
    kernel.launch(problem.m, arguments, {.data = scratch.data(), .zeroed = run > 0}, nullptr);
    return arguments.c;
  };
  const std::size_t bytes = bytes_of(problem.out_dtype, problem.m * problem.n);
  return alternate(device, {{&workloads.front(), &workloads.back()}, launch, bytes}, runs_on(device, probe.runs));
}

std::optional<std::string> run(const LayerProbe& probe, Device& device, Compiler& compiler) {
  const Target& target = device.info().target;
  MoeProblem sizes = probe.layer;
  sizes.tokens = rows_on(device, sizes.tokens);
  const Layer layer = products_of(sizes);
  const Kernel up = load(layer.up, probe.config, device, compiler);
  const Kernel down = load(layer.down, probe.config, device, compiler);
  const auto draw = [&](std::uint64_t seed) {
    return LayerWorkload(device, random_grouped_operands(layer.up, target, seed),
                         random_grouped_operands(layer.down, target, seed + 1));
  };
  std::array workloads{draw(1), draw(3)};
  // A check reads its set's own workspace. Later runs share a third, with the other routing's lists still in it.
  const Buffer shared(device, carve_layer(layer, target, nullptr).bytes);
  const auto launch = [&](int set, int run) {
    const MoeArguments arguments = workloads[set].arguments();
    void* const workspace = run < 2 ? arguments.workspace : shared.data();
    launch_layer(layer, up, down, arguments, carve_layer(layer, target, workspace), nullptr);
    return arguments.y;
  };
  const std::size_t bytes = bytes_of(sizes.dtype, sizes.tokens * sizes.hidden);
  return alternate(device, {{&workloads.front(), &workloads.back()}, launch, bytes}, runs_on(device, kStressRuns));
}

}  // namespace

std::vector<ProbeResult> self_test_cdna(Device& device, Compiler& compiler) {
  std::vector<ProbeResult> results;
  const auto add = [&](const auto& probe) {
    ProbeResult& result = results.emplace_back(ProbeResult{std::string(probe.name), std::nullopt});
    try {
      result.failure = run(probe, device, compiler);
    } catch (const Error& error) {
      result.failure = error.what();
    }
  };
  std::ranges::for_each(kProbes, add);
  std::ranges::for_each(kLayerProbes, add);
  return results;
}

}  // namespace fp4jit
