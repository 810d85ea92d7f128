#include "codegen/nvidia/cost.hpp"

#include <algorithm>
#include <cmath>
#include <initializer_list>

#include "core/problem.hpp"

namespace fp4jit::nvidia {
namespace {

double real(std::int64_t value) { return static_cast<double>(value); }

// Workgroups for which a multiprocessor has the shared memory, the warps and the registers. Here, a team counts as one.
double room_for(const Variant& variant, const Geometry& geometry, const Engine& engine) {
  constexpr int kReservedBytes = 1024;
  const int warps = geometry.teams * variant.config.waves() + engine.feeder_warps;
  return geometry.teams * real(std::min<std::int64_t>({(variant.target.shared_bytes + kReservedBytes) /
                                                           (geometry.shared_bytes + kReservedBytes),
                                                       64 / warps, 2048 / (warps * round_up(engine.registers, 8))}));
}

}  // namespace

double overlapped(std::initializer_list<double> parts) {
  double sum = 0;
  for (const double part : parts) sum += part * part * part * part;
  return std::sqrt(std::sqrt(sum));
}

CostModel::CostModel(const Variant& variant, const Engine& engine)
    : variant_(variant),
      engine_(engine),
      geometry_(variant),
      fp8_(variant.problem.a_dtype == DType::fp8),
      ahead_(widens_ahead(variant.config)),
      overlap_(variant.config.extra(kOverlapKnob.name)),
      tma_(uses_tma(variant.config) || gathers(variant.config)),
      copied_(is_copied(variant.config)),
      many_tiles_(takes_many_tiles(variant.config)),
      matrices_(expected_matrices(variant.problem)),
      row_tiles_(real(variant.tiles_m())),
      room_(std::max(room_for(variant, geometry_, engine), 1.0)),
      turns_(real(ceil_div(geometry_.slice_steps, variant.config.waves_k))),
      jobs_(geometry_.slice_steps * variant.config.tile_m / 8.0) {
  const auto& [problem, config, target] = variant;
  const int units = geometry_.usable_units(target);
  if (const int sharing = stream_groups(config); sharing != 0) {
    groups_ = real(ceil_div(variant.tiles_m() * problem.l * sharing, units));
    tiles_ = groups_ * real(ceil_div(variant.tiles_n() * geometry_.steps, sharing)) / geometry_.steps;
    if (const int shared = shared_tiles(variant); shared != 0) sharers_ = 1 + std::max(real(sharing) / shared, 1.0);
  } else {
    tiles_ = real(ceil_div(variant.workgroups(), units));
    if (is_grouped(problem))
      tiles_ = expected_rounds(problem, config.tile_m, real(variant.tiles_n() * config.split_k) / units);
    tiles_ = geometry_.teams == 1 ? tiles_ : real(geometry_.teams * ceil_div(problem.m * variant.tiles_n(), units));
    groups_ = many_tiles_ ? 1 : tiles_;
  }
  resident_ = std::min(room_, groups_);
  rounds_ = std::ceil(groups_ / resident_) * tiles_ / groups_;
  busy_share_ = real(variant.workgroups()) / tiles_ / target.compute_units;
  warps_per_scheduler_ = std::ceil(config.waves() * resident_ / 4);
}

double CostModel::us(const Prices& prices) const {
  if (is_grouped(variant_.problem)) return (grouped(prices) + fp8_ends(prices)) / 1000;
  const double main_loop =
      ahead_ ? overlapped({multiplying(prices), waiting(prices)})
             : overlapped({memory(prices), jostling(prices) * std::max(issuing(prices), multiplying(prices)),
                           feeding(prices), waiting(prices)});
  return (fp8_ends(prices) + launching(prices) + preparing(prices) + widening_ahead(prices) + converting(prices) +
          main_loop * (1 - multicast_saving(prices)) + finishing(prices) + sharing(prices)) /
         1000;
}

double CostModel::multicast_saving(const Prices& prices) const {
  const Config& config = variant_.config;
  if (neighbours(config) != 2) return neighbours(config) == 1 ? 0 : prices.quartet_share;
  return (ahead_ ? prices.ahead_pair_share : prices.pair_share) * 128 / std::max(config.tile_n, 128);
}

// How much longer a tall tile's multiplies take for what else its scheduler has to do.
double CostModel::jostling(const Prices& prices) const {
  if (!engine_.warpgroup || fp8_ || variant_.config.tile_m <= 64) return 1;
  return 1 + (warps_per_scheduler_ >= 4 ? prices.four_warps_share : 0) +
         (geometry_.row_groups > 1 ? prices.two_groups_share : 0);
}

// What a tile of wgmma8 takes before and after its steps, beyond one of wgmma.
double CostModel::fp8_ends(const Prices& prices) const {
  if (!fp8_) return 0;
  const Config& config = variant_.config;
  const double fragments = config.tile_n / 16.0 * geometry_.token_groups / geometry_.cluster_size;
  const double stored = is_grouped(variant_.problem) ? prices.fp8_listed_fragment
                        : ahead_                     ? prices.ahead_stored_fragment
                                                     : prices.fp8_stored_fragment;
  const double hidden = !has_storers(config) ? 1 : ahead_ ? prices.ahead_storers_share : prices.fp8_storers_share;
  return prices.fp8_start * span_steps(config) + rounds_ * prices.fp8_tile + tiles_ * fragments * stored * hidden;
}

double CostModel::stall_factor(const Prices& prices) const {
  return 1 + (engine_.warpgroup ? prices.wgmma_stalls : prices.stalls) / warps_per_scheduler_;
}

// Steps of one warp that the busiest scheduler issues.
double CostModel::scheduled_turns() const { return tiles_ / resident_ * warps_per_scheduler_ * turns_; }

// Of a tile's parts, those that have rows.
double CostModel::filled_share() const {
  if (!is_grouped(variant_.problem) || token_parts(variant_.config) == 1) return 1;
  const double parts = token_parts(variant_.config);
  const double rounded_up = 0.5 / parts * matrices_ / row_tiles_;
  return std::clamp(expected_rows(variant_.problem) / row_tiles_ / variant_.config.tile_m + rounded_up, 1 / parts, 1.0);
}

double CostModel::image_kilobytes() const { return tiles_ * jobs_ * geometry_.planes * (fp8_ ? 1 : 2); }

double CostModel::job(const Prices& prices) const {
  switch (a_encoding_of(variant_.problem)) {
    case AEncoding::wide: break;
    case AEncoding::quantised: return prices.copy_job + prices.convert_job;
    case AEncoding::packed: return prices.copy_job + prices.unpack_job;
  }
  return geometry_.natural_order && geometry_.planes == 1 ? prices.landed_job : prices.copy_job;
}

double CostModel::widening(const Prices& prices) const {
  const Problem& problem = variant_.problem;
  const bool nvfp4 = format_of(problem.op) == Format::nvfp4;
  if (problem.b_layout != Layout::sm90_v1) {
    return prices.widen + (tma_ ? prices.regroup : 0) + (nvfp4 ? prices.nvfp4_scales : 0);
  }
  const bool fp16 = problem.op == Op::nvfp4_w4a16 && problem.a_dtype == DType::fp16;
  return prices.widen_sm90 + (nvfp4 ? prices.nvfp4_scales_sm90 : 0) + (fp16 ? prices.fp16_sm90 : 0);
}

double CostModel::launching(const Prices& prices) const {
  const Config& config = variant_.config;
  const double waits = overlap_ == 0 ? (config.separate ? 2 : 1) * prices.no_overlap : 0;
  // A successor that starts early needs room beside this kernel.
  const double spare = room_ - groups_ * busy_share_;
  const double cramped = spare < groups_ * busy_share_ ? prices.cramped_overlap : 0;
  const double lateness = config.separate ? 0 : overlap_ >= 2 ? prices.late_overlap : cramped;
  const double crowding =
      overlap_ == 1 && room_ > groups_ && busy_share_ < 1 ? prices.crowded_start * (1 - busy_share_) : 0;
  const double later_rounds = std::max(rounds_ - 1, 0.0) * (many_tiles_ ? prices.next_tile : prices.round);
  const double rings = resident_ * config.waves() * config.stages * geometry_.row_groups * prices.ring_kilobyte;
  const double image_kilobytes = real(geometry_.image_bytes) / 1024;
  const double first_images =
      copied_ ? prices.tma_start +
                    image_kilobytes * (prices.first_image_kilobyte + geometry_.held_steps * prices.image_ring_kilobyte)
              : (engine_.warpgroup ? prices.feeder_start : 0);
  const double meeting = neighbours(config) > 1 ? prices.multicast_start : 0;
  return prices.launch + meeting + waits + lateness + crowding + later_rounds + rings + first_images +
         groups_ * (config.waves() + engine_.feeder_warps) * prices.warp;
}

double CostModel::preparing(const Prices& prices) const {
  if (!variant_.config.separate) return 0;
  const double jobs = real(variant_.tiles_m() * variant_.problem.l * geometry_.steps * geometry_.token_groups);
  // Started early, the next call's prepare kernel piles onto the few multiprocessors that have room.
  // A grid that leaves just a few idle, or ends unevenly as clusters do, has that effect even from its main loop's end.
  const bool leaves_few = geometry_.cluster_size > 1 || (rounds_ == 1 && busy_share_ > 0.9 && busy_share_ < 1);
  const bool crowds = overlap_ == 1 || (overlap_ == 2 && leaves_few);
  const double crowding = crowds ? std::min(jobs * prices.crowded_job, prices.worst_crowding) : 0;
  return prices.prepare + jobs * prices.prepare_job + crowding + (overlap_ == 3 ? prices.late_prepare : 0);
}

double CostModel::widening_ahead(const Prices& prices) const {
  if (!ahead_) return 0;
  constexpr double kBytesReadAndWritten = 1.6;
  const auto& [problem, config, target] = variant_;
  return prices.ahead_start + real(problem.l * problem.n * problem.k) * kBytesReadAndWritten * 1000 /
                                  target.bytes_per_us * prices.ahead_share;
}

double CostModel::memory(const Prices& prices) const {
  const auto& [problem, config, target] = variant_;
  const double bytes_per_value = 0.5 + 1.0 / block_size(format_of(problem.op));
  const double busy_units = busy_share_ * target.compute_units;
  const double weights = tiles_ * config.tile_n * geometry_.slice_steps * kStepK * bytes_per_value / 1024;
  const double images = engine_.warpgroup ? image_kilobytes() : 0;
  // Workgroups that share tiles are at different places along K, so all of A must stay in the cache, half of which
  // holds copies of the other half.
  const double a_bytes = real(problem.l * problem.m * problem.k * (fp8_ ? 1 : 2));
  const double evicted = sharers_ == 0 ? 0 : std::max(1 - real(target.cache_bytes) / 2 / a_bytes, 0.0);
  const double bytes =
      real(problem.l * problem.n * problem.k) * bytes_per_value * prices.memory_share +
      real(bytes_of(problem.out_dtype, problem.l * problem.m * output_columns(problem))) * prices.output_share +
      evicted * images * 1024 * busy_units * prices.evicted_share;
  return std::max({bytes * 1000 / target.bytes_per_us, weights * prices.unit_kilobyte + images * prices.cached_kilobyte,
                   (weights + image_kilobytes()) * busy_units * prices.chip_kilobyte});
}

// mma.sync holds up its scheduler for as long as it runs, and wgmma only in part.
double CostModel::issuing(const Prices& prices) const {
  if (fp8_) {
    const Config& config = variant_.config;
    const double parts = token_parts(config) * filled_share();
    const double groups = geometry_.token_groups * filled_share();
    const double widen = variant_.problem.b_layout == Layout::sm90_v1 ? prices.fp8_widen_sm90 : prices.fp8_widen;
    const double span =
        prices.fp8_span + parts * prices.fp8_part_wait / warps_per_scheduler_ + groups * prices.fp8_promotion;
    const double step = widen + parts * prices.fp8_part + groups * prices.fp8_ports + span / span_steps(config);
    const double stalls = takes_turns(config) ? prices.fp8_turn_stalls : prices.fp8_stalls;
    const double shallow = config.stages < 2 * span_steps(config) ? prices.fp8_shallow_share : 0;
    return scheduled_turns() * step * (1 + stalls / warps_per_scheduler_ + shallow);
  }
  const double tokens = geometry_.token_groups * geometry_.planes * filled_share();
  const double choice = (token_parts(variant_.config) - 1) * prices.part_choice;
  const double multiply = engine_.warpgroup
                              ? prices.wgmma_issue * geometry_.planes + choice + tokens * prices.wgmma_overlap
                              : tokens * prices.mma_tokens;
  const double turn = prices.warp_turn + (engine_.warpgroup ? prices.ring_turn : tokens * prices.mma_load);
  const double conversions = engine_.warpgroup && !copied_ ? tiles_ * jobs_ / 4 * job(prices) : 0;
  return scheduled_turns() * (turn + geometry_.row_groups * (widening(prices) + multiply)) * stall_factor(prices) +
         conversions;
}

double CostModel::multiplying(const Prices& prices) const {
  if (!engine_.warpgroup) return 0;
  if (ahead_) {
    // The chip's power limits these, so a part-filled round runs faster.
    const double share = (1 + prices.fp8_throttled_share * busy_share_) / (1 + prices.fp8_throttled_share);
    const double gaps = warps_per_scheduler_ == 1 ? 1 + prices.fp8_stalls : 1;
    return scheduled_turns() *
           (geometry_.token_groups * prices.ahead_tokens + token_parts(variant_.config) * prices.ahead_step) * share *
           gaps;
  }
  if (fp8_) {
    return scheduled_turns() * geometry_.token_groups * filled_share() * prices.fp8_tokens *
           (1 + prices.fp8_throttled_share * busy_share_);
  }
  const double gaps = warps_per_scheduler_ == 1 ? prices.lone_wgmma_share : 0;
  return scheduled_turns() * geometry_.row_groups * geometry_.token_groups * geometry_.planes * filled_share() *
         prices.wgmma_tokens * (1 + gaps + prices.throttled_share * busy_share_);
}

double CostModel::feeding(const Prices& prices) const {
  if (!engine_.warpgroup || copied_) return 0;
  return rounds_ * std::ceil(jobs_ / engine_.feeder_warps) * (prices.feeder_job + job(prices));
}

double CostModel::waiting(const Prices& prices) const {
  const Config& config = variant_.config;
  const double for_weights = ahead_ ? 0 : std::max(turns_ / config.stages - 1, 0.0) * prices.memory_latency;
  if (!engine_.warpgroup || geometry_.held_steps >= geometry_.slice_steps) return rounds_ * for_weights;
  const double refills =
      geometry_.slice_steps / std::max<double>(geometry_.held_steps - config.waves_k * span_steps(config), 1);
  return rounds_ * std::max(for_weights, refills * prices.image_latency);
}

double CostModel::converting(const Prices& prices) const {
  if (engine_.warpgroup) return 0;
  const double reloads = real(ceil_div(geometry_.slice_steps, geometry_.held_steps) - 1);
  return tiles_ * std::ceil(jobs_ / std::min(variant_.config.waves(), 4)) * job(prices) * stall_factor(prices) +
         image_kilobytes() * prices.cached_kilobyte + rounds_ * reloads * prices.reload / resident_;
}

double CostModel::finishing(const Prices& prices) const {
  const Config& config = variant_.config;
  const double outputs = std::ceil(tiles_) * config.tile_n / 16 * geometry_.token_groups;
  const double parts = outputs * config.waves_k;
  const double kept = geometry_.exchanges ? outputs / geometry_.cluster_size : 0;
  const double moved = (parts - kept) * (geometry_.exchanges ? prices.exchanged_fragment : prices.sum_fragment);
  const double local = (moved + outputs / geometry_.cluster_size * prices.stored_fragment) * stall_factor(prices) +
                       (geometry_.sums_offset == 0 ? rounds_ * prices.room : 0);
  if (config.split_k == 1) return local;
  if (geometry_.cluster_size == 1) {
    return local + rounds_ * prices.hand_off + outputs * config.split_k * prices.handed_fragment;
  }
  return local + rounds_ * (prices.cluster + geometry_.cluster_size * prices.cluster_rank) +
         (parts - kept) * prices.sent_fragment;
}

double CostModel::sharing(const Prices& prices) const {
  if (sharers_ == 0) return 0;
  const double fragments = variant_.config.tile_n / 16.0 * geometry_.token_groups;
  const double late = sharers_ > 2 ? prices.late_sharer + (sharers_ - 1) * fragments * prices.late_fragment : 0;
  return groups_ / resident_ * (prices.shared_tile + fragments * prices.shared_fragment + late);
}

}  // namespace fp4jit::nvidia
