// Estimates come from a model and not from a clock, so these are exact and repeatable.
#include <fstream>

#include "bench.hpp"
#include "sim/fit/bf16_kernels.hpp"
#include "sim/fit/fit.hpp"
#include "support/temporary_folder.hpp"
#include "support/test.hpp"

namespace fp4jit::test {
namespace {

using Catch::Contains;

Bench launches(std::size_t input_words = 1) {
  return {simulator(), kernel_source("launches.hip"), Values(input_words), 1};
}

// One wave that loads `loads` kibibytes, waiting after every `depth` of them.
sim::Profile reader(std::uint64_t workgroups, int loads, int depth) {
  sim::Kind kind{.workgroups = workgroups};
  auto& events = kind.trace.waves.emplace_back();
  for (int load = 1; load <= loads; ++load) {
    events.push_back({sim::Step::load, 8, 16});
    if (load % depth == 0) events.push_back({sim::Step::wait, 0, 0});
  }
  events.push_back({sim::Step::end});
  kind.hbm_lines = kind.fabric_lines = kind.trace.missed_lines = 8.0 * loads;
  return {.kinds = {kind}, .grid = {{0, workgroups}}, .workgroups_per_cu = 1};
}

// Four waves that wait 4096 cycles for LDS and then multiply for as long, in each of two places of a compute unit.
sim::Profile two_phases(std::uint64_t rounds) {
  std::vector<sim::Event> events(256, {sim::Step::lds, 0, 4});
  events.insert(events.end(), {{sim::Step::wait, 0, 0}, {sim::Step::barrier}});
  events.insert(events.end(), 256, {sim::Step::matrix, 0, 16});
  events.push_back({sim::Step::end});
  sim::Kind kind{.workgroups = 512 * rounds};
  kind.trace.waves.assign(4, events);
  return {.kinds = {kind}, .grid = {{0, kind.workgroups}}, .workgroups_per_cu = 2};
}

double cycles_of(const sim::Profile& profile) {
  sim::Counters counters;
  sim::estimate(profile, {.launch_us = 0}, counters);
  return counters.us * sim::chip::kCyclesPerUs;
}

double terabytes_per_s(const sim::Profile& profile) {
  const sim::Kind& kind = profile.kinds.front();
  return static_cast<double>(kind.workgroups) * kind.hbm_lines * 128 / cycles_of(profile) * 2400 / 1e6;
}

}  // namespace

TEST_CASE("A long stream nears the best rate that AMD measured, if enough is in flight", "[timing]") {
  CHECK(terabytes_per_s(reader(256, 4096, 4096)) == Approx(6.8).epsilon(0.1));
  CHECK(terabytes_per_s(reader(256, 4096, 8)) < 4);
  // A busy chip answers more slowly, well before it reaches its peak.
  CHECK(cycles_of(reader(256, 4096, 8)) > 1.2 * cycles_of(reader(8, 4096, 8)));
}

TEST_CASE("Workgroups that share a compute unit fall out of step after the first ones", "[timing]") {
  CHECK(cycles_of(two_phases(1)) == Approx(4 * 4096).epsilon(0.03));
  CHECK(cycles_of(two_phases(11)) - cycles_of(two_phases(1)) == Approx(10 * 2 * 4096).epsilon(0.03));
}

TEST_CASE("A scalar load waits for memory, unless its line is known or it was preloaded", "[timing]") {
  Bench bench = launches(1024);
  const double miss_us = sim::Constants{}.miss_latency_cycles / 2400;
  const double near_us = bench.measure("scalars_near").us - bench.measure("empty").us;
  CHECK(near_us > miss_us);
  CHECK(near_us < 2 * miss_us);
  CHECK(bench.measure("scalars_apart").us - bench.measure("empty").us == Approx(4 * miss_us).epsilon(0.05));
}

TEST_CASE("Reads are bound by HBM unless workgroups share them", "[timing]") {
  Bench bench = launches(1024 * 16384);
  const Settings settings;
  const sim::Sampling one{.runs = 1, .timing_only = true};
  settings->set_sampling(&one);
  const sim::Counters own = bench.measure("read_own", {1024, 256});
  const sim::Counters same = bench.measure("read_same", {1024, 256});
  CHECK(own.workgroups_executed == 1);
  CHECK(own.hbm_read_bytes == Approx(64 << 20));
  CHECK(own.largest_stall == std::string("memory"));
  CHECK(own.hbm_read_bytes / (own.us - bench.measure("empty").us) / 1e6 == Approx(6).margin(1));
  CHECK(same.requested_bytes == own.requested_bytes);
  CHECK(same.hbm_read_bytes < 1 << 20);
  CHECK(same.us < 0.75 * own.us);

  const double sampled_us = bench.measure("read_own", {64, 256}).us;
  settings->set_sampling(nullptr);
  CHECK(bench.measure("read_own", {64, 256}).us == Approx(sampled_us));
}

TEST_CASE("Bank conflicts cost time, and LDS limits occupancy", "[timing]") {
  Bench bench = launches();
  const sim::Counters spread = bench.measure("all_banks");
  const sim::Counters piled = bench.measure("one_bank");
  CHECK(spread.lds_conflict_share == 0);
  CHECK(piled.lds_conflict_share == Approx(63.0 / 64));
  CHECK(piled.us > spread.us + 64 * 60 / 2400.0);
  CHECK(bench.measure("one_counter").lds_conflict_share == Approx(63.0 / 64).epsilon(0.01));
  CHECK(spread.lds_bytes == 40960);
  CHECK(spread.workgroups_per_cu == 4);
}

TEST_CASE("Waves on one SIMD share its matrix unit", "[timing]") {
  Bench bench = launches();
  const Settings settings;
  const sim::Sampling one{.runs = 1, .timing_only = true};
  settings->set_sampling(&one);
  const double launch_us = bench.measure("empty").us;
  const sim::Counters alone = bench.measure("multiply", {1, 256});
  CHECK(alone.us - launch_us == Approx(4096 * 32 / 2400.0).epsilon(0.01));
  CHECK(alone.largest_stall == std::string("the matrix unit"));
  const sim::Counters once = bench.measure("multiply", {256, 256});
  CHECK(bench.measure("multiply", {512, 256}).us - launch_us == Approx(2 * (once.us - launch_us)).epsilon(0.01));
  CHECK(once.mfma_utilisation == Approx(256 * alone.mfma_utilisation * alone.us / once.us));
}

TEST_CASE("A hand-off is charged at the top of its reported cost", "[timing]") {
  Bench bench = launches();
  const double launch_us = bench.measure("empty").us;
  CHECK(bench.measure("arrivals").us - launch_us > 1.3);
  CHECK(bench.measure("release").us - launch_us == Approx(5).epsilon(0.01));
  CHECK(bench.measure("release", {1, 256}).us - launch_us == Approx(20).epsilon(0.01));
}

TEST_CASE("The fit recovers the constants behind a set of times", "[timing]") {
  const sim::Constants truth{.launch_us = 3, .miss_latency_cycles = 800, .queue_cycles = 500};
  std::vector<sim::Observation> observations;
  for (const std::uint64_t workgroups : {8, 256}) {
    for (const int loads : {4, 32, 256}) {
      for (const int depth : {1, 16}) {
        sim::Counters counters;
        sim::estimate(reader(workgroups, loads, depth), truth, counters);
        observations.push_back({reader(workgroups, loads, depth), counters.us});
      }
    }
  }
  const sim::Constants found = sim::fit(observations, {}, 10);
  CHECK(found.launch_us == Approx(truth.launch_us).epsilon(0.02));
  CHECK(found.miss_latency_cycles == Approx(truth.miss_latency_cycles).epsilon(0.02));
  CHECK(found.queue_cycles == Approx(truth.queue_cycles).epsilon(0.02));
}

TEST_CASE("The fit takes operands to be cached only if all their copies fit", "[timing]") {
  const auto error_with = [](double operand_bytes) {
    return sim::log_errors(std::vector{sim::observed(reader(256, 8, 1), 5, operand_bytes)}, {}).front();
  };
  CHECK(error_with(2e6) < error_with(3e6) - 0.1);
  CHECK(error_with(3e6) == error_with(3e9));
}

TEST_CASE("A row of a table is refused unless its bf16 kernel can be called that way", "[timing]") {
  const TemporaryFolder folder;
  std::ofstream(folder / "bf16gemm_fp32bf16.csv") << "knl_name,co_name,tileM,tileN,splitK,bias\n"
                                                     "a,whole.co,256,256,0,0\nb,sliced.co,32,64,1,1\n";
  const auto kernel_for = [&](const Timing& row) { return sim::bf16_kernel_for(row, folder.path()); };
  CHECK(kernel_for({1, 256, 512, "whole"}).symbol == "a");
  CHECK(kernel_for({.m = 1, .n = 64, .k = 512, .kernel = "sliced", .split_k = 8, .bias = true}).symbol == "b");
  CHECK_THROWS_WITH(kernel_for({.m = 1, .n = 64, .k = 512, .kernel = "sliced", .split_k = 9}), Contains("8 at most"));
  CHECK_THROWS_WITH(kernel_for({1, 64, 512, "sliced"}), Contains("no such kernel without split-K"));
  CHECK_THROWS_WITH(kernel_for({.m = 1, .n = 256, .k = 512, .kernel = "whole", .bias = true}), Contains("a bias"));
  CHECK_THROWS_WITH(kernel_for({1, 64, 512, "whole"}), Contains("N must be a multiple of 256"));
  CHECK_THROWS_WITH(kernel_for({1, 256, 96, "whole"}), Contains("K must be a multiple of 64"));
  CHECK_THROWS_WITH(kernel_for({1 << 22, 256, 512, "whole"}), Contains("4 GiB"));
}

TEST_CASE("A semaphore is edited out of a disassembly, and other loops stay", "[timing]") {
  CHECK(sim::without_semaphore("0 8 s_load_dword s1, s[2:3], s4 glc\n8 4 s_cbranch_scc0 65533\n"
                               "12 8 s_atomic_dec s5, s[2:3], s4\n20 4 s_branch 64989\n") ==
        "0 8 s_load_dword s1, s[2:3], s4\n8 4 s_nop 0\n12 8 s_nop 0\n20 4 s_branch 64989\n");
}

}  // namespace fp4jit::test
