#include "core/config.hpp"

#include <cmath>

#include "codegen/variants.hpp"
#include "fuzz.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace fp4jit;
  const auto config = fuzz::unless_refused([&] { return parse_config(fuzz::text_of(data, size)); });
  if (!config) return 0;
  const std::string spelling = to_string(*config);
  fuzz::require(parse_config(spelling) == *config);
  // The spelling goes into a comment of the generated source.
  fuzz::require(spelling.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_:=,") == std::string::npos);
  // Any knob's value must be judged without overflow, and a legal variant must have a cost.
  for (const char* arch : {"gfx950", "sm_90"}) {
    const Target target = target_for(arch);
    for (const Problem& problem : {Problem{Op::mxfp4, 4, 512, 7168}, Problem{Op::nvfp4_w4a16, 300, 72, 1040, 3}}) {
      if (!why_illegal(problem, *config, target)) fuzz::require(std::isfinite(rank_cost(problem, *config, target)));
    }
  }
  return 0;
}
