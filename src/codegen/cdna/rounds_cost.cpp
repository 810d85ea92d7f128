// The cost of a grid that fills the chip round after round with workgroups that are short, or whose number varies.
#include <algorithm>
#include <cmath>

#include "codegen/cdna/cost.hpp"
#include "codegen/cdna/rates.hpp"
#include "core/experts.hpp"

namespace fp4jit::cdna {
namespace {

// What one workgroup does.
struct Work {
  double loaded;  // bytes that its compute unit fetches
  double read;    // those of them that come from memory
  double written;
  double in_flight;  // bytes that its pipeline keeps under way
  double mfmas;      // per wave
  double others;     // vector instructions per wave, in its loop
  double issued;     // all instructions but MFMAs
  double waiting;    // cycles in its loop
  double ending;     // cycles of each SIMD outside its loop
  double latency;    // cycles outside its loop in which it uses nothing
};

class RoundsModel {
 public:
  RoundsModel(const Variant& variant, const Partition& partition, const Pipeline& pipeline, const Prices& prices)
      : prices_(prices),
        variant_(variant),
        partition_(partition),
        pipeline_(pipeline),
        conversion_(conversion_of(variant, partition)),
        waves_(pipeline.teams * partition.waves),
        workgroups_(real(variant.workgroups()) / pipeline.teams),
        work_(turns_of(variant.config) != 0 ? sweep_work() : tile_work()) {}

  [[nodiscard]] double cycles() const {
    const double instructions = pipeline_.unrolled_rounds * partition_.steps *
                                ((2 * mfmas_of_step()) + conversion_.instructions + pipeline_.instructions_per_step);
    const double code = prices_.cold_code + (prices_.cold_instruction * instructions);
    return kLaunch + code + grid_cycles();
  }

 private:
  [[nodiscard]] double mfmas_of_step() const { return partition_.slots() * conversion_.mfmas_per_slot; }
  [[nodiscard]] double columns() const { return real(variant_.problem.n) / real(variant_.tiles_n()); }

  // What loading and storing costs any family.
  [[nodiscard]] Work traffic(double beside_weights) const {
    const auto& [problem, config, target] = variant_;
    const double weights = columns() * real(problem.k) * partition_.b.bytes_per_value();
    const double rows = rows_in_tile(variant_);
    const bool in_order = is_grouped(problem) && !skips_sorting(problem, problem.m) && pipeline_.teams == 1;
    const double shared_by =
        is_routed(problem) && !in_order ? 1 : real(variant_.tiles_m() * problem.l) / expected_matrices(problem);
    const double own_rows = rows * real(problem.k) * partition_.a.bytes_per_value();
    const double given_rows = problem.grouping == Grouping::moe_up ? own_rows / real(problem.topk) : own_rows;
    return {.loaded = pipeline_.teams * (weights + beside_weights),
            .read = pipeline_.teams * ((weights / shared_by) + (given_rows / real(variant_.tiles_n()))),
            .written = pipeline_.teams * rows * real(bytes_of(problem.out_dtype, output_columns(problem))) /
                       real(variant_.tiles_n()),
            .ending = prices_.wave * waves_ / kSimds,
            .latency = prices_.start + (is_grouped(problem) ? kLatency : 0) +
                       (in_order && problem.grouping == Grouping::moe_up ? prices_.gathering : 0)};
  }

  // Plain rows leave parts of cache lines for later: most of a line of scales, and half a line of codes where a wave or
  // a round takes one step. Those are fetched again unless the L1 holds all that is touched meanwhile.
  [[nodiscard]] double fetched_again() const {
    const auto& [problem, config, target] = variant_;
    const Side& a = partition_.a;
    const bool by_steps = pipeline_.into_registers;
    const double steps = by_steps ? config.waves_k : config.tile_k / kStepK;  // between two uses of a line
    const double rows = pipeline_.held_chunks != 0 ? 0 : rows_in_tile(variant_);
    const double of_codes = (problem.b_layout == Layout::plain ? columns() : 0) + (a.packed ? rows : 0);
    const double of_scales = (partition_.b.scale_layout == Layout::plain ? columns() : 0) +
                             ((a.packed || a.fp8_scales) && !a.held_scales ? rows : 0);
    const double touched =
        by_steps ? steps * (((columns() + of_codes) / 2) + of_scales + (config.waves_n * rows * a.pieces_per_chunk()))
                 : (steps * (columns() + (rows * a.pieces_per_chunk())) / 2) + of_scales;
    const double evicted =
        1 / (1 + std::pow((by_steps ? prices_.kept_lines_in_registers : prices_.kept_lines) / touched, 4));
    const bool halves = config.tile_k == kStepK || (by_steps && partition_.steps > 1);
    const double lines =
        (prices_.scale_lines_share * of_scales) + (halves ? prices_.half_lines_share * of_codes * steps / 2 : 0);
    return evicted * lines * 128 * real(problem.k) / (steps * kStepK);
  }

  [[nodiscard]] double loaded_rows() const {
    const auto& [problem, config, target] = variant_;
    const double values = rows_in_tile(variant_) * real(problem.k) * partition_.a.bytes_per_value();
    if (pipeline_.held_chunks != 0)
      return problem.grouping == Grouping::moe_up || has_row_factors(problem) ? 2 * real(problem.k) : values;
    return values * (pipeline_.into_registers ? 1 + (prices_.each_wave_share * (config.waves_n - 1)) : 1);
  }

  [[nodiscard]] Work tile_work() const {
    const auto& [problem, config, target] = variant_;
    Work work = traffic(loaded_rows() + fetched_again());
    const double steps = partition_.rounds * partition_.steps;
    work.in_flight = pipeline_.rounds_in_flight * work.loaded / partition_.rounds;
    work.mfmas = steps * mfmas_of_step();
    work.others = steps * conversion_.instructions;
    work.issued = work.others + (steps * pipeline_.instructions_per_step);
    work.waiting = pipeline_.into_registers ? 0 : prices_.round * partition_.rounds;
    if (pipeline_.drains) work.waiting += (partition_.rounds - 1) * kLatency * prices_.drained_share;

    const bool activates = problem.activation != Activation::none;
    const double slots = real(partition_.slots()) * partition_.waves / kSimds;
    const double real_slots = rows_in_tile(variant_) * config.tile_n / (kFragmentRows * kFragmentRows * kSimds);
    work.ending +=
        activates
            ? real_slots * (prices_.activated_slot + (is_unscaled(problem.out_dtype) ? 0 : prices_.requantised_slot))
            : prices_.stored_slot * slots / config.waves_k;
    if (activates || !partition_.whole_sums) {
      work.ending += prices_.exchanged_slot * slots;
      work.latency +=
          (activates ? prices_.activating : 0) + (prices_.pass * partition_.a.fragments / pass_fragments(partition_));
    }
    if (pipeline_.held_chunks != 0) {
      const double converting = problem.grouping == Grouping::moe_down && !has_row_factors(problem)
                                    ? prices_.copied_chunk
                                : partition_.a.fp8 ? prices_.fp8_chunk
                                                   : prices_.given_chunk;
      work.ending += converting * pipeline_.held_chunks * waves_ / kSimds;
      work.latency += problem.grouping == Grouping::moe_down ? prices_.joining : 0;
    }
    return work;
  }

  [[nodiscard]] Work sweep_work() const {
    const auto& [problem, config, target] = variant_;
    const double rows = rows_in_tile(variant_);
    Work work = traffic(rows * real(problem.k) * partition_.a.bytes_per_value());
    const double turns = columns() / columns_of_turn(config);
    const double passes = turns * std::min((rows / kFragmentRows) + 0.5, real(config.tile_m / kFragmentRows));
    const auto steps = real(ceil_div(problem.k, kStepK));
    const bool converts_a = a_encoding_of(problem) != AEncoding::wide || problem.a_dtype == DType::fp16;
    work.in_flight = work.loaded / std::max(turns, 1.0) / prices_.swept_latency_share;
    work.mfmas = std::max(passes, 1.0) * steps * mfmas_of_step();
    work.others = (steps * conversion_.instructions * (converts_a ? passes : turns)) +
                  (std::max(passes, 1.0) * partition_.b.fragments * prices_.stored_slot / kPerInstruction);
    work.issued = 2 * work.others;
    return work;
  }

  // Of a workgroup, while so many run. Once places are refilled, one's start and end overlap the others' loops.
  [[nodiscard]] double life(double running, bool refilled) const {
    const auto looping = [&](double resident, double all) {
      const double waves_per_simd = std::ceil(resident * waves_ / kSimds);
      const double alone = (kPerMfma * work_.mfmas) + (kPerInstruction * prices_.issued_alone_share * work_.issued);
      const double shared =
          std::max(kPerMfma * work_.mfmas, kPerInstruction * (work_.mfmas + work_.others + (work_.issued / 8)));
      const double compute = std::max(alone + work_.waiting, waves_per_simd * shared);
      const double shortage = kBytesInFlight / (resident * work_.in_flight);
      const double in_flight = kBytesInFlight / (std::max(shortage, 1.0) + (prices_.spare_depth_share * shortage));
      const double memory =
          std::max(work_.read / kMemoryRate, work_.loaded / kFabricRate / 2) + (work_.written / kWriteRate);
      const double fetch = queued(resident * work_.loaded / in_flight * kLatency, prices_.memory_share * all * memory);
      return std::max(compute, fetch) + (prices_.unhidden_share * std::min(compute, fetch)) + (resident * work_.ending);
    };
    const double resident = std::ceil(running / variant_.target.compute_units);
    const double together = looping(resident, running);
    double cycles = work_.latency + together;
    if (refilled && resident > 1) {
      const double alone = work_.latency + looping(1, running / resident);
      cycles = std::min(cycles, std::pow(std::pow(alone, prices_.out_of_step) + std::pow(together, prices_.out_of_step),
                                         1 / prices_.out_of_step));
    }
    const double busy = running * waves_ * work_.mfmas * kPerMfma / (variant_.target.compute_units * kSimds) / cycles;
    return cycles * (1 + (kClockDroop * busy * busy));
  }

  [[nodiscard]] double grid_cycles() const {
    const auto& [problem, config, target] = variant_;
    const int registers =
        keeps_sums_apart(variant_, partition_, pipeline_) ? 512 : registers_of(variant_, partition_, pipeline_);
    const double by_registers = std::floor(std::min(std::floor(512 / real(registers)), 8.0) * kSimds / waves_);
    const auto by_lds = real(target.shared_bytes / std::max(pipeline_.lds_bytes, finish_bytes(partition_)));
    const double places = std::max(std::min(by_registers, by_lds), 1.0) * target.compute_units;
    const auto cycles_of = [&](double workgroups) {
      const double full = std::ceil(workgroups / places) - 1;
      return (full > 0 ? full * life(places, true) : 0) + life(workgroups - (full * places), false);
    };
    if (!is_grouped(problem) || pipeline_.teams > 1) return cycles_of(workgroups_);

    // Where the tiles would just fill the chip, one expert with more rows than a tile adds a round.
    const double least = rows_of_one_matrix(problem) > config.tile_m / 2 && config.tile_m > 1 ? 1 : 0;
    const double apart = std::max(row_tile_deviation(problem, config.tile_m), least) * real(variant_.tiles_n());
    const double mean =
        (cycles_of(std::max(workgroups_ - apart, 1.0)) + cycles_of(workgroups_) + cycles_of(workgroups_ + apart)) / 3;
    const double idle = real(most_row_tiles(problem, problem.m, config.tile_m) * variant_.tiles_n()) - workgroups_;
    return mean + (std::max(idle, 0.0) / places * prices_.idle_workgroup);
  }

  const Prices& prices_;
  const Variant& variant_;
  const Partition& partition_;
  const Pipeline& pipeline_;
  Conversion conversion_;
  double waves_;
  double workgroups_;
  Work work_;
};

// The family `slot` saves all of these but the sorting.
double cycles_around(const Variant& variant, const Pipeline& pipeline, const Prices& prices) {
  const Problem& problem = variant.problem;
  if (!is_grouped(problem)) return prepare_cycles(variant);
  const bool lists = !skips_sorting(problem, problem.m);
  const double listing = lists ? prices.listing + (prices.listed_slot * expected_rows(problem)) : 0;
  if (!is_routed(problem) || pipeline.held_chunks != 0) return listing;
  if (problem.grouping == Grouping::moe_up) return lists || is_unscaled(problem.a_dtype) ? listing : prices.converting;
  const double summed = (expected_rows(problem) + real(problem.m)) * real(2 * problem.n) / kWriteRate;
  return listing + prices.summing + summed + (has_row_factors(problem) ? prices.converting_again : 0);
}

}  // namespace

double rounds_us(const Variant& variant, const Partition& partition, const Pipeline& pipeline, const Prices& prices) {
  const double product = RoundsModel(variant, partition, pipeline, prices).cycles() * doubt_of(variant.config);
  return (product + cycles_around(variant, pipeline, prices)) / kCyclesPerUs;
}

}  // namespace fp4jit::cdna
