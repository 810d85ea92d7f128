// The cost model for grouped products. Their many workgroups start and end at different times, so one's start and
// stores overlap with the others' main loops, where a dense product's follow each other.
#include <algorithm>

#include "codegen/nvidia/cost.hpp"
#include "core/experts.hpp"

namespace fp4jit::nvidia {
namespace {

double real(std::int64_t value) { return static_cast<double>(value); }

double weight_bytes_per_value(const Problem& problem) { return 0.5 + 1.0 / block_size(format_of(problem.op)); }

double output_bytes(const Problem& problem) {
  return expected_rows(problem) * real(bytes_of(problem.out_dtype, output_columns(problem)));
}

}  // namespace

double CostModel::grouped(const Prices& prices) const {
  const Config& config = variant_.config;
  const double rounds = std::max(tiles_ / resident_, 1.0);
  const double latency =
      many_tiles_ ? prices.next_tile_latency * (prefetches(config) ? prices.prefetch_share : 1) : prices.tile_latency;
  const double refills = std::max(turns_ / config.stages - 1, 0.0) * prices.step_latency;
  const double chain = std::max(rounds * refills, waiting(prices) * prices.images_share) + (rounds - 1) * latency;
  const double main_loop =
      overlapped({grouped_memory(prices), grouped_work(prices), feeding(prices) * prices.feeding_share, chain});
  const double exposed =
      (rounds - 1) * latency * (many_tiles_ ? prices.exposed_next_tile : prices.exposed_tile) / resident_;
  const double last_round = rounds > 1 ? main_loop / rounds * prices.last_round_share : 0;
  return steps_around(prices) + main_loop + exposed + rounds * refills * prices.exposed_step / resident_ + last_round;
}

double CostModel::steps_around(const Prices& prices) const {
  const auto& [problem, config, target] = variant_;
  const double listing =
      skips_sorting(problem, problem.m) ? 0 : prices.listing + expected_rows(problem) * prices.listed_slot;
  const double joining = prices.teams + geometry_.teams * config.waves() * prices.team_warp +
                         std::max(tiles_ / resident_ - 1, 0.0) * prices.team_round;
  const double summing =
      has_teams(config) ? joining
                        : prices.summing + output_bytes(problem) * 1000 / target.bytes_per_us * prices.summed_share;
  const double waits = overlap_ == 0 ? prices.no_overlap_listed : overlap_ >= 2 ? prices.late_overlap_listed : 0;
  const double rings = resident_ * config.waves() * config.stages * geometry_.row_groups * prices.ring_kilobyte;
  return prices.launch + listing + (problem.grouping == Grouping::moe_down ? summing : 0) + waits + rings;
}

double CostModel::grouped_memory(const Prices& prices) const {
  const auto& [problem, config, target] = variant_;
  const double matrix = real(problem.n * problem.k) * weight_bytes_per_value(problem);
  const double weights =
      matrices_ * prices.expert_weights_share + (row_tiles_ - matrices_) * prices.reread_weights_share;
  const double inputs = expected_rows(problem) * real(bytes_of(problem.a_dtype, problem.k));
  const double bytes =
      matrix * weights + inputs * prices.expert_input_share + output_bytes(problem) * prices.expert_output_share;
  const double in_flight = resident_ * config.waves() * std::min<double>(config.stages, turns_) * geometry_.row_groups;
  const double slowness = 1 + prices.starving_kilobytes / in_flight + prices.flooding_share * in_flight / 100;
  const double own_kilobytes =
      tiles_ * config.tile_n * geometry_.slice_steps * kStepK * weight_bytes_per_value(problem) / 1024;
  return std::max(bytes * 1000 / target.bytes_per_us * slowness,
                  own_kilobytes * prices.unit_kilobyte * prices.expert_unit_share);
}

double CostModel::grouped_work(const Prices& prices) const {
  const auto& [problem, config, target] = variant_;
  const double issue_share = fp8_                ? prices.fp8_listed_share
                             : engine_.warpgroup ? prices.wgmma_issue_share
                                                 : prices.mma_issue_share;
  const double main_loop =
      std::max(issuing(prices) * issue_share,
               multiplying(prices) * prices.multiply_share * (1 + prices.few_warps_share / warps_per_scheduler_));
  const double fragments =
      tiles_ * config.tile_n / 16 * expected_rows(problem) / row_tiles_ / 8 / geometry_.cluster_size;
  const bool staged = problem.activation != Activation::none && !geometry_.exchanges;
  const double stores = fragments * (prices.stored_rows * (has_storers(config) ? prices.storers_share : 1) +
                                     (staged ? prices.staged_rows : 0));
  const double starts = tiles_ * (config.waves() * prices.listed_warp + (many_tiles_ ? 0 : prices.listed_group));
  const double idle_tiles = std::max(real(most_row_tiles(problem, problem.m, config.tile_m)) - row_tiles_, 0.0);
  const double idle = many_tiles_ ? 0 : idle_tiles * real(variant_.tiles_n() * config.split_k) / target.compute_units;
  const double energy = image_kilobytes() * prices.image_energy +
                        tiles_ * config.tile_n / 16 * geometry_.slice_steps * prices.widening_energy;
  return main_loop + energy + converting(prices) * prices.converting_share +
         finishing(prices) * prices.finishing_share + stores + starts + idle * prices.idle_group;
}

}  // namespace fp4jit::nvidia
