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
  double launch = 1400;
  double no_overlap = 950;
  double late_overlap = 230;
  double crowded_overlap = 0.0079;  // the share lost where an early successor piles onto a few multiprocessors
  double prepare = 1300;
  double prepare_job = 0.3;
  double round = 1700;
  double persistent_round = 1700;
  double warp = 1.8;
  double memory_latency = 620;
  double image_latency = 160;
  double unit_kilobyte = 26;      // of weights, through one multiprocessor
  double cached_kilobyte = 0.84;  // of activations, likewise
  double chip_kilobyte = 0.037;   // of both, from the cache
  double ring_kilobyte = 12;      // deep rings start slowly, and take the cache that scales would hit
  double image_ring_kilobyte = 1.2;
  double widen = 61;       // a fragment, on one scheduler
  double regroup = 51;     // more for each, beside a tensor map
  double warp_turn = 5.4;  // a step's overhead, likewise
  double ring_turn = 11;
  double mma_tokens = 17;      // a fragment by 8 tokens
  double mma_load = 13;        // a step by 8 tokens
  double wgmma_issue = 50;     // a fragment
  double wgmma_overlap = 6.4;  // what a fragment by 8 tokens keeps from other instructions
  double wgmma_tokens = 18;
  double copy_job = 40;
  double convert_job = 57;
  double unpack_job = 110;
  double feeder_job = 350;
  double stalls = 0.67;  // a lone warp takes this much longer than its instructions
  double reload = 1200;
  double cluster = 30;
  double cluster_rank = 1.5;
  double hand_off = 2600;
  double room = 40;
  double stored_fragment = 1.7;
  double exchanged_fragment = 5.2;
  double sum_fragment = 1.8;
  double sent_fragment = 21;
  double handed_fragment = 8;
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
    resident_ = config_.extra(kPersistentKnob.name) != 0 ? 1 : std::clamp(static_cast<double>(fit), 1.0, per_unit_);
    has_room_ = static_cast<double>(fit) > per_unit_;
    rounds_ = std::ceil(per_unit_ / resident_);
    turns_ = static_cast<double>(ceil_div(geometry_.slice_steps, config_.waves_k));
    jobs_ = geometry_.slice_steps * config_.tile_m / 8.0;
  }

  [[nodiscard]] double total() const {
    const double main_loop = overlapped({memory(), issuing(), multiplying(), feeding(), waiting()});
    const bool crowds = config_.extra(kOverlapKnob.name) == 1 && has_room_;
    return launching() + converting() + main_loop * (crowds ? 1 + kPrices.crowded_overlap : 1) + finishing();
  }

 private:
  [[nodiscard]] bool mapped() const { return config_.extra(kTmaKnob.name) != 0; }
  [[nodiscard]] bool converts() const { return !config_.separate && !mapped(); }
  [[nodiscard]] double warps_per_scheduler() const { return std::ceil(config_.waves() * resident_ / 4); }
  [[nodiscard]] double stall_factor() const { return 1 + kPrices.stalls / warps_per_scheduler(); }
  // Steps of one warp that the busiest scheduler issues.
  [[nodiscard]] double scheduled_turns() const { return per_unit_ / resident_ * warps_per_scheduler() * turns_; }
  [[nodiscard]] double image_kilobytes() const { return per_unit_ * jobs_ * geometry_.planes * 2; }
  [[nodiscard]] double job() const {
    const Activation activation = activation_of(variant_.problem);
    if (activation == Activation::wide) return kPrices.copy_job;
    return kPrices.copy_job + (activation == Activation::packed ? kPrices.unpack_job : kPrices.convert_job);
  }

  [[nodiscard]] double launching() const {
    const int overlap = config_.extra(kOverlapKnob.name);
    const double launches = config_.separate ? 2 : 1;
    const auto all_jobs =
        static_cast<double>(variant_.tiles_m() * variant_.problem.l * geometry_.steps * geometry_.token_groups);
    const double ring_kilobytes = resident_ * config_.waves() * config_.stages * geometry_.row_groups;
    const double image_ring_kilobytes = static_cast<double>(geometry_.held_steps * geometry_.image_bytes) / 1024;
    const double round = config_.extra(kPersistentKnob.name) != 0 ? kPrices.persistent_round : kPrices.round;
    return kPrices.launch + (overlap == 0 ? launches * kPrices.no_overlap : 0) +
           (overlap >= 2 ? kPrices.late_overlap : 0) +
           (config_.separate ? kPrices.prepare + all_jobs * kPrices.prepare_job : 0) +
           ring_kilobytes * kPrices.ring_kilobyte +
           (converts() ? 0 : image_ring_kilobytes * kPrices.image_ring_kilobyte) + (rounds_ - 1) * round +
           per_unit_ * (config_.waves() + engine_.feeder_warps) * kPrices.warp;
  }

  [[nodiscard]] double memory() const {
    const Problem& problem = variant_.problem;
    const double bytes_per_value = 0.5 + 1.0 / block_size(format_of(problem.op));
    const double chip =
        static_cast<double>(problem.l * problem.n * problem.k) * bytes_per_value * 1000 / variant_.target.bytes_per_us;
    const double weights = per_unit_ * config_.tile_n * geometry_.slice_steps * kStepK * bytes_per_value / 1024;
    const double images = engine_.warpgroup ? image_kilobytes() : 0;
    const double busy_units = static_cast<double>(variant_.workgroups()) / per_unit_;
    return std::max({chip, weights * kPrices.unit_kilobyte + images * kPrices.cached_kilobyte,
                     (weights + images) * busy_units * kPrices.chip_kilobyte});
  }

  // mma.sync holds up its scheduler for as long as it runs, and wgmma only in part.
  [[nodiscard]] double issuing() const {
    const double tokens = geometry_.token_groups * geometry_.planes;
    const double multiply = engine_.warpgroup ? kPrices.wgmma_issue * geometry_.planes + tokens * kPrices.wgmma_overlap
                                              : tokens * kPrices.mma_tokens;
    const double fragment = kPrices.widen + (mapped() ? kPrices.regroup : 0) + multiply;
    const double turn = kPrices.warp_turn + (engine_.warpgroup ? kPrices.ring_turn : tokens * kPrices.mma_load);
    const double conversions = engine_.warpgroup && converts() ? per_unit_ * jobs_ / 4 * job() : 0;
    return scheduled_turns() * (turn + geometry_.row_groups * fragment) * stall_factor() + conversions;
  }

  [[nodiscard]] double multiplying() const {
    if (!engine_.warpgroup) return 0;
    return scheduled_turns() * geometry_.row_groups * geometry_.token_groups * geometry_.planes * kPrices.wgmma_tokens;
  }

  [[nodiscard]] double feeding() const {
    if (!engine_.warpgroup || !converts()) return 0;
    return rounds_ * std::ceil(jobs_ / engine_.feeder_warps) * (kPrices.feeder_job + job());
  }

  [[nodiscard]] double waiting() const {
    const double for_weights = std::max(turns_ / config_.stages - 1, 0.0) * kPrices.memory_latency;
    if (!engine_.warpgroup || geometry_.held_steps >= geometry_.slice_steps) return rounds_ * for_weights;
    const double refills = geometry_.slice_steps / std::max<double>(geometry_.held_steps - config_.waves_k, 1);
    return rounds_ * std::max(for_weights, refills * kPrices.image_latency);
  }

  [[nodiscard]] double converting() const {
    if (engine_.warpgroup) return 0;
    const auto reloads = static_cast<double>(ceil_div(geometry_.slice_steps, geometry_.held_steps) - 1);
    return per_unit_ * std::ceil(jobs_ / std::min(config_.waves(), 4)) * job() * stall_factor() +
           image_kilobytes() * kPrices.cached_kilobyte + rounds_ * reloads * kPrices.reload / resident_;
  }

  [[nodiscard]] double finishing() const {
    const double outputs = per_unit_ * config_.tile_n / 16 * geometry_.token_groups;
    const double parts = outputs * config_.waves_k;
    const double kept = geometry_.exchanges ? outputs / geometry_.cluster_size : 0;
    const double moved = (parts - kept) * (geometry_.exchanges ? kPrices.exchanged_fragment : kPrices.sum_fragment);
    const double local = (moved + outputs / geometry_.cluster_size * kPrices.stored_fragment) * stall_factor() +
                         (geometry_.sums_offset == 0 ? rounds_ * kPrices.room : 0);
    if (config_.split_k == 1) return local;
    if (geometry_.cluster_size == 1)
      return local + rounds_ * kPrices.hand_off + outputs * config_.split_k * kPrices.handed_fragment;
    return local + rounds_ * (kPrices.cluster + geometry_.cluster_size * kPrices.cluster_rank) +
           (parts - kept) * kPrices.sent_fragment;
  }

  const Variant& variant_;
  const Config& config_;
  const Engine& engine_;
  Geometry geometry_;
  double per_unit_;  // workgroups of the busiest multiprocessor
  double resident_;  // of those, at a time
  bool has_room_;    // for a successor's workgroups
  double rounds_;
  double turns_;  // steps of one warp
  double jobs_;   // of one workgroup
};

}  // namespace

double cost_us(const Variant& variant, const Engine& engine) { return Model(variant, engine).total() / 1000; }

}  // namespace fp4jit::hopper
