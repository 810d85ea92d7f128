// Estimates of grids whose workgroups differ in length or leave early.
#include <algorithm>
#include <functional>

#include "bench.hpp"
#include "support/test.hpp"

namespace fp4jit::test {
namespace {

using Turns = std::function<std::uint32_t(std::uint32_t workgroup)>;

constexpr std::uint32_t kUnits = 256;
constexpr sim::Sampling kFirstForAll{.runs = 1, .timing_only = true};
constexpr sim::Sampling kSurvey{.runs = 1, .timing_only = true, .surveys = true};
constexpr sim::Sampling kEach{.timing_only = true};

Bench bench_of(std::uint32_t workgroups, const Turns& turns, std::size_t input_words = 0) {
  Values in(std::max<std::size_t>(workgroups, input_words));
  for (std::uint32_t id = 0; id < workgroups; ++id) in[id] = turns(id);
  return {simulator(), kernel_source("uneven.hip"), in, workgroups};
}

sim::Counters measure(const char* kernel, std::uint32_t workgroups, const Turns& turns, const sim::Sampling& sampling) {
  const Settings settings;
  settings->set_sampling(&sampling);
  const std::size_t input_words = kernel == std::string("read") ? 4096 + 16384 * std::size_t{workgroups} : 0;
  return bench_of(workgroups, turns, input_words).measure(kernel, {workgroups, 256});
}

double surveyed_us(std::uint32_t workgroups, const Turns& turns) {
  return measure("multiply", workgroups, turns, kSurvey).us;
}

// Each is as long as the first.
double uniform_us(std::uint32_t workgroups, std::uint32_t turns) {
  return measure("multiply", workgroups, [&](std::uint32_t) { return turns; }, kFirstForAll).us;
}

}  // namespace

TEST_CASE("A survey of a uniform grid changes nothing", "[uneven]") {
  const Turns four = [](std::uint32_t) { return 4; };
  for (const char* kernel : {"multiply", "read"}) {
    for (const std::uint32_t workgroups : {1, 257, 2100}) {
      CAPTURE(kernel, workgroups);
      const sim::Counters first = measure(kernel, workgroups, four, kFirstForAll);
      const sim::Counters surveyed = measure(kernel, workgroups, four, kSurvey);
      CHECK(surveyed.us == first.us);
      CHECK(surveyed.hbm_read_bytes == first.hbm_read_bytes);
    }
  }
}

TEST_CASE("Workgroups that leave at once cost next to nothing, wherever they are", "[uneven]") {
  const double one_round = uniform_us(kUnits, 64);
  CHECK(uniform_us(2 * kUnits, 64) > 1.9 * one_round);
  CHECK(surveyed_us(2 * kUnits, [](auto id) { return id < kUnits ? 64 : 0; }) == Approx(one_round).epsilon(0.02));
  CHECK(surveyed_us(2 * kUnits, [](auto id) { return id < kUnits ? 0 : 64; }) == Approx(one_round).epsilon(0.02));
  const Turns odd = [](auto id) { return id % 2 * 64; };
  // Here the last long one waits until eight others, one after another, have left its place.
  CHECK(measure("multiply", 2 * kUnits, odd, kEach).us == Approx(one_round).epsilon(0.1));
  CHECK(surveyed_us(32 * kUnits, odd) == Approx(uniform_us(16 * kUnits, 64)).epsilon(0.15));
}

TEST_CASE("A survey finds the very workgroup at which the work ends, from a few of them", "[uneven]") {
  const auto busy = [](std::uint32_t count) {
    return measure("multiply", 4000, [&](auto id) { return id < count ? 64 : 0; }, kSurvey);
  };
  const sim::Counters full = busy(8 * kUnits);
  CHECK(full.workgroups_executed < 100);
  CHECK(full.written_bytes == 8 * kUnits * 256 * 4);
  CHECK(busy(8 * kUnits + 1).us - full.us == Approx(64 * 2048 / 2400.0).epsilon(0.1));
}

TEST_CASE("Short workgroups run beside a long one only if it starts first", "[uneven]") {
  const double lone = uniform_us(1, 64);
  const double short_ones = uniform_us(3 * kUnits, 16);
  // Three rounds of short ones last for 48 of its turns, and it has the chip to itself for the other 16.
  CHECK(surveyed_us(3 * kUnits - 3, [](auto id) { return id == 0 ? 64 : 16; }) ==
        Approx(short_ones + 16 * 2048 / 2400.0).epsilon(0.03));
  CHECK(surveyed_us(3 * kUnits + 1, [](auto id) { return id == 3 * kUnits ? 64 : 16; }) ==
        Approx(lone + short_ones).epsilon(0.05));
}

TEST_CASE("A survey of random lengths is close to running every workgroup", "[uneven]") {
  const Values random = random_values(3000);
  const Turns turns = [&](auto id) { return random[id] % 5; };
  double bytes = 0;
  for (std::uint32_t id = 0; id < random.size(); ++id) bytes += turns(id) * 16384.0;
  const sim::Counters each = measure("read", 3000, turns, kEach);
  CHECK(each.hbm_read_bytes == Approx(bytes).epsilon(0.01));
  const double terabytes_per_s = bytes / each.us / 1e6;
  CHECK(terabytes_per_s > 4);
  CHECK(terabytes_per_s < 6.8);

  const Turns longer = [&](auto id) { return 4 * turns(id); };
  const sim::Counters surveyed = measure("multiply", 3000, longer, kSurvey);
  CHECK(surveyed.workgroups_executed < 300);
  CHECK(surveyed.us == Approx(measure("multiply", 3000, longer, kEach).us).epsilon(0.1));
}

TEST_CASE("Of a kernel that feeds the sampled one, all the feeders run and few others", "[uneven]") {
  Bench bench = bench_of(2000, [](auto) { return 16; });
  const Settings settings;
  const sim::Sampling sampling{.runs = 1, .kernel = "read", .timing_only = true, .surveys = true, .feeders = 64};
  settings->set_sampling(&sampling);
  const Values ran = bench.run("multiply", {2000, 256});
  CHECK(std::count(ran.begin(), ran.begin() + 64, 1) == 64);
  CHECK(std::ranges::count(ran, 1) < 200);
}

}  // namespace fp4jit::test
