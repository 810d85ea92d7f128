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
// The fitted kernels have none of these, so they are charged at the top of the ranges reported.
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

// A compute unit's share of the memory channels. Requests fall on them unevenly, so all are busy only when many wait:
// a backlog b drains at b / (b + half) of the peak rate.
class Channels {
 public:
  explicit Channels(double half) : half_(half) {}

  // When a request that arrives at `now`, and takes `cycles` at the peak rate, has been served.
  double serve(double now, double cycles) {
    const double passed = std::max(now - now_, 0.0);
    now_ += passed;
    // What is left is the positive root of: left = backlog - passed * left / (left + half).
    const double middle = (backlog_ - passed - half_) / 2;
    backlog_ = middle + std::sqrt(middle * middle + backlog_ * half_) + cycles;
    return now_ + backlog_;
  }

 private:
  double half_;
  double now_ = 0;
  double backlog_ = 0;
};

// The event nearest to `place` that has so many barriers before it, or else the last.
const Event* between_barriers(const std::vector<Event>& events, std::size_t place, std::ptrdiff_t barriers) {
  std::size_t at = 0;
  for (; at + 1 < events.size(); ++at) {
    const bool is_barrier = events[at].step == Step::barrier;
    if (barriers == 0 && (at >= place || is_barrier)) break;
    if (is_barrier) --barriers;
  }
  return &events[at];
}

// One workgroup's work in each place of a compute unit. They start together, unless places are refilled. Then they are
// out of step, and one's start and end overlap the others' loops: each begins partway through the trace, and the
// workgroup that follows it runs up to that point.
class Round {
 public:
  Round(const Kind& kind, const Constants& constants, Load load)
      : constants_(constants), refilled_(load.refilled), channels_(constants.queue_cycles) {
    const u64 resident = (load.running + chip::kComputeUnits - 1) / chip::kComputeUnits;
    const double units = static_cast<double>(load.running) / static_cast<double>(resident);
    const double xcds = std::min<double>(units, chip::kXcds);
    const double missed = std::max(kind.trace.missed_lines, 1.0);
    read_cycles_per_line_ = chip::kLineBytes * std::max(units * kind.hbm_lines / missed / chip::kHbmBytesPerCycle,
                                                        units * chip::kXcds / xcds * kind.fabric_lines / missed /
                                                            chip::kFabricBytesPerCycle);
    write_cycles_per_line_ = chip::kLineBytes * units / constants.write_bytes_per_cycle;
    group_size_ = kind.trace.waves.size();
    for (u64 place = 0; place < resident; ++place) {
      add_workgroup(kind.trace, refilled_ ? static_cast<double>(place) / static_cast<double>(resident) : 0);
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
    const Event* restart = nullptr;  // where the wave that follows it starts, if one does
    const Event* stop = nullptr;     // where that one stops
    double now = 0;
    bool at_barrier = false;
    Queue memory;
    Queue lds;
  };

  void add_workgroup(const Trace& trace, double done) {
    const auto place_in = [&](const std::vector<Event>& events) {
      return static_cast<std::size_t>(done * static_cast<double>(events.size()));
    };
    const std::span first_wave = std::span(trace.waves.front()).first(place_in(trace.waves.front()));
    const auto barriers = std::ranges::count(first_wave, Step::barrier, &Event::step);
    for (const auto& events : trace.waves) {
      const Event* next = between_barriers(events, place_in(events), barriers);
      waves_.push_back(done == 0 ? WaveState{.next = next} : WaveState{next, events.data(), next});
    }
  }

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
    const double done = channels_.serve(sent, event.lines * read_cycles_per_line_) + constants_.miss_latency_cycles;
    in_flight_.emplace_back(done, bytes);
    bytes_in_flight_ += bytes;
    return done;
  }

  double write(const Event& event, double now) {
    return channels_.serve(occupy(l1_free_, now, event.cycles), event.lines * write_cycles_per_line_);
  }

  double memory_done(const Event& event, double now) {
    switch (event.step) {
      case Step::load: return load(event, now);
      case Step::write_back: return occupy(fence_free_, now, kWriteBackCycles);
      case Step::invalidate: return l1_free_ = occupy(fence_free_, now, kInvalidateCycles);
      case Step::atomic: return occupy(l1_free_, now, event.cycles) + kAtomicCycles;
      case Step::update: return write(event, now) + constants_.miss_latency_cycles;  // it is done beyond the L2
      default: return write(event, now) + kL2Latency;
    }
  }

  void release_barrier(std::size_t member) {
    const std::size_t first = member / group_size_ * group_size_;
    const auto arrived = [](double ready) { return ready == kNever; };
    if (!std::ranges::all_of(std::span(ready_).subspan(first, group_size_), arrived)) return;
    double last = waves_[member].now;
    for (std::size_t i = first; i < first + group_size_; ++i) last = std::max(last, waves_[i].now);
    const bool ended = std::ranges::none_of(std::span(waves_).subspan(first, group_size_), &WaveState::at_barrier);
    for (std::size_t i = first; i < first + group_size_; ++i) {
      if (ended && waves_[i].restart != nullptr) {
        waves_[i].next = std::exchange(waves_[i].restart, nullptr);
      } else if (!std::exchange(waves_[i].at_barrier, false)) {
        continue;
      }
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
    const Event event = wave.next == wave.stop && wave.restart == nullptr ? Event{Step::end} : *wave.next++;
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
      case Step::scalar_load:
        wave.lds.push(wave.now + (event.lines != 0 ? constants_.miss_latency_cycles : kL2Latency));
        break;
      case Step::preload:
        // Later workgroups are charged as if they loaded them. That stands for the time that it takes to start one.
        if (refilled_) wave.lds.push(wave.now + constants_.miss_latency_cycles);
        break;
      case Step::wait:
        if (event.lines <= kLargestVmcnt) wait(wave, wave.memory.down_to(event.lines), memory);
        if (event.cycles <= kLargestLgkmcnt) wait(wave, wave.lds.down_to(event.cycles), lds);
        break;
      case Step::end:
        wait(wave, wave.memory.down_to(0), memory);
        end_ = std::max(end_, wave.now);
        if (wave.restart == nullptr) lives += wave.now;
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
  bool refilled_;
  Channels channels_;
  double read_cycles_per_line_;
  double write_cycles_per_line_;
  std::size_t group_size_;
  std::vector<WaveState> waves_;
  std::vector<double> ready_;  // when each wave issues next
  std::array<Simd, chip::kSimds> simds_{};
  double lds_free_ = 0;
  double l1_free_ = 0;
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
  double cycles = scheduled_cycles(profile, [&](std::size_t kind, Load load) {
    Round round(profile.kinds[kind], constants, load);
    const double own_cycles = round.cycles();
    if (&profile.kinds[kind] == untold) {
      const auto* largest = std::ranges::max_element(round.stalls);
      counters.largest_stall = kStallNames[largest - round.stalls.data()];
      counters.largest_stall_share = *largest / std::max(round.lives, 1.0);
      untold = nullptr;
    }
    // The clock falls as the power nears its limit, which a kernel that waits for memory never does.
    const double busy = profile.kinds[kind].trace.matrix_cycles * static_cast<double>(load.running) /
                        (chip::kComputeUnits * chip::kSimds) / std::max(own_cycles, 1.0);
    return own_cycles * (1 + constants.clock_droop * busy * busy);
  });
  const auto code_of = [](const Kind& kind) { return kind.trace.code_bytes; };
  cycles += code_of(*std::ranges::max_element(profile.kinds, {}, code_of)) * constants.cycles_per_code_byte;

  const auto total = [&](double Trace::* amount) {
    double sum = 0;
    for (const Kind& kind : profile.kinds) sum += kind.trace.*amount * static_cast<double>(kind.workgroups);
    return sum;
  };
  const double matrix_cycles = total(&Trace::matrix_cycles) / (chip::kComputeUnits * chip::kSimds);
  counters.us = constants.launch_us + cycles / chip::kCyclesPerUs;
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
