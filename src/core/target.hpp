// The chip that code is generated for.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace fp4jit {

enum class Vendor { amd, nvidia };

struct Target {
  std::string arch;  // "gfx950" or "sm_90", without feature suffixes
  Vendor vendor = Vendor::amd;
  int version = 0;  // 950 or 90
  int compute_units = 0;
  int wave_size = 0;
  int shared_bytes = 0;          // the most that one workgroup can have
  std::int64_t cache_bytes = 0;  // the last level
  double bytes_per_us = 0;       // the best sustained read rate known
  double flops_per_us = 0;       // dense 16-bit peak
  double fp4_flops_per_us = 0;   // dense MXFP4 peak; the 16-bit one where FP4 is widened
};

// The usual card of an architecture; a Device overrides what its card reports. Accepts suffixes, as in
// "gfx950:xnack-" and "sm_90a". Throws for any other architecture, since hipRTC aborts on names it does not know.
Target target_for(std::string_view arch);

}  // namespace fp4jit
