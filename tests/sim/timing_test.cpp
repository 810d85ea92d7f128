// Estimates come from a model and not from a clock, so these are exact and repeatable.
#include "bench.hpp"
#include "sim/fit/fit.hpp"
#include "support/test.hpp"

namespace fp4jit::test {
namespace {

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

}  // namespace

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
  const double terabytes_per_s = own.hbm_read_bytes / (own.us - bench.measure("empty").us) / 1e6;
  CHECK(terabytes_per_s > 4);
  CHECK(terabytes_per_s < 8);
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
  const sim::Constants truth{.launch_us = 3, .miss_latency_cycles = 800, .hbm_bytes_per_cycle = 1500};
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
  CHECK(found.hbm_bytes_per_cycle == Approx(truth.hbm_bytes_per_cycle).epsilon(0.02));
}

}  // namespace fp4jit::test
