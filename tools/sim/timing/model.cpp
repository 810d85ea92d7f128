#include "sim/timing/model.hpp"

#include <algorithm>
#include <cmath>
#include <deque>

#include "sim/timing/schedule.hpp"

namespace fp4jit::sim {
namespace {

// Latencies in cycles, from third parties' measurements.
constexpr double kL1Latency = 100;
constexpr double kL2Latency = 185;
constexpr double kLdsLatency = 64;
// The published timings have no hand-off between workgroups, so it is charged at the top of the ranges reported.
constexpr double kAtomicCycles = 1.3 * chip::kCyclesPerUs;
constexpr double kWriteBackCycles = 5 * chip::kCyclesPerUs;
constexpr double kInvalidateCycles = 1.5 * chip::kCyclesPerUs;
constexpr std::size_t kLargestVmcnt = 63;
constexpr std::size_t kLargestLgkmcnt = 15;

enum Stall { memory, lds, barrier, matrix_unit, vector_unit };
constexpr std::array kStallNames{"memory", "LDS or scalar loads", "barriers", "the matrix unit", "the vector ALU"};

// One counter's operations, which complete in order.
class Queue {
 public:
  void push(double done) { done_.push_back(std::max(done, done_.empty() ? 0 : done_.back())); }
  [[nodiscard]] double down_to(std::size_t outstanding) const {
    return done_.size() > outstanding ? done_[done_.size() - 1 - outstanding] : 0;
  }

 private:
  std::vector<double> done_;
};

// The workgroups that share a compute unit, from their common start to their end.
class Round {
 public:
  Round(const Kind& kind, const Constants& constants, u64 workgroups) : constants_(constants) {
    const u64 resident = (workgroups + chip::kComputeUnits - 1) / chip::kComputeUnits;
    const double units = static_cast<double>(workgroups) / static_cast<double>(resident);
    const double xcds = std::min<double>(units, chip::kXcds);
    const double missed = std::max(kind.trace.missed_lines, 1.0);
    read_cycles_per_line_ = chip::kLineBytes * std::max(units * kind.hbm_lines / missed / constants.hbm_bytes_per_cycle,
                                                        units * chip::kXcds / xcds * kind.fabric_lines / missed /
                                                            constants.fabric_bytes_per_cycle);
    write_cycles_per_line_ = chip::kLineBytes * units / constants.write_bytes_per_cycle;
    group_size_ = kind.trace.waves.size();
    for (u64 group = 0; group < resident; ++group) {
      for (const auto& events : kind.trace.waves) waves_.push_back({.next = events.data()});
    }
    ready_.assign(waves_.size(), 0);
  }

  double cycles() {
    for (;;) {
      const auto wave = static_cast<std::size_t>(std::ranges::min_element(ready_) - ready_.begin());
      if (ready_[wave] == kNever) return end_;
      issue(wave);
    }
  }

  std::array<double, kStallNames.size()> stalls{};
  double lives = 0;

 private:
  static constexpr double kNever = HUGE_VAL;
  struct Simd {
    double vector_free = 0;
    double matrix_free = 0;
  };
  struct WaveState {
    const Event* next;
    double now = 0;
    bool at_barrier = false;
    Queue memory;
    Queue lds;
  };

  void wait(WaveState& wave, double until, Stall reason) {
    stalls[reason] += std::max(until - wave.now, 0.0);
    wave.now = std::max(wave.now, until);
  }

  // When a unit that is free from `free` on finishes a job that arrives at `now`.
  static double occupy(double& free, double now, double cycles) { return free = std::max(free, now) + cycles; }

  double load(const Event& event, double now) {
    const double bytes = event.lines * chip::kLineBytes;
    for (; !in_flight_.empty() && bytes_in_flight_ + bytes > constants_.bytes_in_flight; in_flight_.pop_front()) {
      // An earlier load's lines return one by one, and each makes room.
      auto& [done, size] = in_flight_.front();
      const double freed = std::min(size, bytes_in_flight_ + bytes - constants_.bytes_in_flight);
      l1_free_ = std::max(l1_free_, done - (size - freed) / chip::kL1BytesPerCycle);
      bytes_in_flight_ -= freed;
      size -= freed;
      if (size > 0) break;
    }
    const double sent = occupy(l1_free_, now, event.cycles);
    if (event.lines == 0) return sent + kL1Latency;
    const double done =
        occupy(fabric_free_, sent, event.lines * read_cycles_per_line_) + constants_.miss_latency_cycles;
    in_flight_.emplace_back(done, bytes);
    bytes_in_flight_ += bytes;
    return done;
  }

  double memory_done(const Event& event, double now) {
    switch (event.step) {
      case Step::load: return load(event, now);
      case Step::write_back: return occupy(fence_free_, now, kWriteBackCycles);
      case Step::invalidate: return l1_free_ = occupy(fence_free_, now, kInvalidateCycles);
      case Step::atomic: return occupy(l1_free_, now, event.cycles) + kAtomicCycles;
      default:
        return occupy(fabric_free_, occupy(l1_free_, now, event.cycles), event.lines * write_cycles_per_line_) +
               kL2Latency;
    }
  }

  void release_barrier(std::size_t member) {
    const std::size_t first = member / group_size_ * group_size_;
    const auto arrived = [](double ready) { return ready == kNever; };
    if (!std::ranges::all_of(std::span(ready_).subspan(first, group_size_), arrived)) return;
    double last = waves_[member].now;
    for (std::size_t i = first; i < first + group_size_; ++i) last = std::max(last, waves_[i].now);
    for (std::size_t i = first; i < first + group_size_; ++i) {
      if (!std::exchange(waves_[i].at_barrier, false)) continue;
      wait(waves_[i], last, barrier);
      schedule(i);
    }
  }

  void schedule(std::size_t index) {
    WaveState& wave = waves_[index];
    ready_[index] = wave.now += chip::kIssueCycles + wave.next->delay;
  }

  void issue(std::size_t index) {
    WaveState& wave = waves_[index];
    Simd& simd = simds_[index % chip::kSimds];
    const Event& event = *wave.next++;
    switch (event.step) {
      case Step::matrix:
        wait(wave, simd.matrix_free, matrix_unit);
        simd.matrix_free = wave.now + event.cycles;
        occupy(simd.vector_free, ready_[index], chip::kIssueCycles);
        break;
      case Step::valu:
        wait(wave, occupy(simd.vector_free, wave.now, event.cycles) - chip::kIssueCycles, vector_unit);
        break;
      case Step::lds:
        wait(wave, wave.lds.down_to(kLargestLgkmcnt), lds);
        wave.lds.push(occupy(lds_free_, ready_[index], event.cycles) + kLdsLatency);
        break;
      case Step::scalar_load: wave.lds.push(std::max(wave.now + kL2Latency, constants_.miss_latency_cycles)); break;
      case Step::wait:
        if (event.lines <= kLargestVmcnt) wait(wave, wave.memory.down_to(event.lines), memory);
        if (event.cycles <= kLargestLgkmcnt) wait(wave, wave.lds.down_to(event.cycles), lds);
        break;
      case Step::end:
        wait(wave, wave.memory.down_to(0), memory);
        end_ = std::max(end_, wave.now);
        lives += wave.now;
        [[fallthrough]];
      case Step::barrier:
        wave.at_barrier = event.step == Step::barrier;
        ready_[index] = kNever;
        return release_barrier(index);
      default: wait(wave, wave.memory.down_to(kLargestVmcnt), memory); wave.memory.push(memory_done(event, wave.now));
    }
    schedule(index);
  }

  const Constants& constants_;
  double read_cycles_per_line_;
  double write_cycles_per_line_;
  std::size_t group_size_;
  std::vector<WaveState> waves_;
  std::vector<double> ready_;  // when each wave issues next
  std::array<Simd, chip::kSimds> simds_{};
  double lds_free_ = 0;
  double l1_free_ = 0;
  double fabric_free_ = 0;
  double fence_free_ = 0;
  std::deque<std::pair<double, double>> in_flight_;  // when a load returns, and its bytes
  double bytes_in_flight_ = 0;
  double end_ = 0;
};

}  // namespace

void estimate(const Profile& profile, const Constants& constants, Counters& counters) {
  const auto work_of = [](const Kind& kind) { return kind.trace.instructions * static_cast<double>(kind.workgroups); };
  // The stalls are those of the kind that does most of the work, when it first runs.
  const Kind* untold = &*std::ranges::max_element(profile.kinds, {}, work_of);
  double cycles = scheduled_cycles(profile, [&](std::size_t kind, u64 running) {
    Round round(profile.kinds[kind], constants, running);
    const double own_cycles = round.cycles();
    if (&profile.kinds[kind] == untold) {
      const auto* largest = std::ranges::max_element(round.stalls);
      counters.largest_stall = kStallNames[largest - round.stalls.data()];
      counters.largest_stall_share = *largest / std::max(round.lives, 1.0);
      untold = nullptr;
    }
    return own_cycles;
  });
  const auto code_of = [](const Kind& kind) { return kind.trace.code_bytes; };
  cycles += code_of(*std::ranges::max_element(profile.kinds, {}, code_of)) * constants.cycles_per_code_byte;

  const auto total = [&](double Trace::* amount) {
    double sum = 0;
    for (const Kind& kind : profile.kinds) sum += kind.trace.*amount * static_cast<double>(kind.workgroups);
    return sum;
  };
  const double matrix_cycles = total(&Trace::matrix_cycles) / (chip::kComputeUnits * chip::kSimds);
  counters.us = constants.launch_us + (cycles + constants.clock_droop * matrix_cycles) / chip::kCyclesPerUs;
  counters.instructions = total(&Trace::instructions);
  counters.requested_bytes = total(&Trace::requested_lines) * chip::kLineBytes;
  counters.hbm_read_bytes = 0;
  for (const Kind& kind : profile.kinds) {
    counters.hbm_read_bytes += kind.hbm_lines * chip::kLineBytes * static_cast<double>(kind.workgroups);
  }
  counters.written_bytes = total(&Trace::written_bytes);
  counters.lds_conflict_share = total(&Trace::lds_conflict_cycles) / std::max(total(&Trace::lds_cycles), 1.0);
  counters.mfma_utilisation = matrix_cycles / (counters.us * chip::kCyclesPerUs);
}

double transfer_us(u64 bytes) {
  const Constants constants;
  return constants.launch_us + static_cast<double>(bytes) / constants.write_bytes_per_cycle / chip::kCyclesPerUs;
}

}  // namespace fp4jit::sim
