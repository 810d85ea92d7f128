#include "sim/timing/schedule.hpp"

#include <algorithm>
#include <cmath>

namespace fp4jit::sim {
namespace {

// Each pace costs a replay. So while the chip drains they are kept until they may have added this share to the time.
constexpr double kStaleShare = 0.005;
constexpr double kRounding = 1e-9;

class Schedule {
 public:
  Schedule(const Profile& profile, const Pace& pace)
      : pace_(pace),
        places_(u64{profile.workgroups_per_cu} * chip::kComputeUnits),
        waiting_(profile.grid.rbegin(), profile.grid.rend()),
        cycles_(profile.kinds.size()) {}

  double run() {
    for (start_workgroups(); running_ != 0; start_workgroups()) {
      if (needs_new_paces()) {
        std::ranges::fill(cycles_, 0);
        paced_for_ = {running_, !waiting_.empty()};
        stale_cycles_ = 0;
      }
      advance(until_next_end());
    }
    return now_;
  }

 private:
  // Workgroups of one kind that started together.
  struct Cohort {
    std::size_t kind;
    u64 workgroups;
    double left = 1;  // of their work
  };

  void start_workgroups() {
    const auto older = std::ssize(cohorts_);
    while (running_ < places_ && !waiting_.empty()) {
      Stretch& next = waiting_.back();
      const u64 started = std::min(next.workgroups, places_ - running_);
      const auto same = std::ranges::find(cohorts_.begin() + older, cohorts_.end(), next.kind, &Cohort::kind);
      (same != cohorts_.end() ? *same : cohorts_.emplace_back(Cohort{next.kind, 0})).workgroups += started;
      running_ += started;
      next.workgroups -= started;
      if (next.workgroups == 0) waiting_.pop_back();
    }
  }

  bool needs_new_paces() {
    const u64 before = paced_for_.running;
    if (paced_for_.refilled && waiting_.empty()) return true;
    if (running_ == before) return false;
    if (before == 0 || cohorts_.size() == 1) return true;
    const auto on_one_unit = [](u64 running) { return std::ceil(static_cast<double>(running) / chip::kComputeUnits); };
    const double load = std::min(static_cast<double>(running_) / static_cast<double>(before),
                                 on_one_unit(running_) / on_one_unit(before));
    const double step = until_next_end();
    stale_cycles_ += step * (1 - load);
    return stale_cycles_ > kStaleShare * (now_ + step);
  }

  double cycles_of(std::size_t kind) {
    if (cycles_[kind] == 0) cycles_[kind] = std::max(pace_(kind, paced_for_), 1.0);
    return cycles_[kind];
  }

  double until_next_end() {
    double cycles = HUGE_VAL;
    for (const Cohort& cohort : cohorts_) cycles = std::min(cycles, cohort.left * cycles_of(cohort.kind));
    return cycles;
  }

  void advance(double cycles) {
    now_ += cycles;
    for (Cohort& cohort : cohorts_) {
      cohort.left -= cycles / cycles_of(cohort.kind);
      if (cohort.left < kRounding) running_ -= cohort.workgroups;
    }
    std::erase_if(cohorts_, [](const Cohort& cohort) { return cohort.left < kRounding; });
  }

  const Pace& pace_;
  u64 places_;
  std::vector<Stretch> waiting_;  // the next is the last
  std::vector<Cohort> cohorts_;
  std::vector<double> cycles_;  // of each kind under paced_for_; 0 until it is needed
  u64 running_ = 0;
  Load paced_for_;
  double stale_cycles_ = 0;
  double now_ = 0;
};

}  // namespace

double scheduled_cycles(const Profile& profile, const Pace& pace) { return Schedule(profile, pace).run(); }

}  // namespace fp4jit::sim
