#include "counters.hpp"

#include <fmt/core.h>

#include <cmath>

#include "db/entry_json.hpp"

namespace fp4jit::cli {

std::optional<sim::Counters> last_counters(const Device& device) {
  if (device.simulator() == nullptr) return std::nullopt;
  sim::Counters counters;
  device.simulator()->last_launch(&counters);
  return counters;
}

std::string counters_json(const sim::Counters& counters) {
  return JsonObject()
      .add("vgprs", counters.vgprs)
      .add("sgprs", counters.sgprs)
      .add("lds_bytes", counters.lds_bytes)
      .add("workgroups", counters.workgroups)
      .add("waves_per_workgroup", counters.waves_per_workgroup)
      .add("workgroups_per_cu", counters.workgroups_per_cu)
      .add("requested_bytes", std::llround(counters.requested_bytes))
      .add("hbm_read_bytes", std::llround(counters.hbm_read_bytes))
      .add("written_bytes", std::llround(counters.written_bytes))
      .add("lds_conflict_share", counters.lds_conflict_share)
      .add("mfma_utilisation", counters.mfma_utilisation)
      .add("largest_stall", counters.largest_stall)
      .add("largest_stall_share", counters.largest_stall_share)
      .text();
}

std::string counters_text(const sim::Counters& counters) {
  return fmt::format(
      "  registers  {} vector, {} scalar\n"
      "  LDS        {} bytes; bank conflicts take {:.0f}% of its cycles\n"
      "  occupancy  {} workgroups of {} waves; a compute unit holds {}\n"
      "  bytes      {:.2f} MB requested, {:.2f} MB read from HBM, {:.2f} MB written\n"
      "  MFMA       {:.1f}% busy\n"
      "  stall      waves wait for {} {:.0f}% of the time\n",
      counters.vgprs, counters.sgprs, counters.lds_bytes, 100 * counters.lds_conflict_share, counters.workgroups,
      counters.waves_per_workgroup, counters.workgroups_per_cu, counters.requested_bytes / 1e6,
      counters.hbm_read_bytes / 1e6, counters.written_bytes / 1e6, 100 * counters.mfma_utilisation,
      counters.largest_stall, 100 * counters.largest_stall_share);
}

}  // namespace fp4jit::cli
