#include "codegen/hopper/cost.hpp"

#include <algorithm>
#include <cmath>
#include <initializer_list>

#include "codegen/hopper/geometry.hpp"
#include "core/problem.hpp"

namespace fp4jit::hopper {
namespace {

// Nanoseconds, fitted to tuning runs on an H100. A fragment is one step of 16 rows; a job is one step of 8 tokens.
struct Prices {
  double launch = 1200;
  double no_overlap = 1100;
  double late_overlap = 250;
  double prepare = 900;
  double prepare_job = 0.8;
  double round = 740;
  double memory_latency = 320;
  double unit_kilobyte = 22;    // of weights, through one multiprocessor
  double cached_kilobyte = 18;  // of activations
  double ring_kilobyte = 17;    // deep rings start slowly, and take the cache that scales would hit
  double widen = 35;            // a fragment, on one scheduler
  double warp_turn = 46;        // a step's overhead, likewise
  double mma_tokens = 30;       // a fragment by 8 tokens
  double wgmma_tokens = 22;
  double copy_job = 50;
  double convert_job = 70;
  double feeder_job = 140;
  double stalls = 1.3;  // a lone warp takes this much longer than its instructions
  double reload = 920;
  double cluster = 44;
  double hand_off = 2600;
  double sum_fragment = 5.7;
  double sent_fragment = 8.1;
};
constexpr Prices kPrices;

// Work that overlaps takes a little longer than its longest part.
double overlapped(std::initializer_list<double> parts) {
  double sum = 0;
  for (const double part : parts) sum += part * part * part;
  return std::cbrt(sum);
}

class Model {
 public:
  Model(const Variant& variant, const Engine& engine)
      : variant_(variant), config_(variant.config), engine_(engine), geometry_(variant) {
    const Target& target = variant.target;
    const int warps = config_.waves() + engine.feeder_warps;
    const auto fit = std::min<std::int64_t>({(target.shared_bytes + 1024) / (geometry_.shared_bytes + 1024), 64 / warps,
                                             2048 / (warps * round_up(engine.registers, 8))});
    // A cluster stays within one group of multiprocessors, which leaves some of them over.
    const int units = geometry_.cluster_size > 2 ? target.compute_units * 10 / 11 : target.compute_units;
    per_unit_ = static_cast<double>(ceil_div(variant.workgroups(), std::max(units, 1)));
    resident_ = std::clamp(static_cast<double>(fit), 1.0, per_unit_);
    rounds_ = std::ceil(per_unit_ / resident_);
    turns_ = static_cast<double>(ceil_div(geometry_.slice_steps, config_.waves_k));
    jobs_ = geometry_.slice_steps * config_.tile_m / 8.0;
  }

  [[nodiscard]] double total() const {
    const double main_loop =
        overlapped({memory(), widening() + 0.5 * multiplying(), multiplying(), feeding(), waiting()});
    return launching() + (config_.extra(kPersistentKnob.name) != 0 ? 1 : rounds_) * kPrices.round + converting() +
           main_loop + finishing();
  }

 private:
  [[nodiscard]] double warps_per_scheduler() const { return std::ceil(config_.waves() * resident_ / 4); }
  [[nodiscard]] double stall_factor() const { return 1 + kPrices.stalls / warps_per_scheduler(); }
  // Steps of one warp that the busiest scheduler issues.
  [[nodiscard]] double scheduled_turns() const { return per_unit_ / resident_ * warps_per_scheduler() * turns_; }
  [[nodiscard]] double image_kilobytes() const { return per_unit_ * jobs_ * geometry_.planes * 2; }
  [[nodiscard]] double job() const {
    return kPrices.copy_job + (activation_of(variant_.problem) == Activation::wide ? 0 : kPrices.convert_job);
  }

  [[nodiscard]] double launching() const {
    const int overlap = config_.extra(kOverlapKnob.name);
    const double launches = config_.separate ? 2 : 1;
    const auto all_jobs =
        static_cast<double>(variant_.tiles_m() * variant_.problem.l * geometry_.steps * geometry_.token_groups);
    const double ring_kilobytes = resident_ * config_.waves() * config_.stages * geometry_.row_groups;
    return kPrices.launch + (overlap == 0 ? launches * kPrices.no_overlap : 0) +
           (overlap >= 2 ? kPrices.late_overlap : 0) +
           (config_.separate ? kPrices.prepare + all_jobs * kPrices.prepare_job : 0) +
           ring_kilobytes * kPrices.ring_kilobyte;
  }

  [[nodiscard]] double memory() const {
    const Problem& problem = variant_.problem;
    const double bytes_per_value = 0.5 + 1.0 / block_size(format_of(problem.op));
    const double chip =
        static_cast<double>(problem.l * problem.n * problem.k) * bytes_per_value * 1000 / variant_.target.bytes_per_us;
    const double kilobytes = per_unit_ * config_.tile_n * geometry_.slice_steps * kStepK * bytes_per_value / 1024;
    return std::max(chip, kilobytes * kPrices.unit_kilobyte +
                              (engine_.warpgroup ? image_kilobytes() * kPrices.cached_kilobyte : 0));
  }

  [[nodiscard]] double widening() const {
    return scheduled_turns() *
           (kPrices.warp_turn + geometry_.row_groups * kPrices.widen * (config_.extra(kTmaKnob.name) != 0 ? 1.45 : 1)) *
           stall_factor();
  }

  [[nodiscard]] double multiplying() const {
    return scheduled_turns() * geometry_.row_groups * geometry_.token_groups * geometry_.planes *
           (engine_.warpgroup ? kPrices.wgmma_tokens : kPrices.mma_tokens);
  }

  [[nodiscard]] double feeding() const {
    if (!engine_.warpgroup || config_.separate || config_.extra(kTmaKnob.name) != 0) return 0;
    return rounds_ * std::ceil(jobs_ / engine_.feeder_warps) * kPrices.feeder_job;
  }

  [[nodiscard]] double waiting() const { return rounds_ * (turns_ / config_.stages - 1) * kPrices.memory_latency; }

  [[nodiscard]] double converting() const {
    if (config_.separate || config_.extra(kTmaKnob.name) != 0) return 0;
    if (engine_.warpgroup) return per_unit_ * jobs_ / 4 * job();
    const auto reloads = static_cast<double>(ceil_div(geometry_.slice_steps, geometry_.held_steps) - 1);
    return per_unit_ * std::ceil(jobs_ / std::min(config_.waves(), 4)) * job() * stall_factor() +
           image_kilobytes() * kPrices.cached_kilobyte + rounds_ * reloads * kPrices.reload / resident_;
  }

  [[nodiscard]] double finishing() const {
    const double fragments = per_unit_ * config_.tile_n / 16 * geometry_.token_groups * config_.waves_k;
    const double local = fragments * kPrices.sum_fragment * stall_factor();
    if (config_.split_k == 1) return local;
    if (geometry_.cluster_size > 1) return local + rounds_ * kPrices.cluster + fragments * kPrices.sent_fragment;
    return local + rounds_ * kPrices.hand_off + fragments * config_.split_k * kPrices.sent_fragment;
  }

  const Variant& variant_;
  const Config& config_;
  const Engine& engine_;
  Geometry geometry_;
  double per_unit_;  // workgroups of the busiest multiprocessor
  double resident_;  // of those, at a time
  double rounds_;
  double turns_;  // steps of one warp
  double jobs_;   // of one workgroup
};

}  // namespace

double cost_us(const Variant& variant, const Engine& engine) { return Model(variant, engine).total() / 1000; }

}  // namespace fp4jit::hopper
