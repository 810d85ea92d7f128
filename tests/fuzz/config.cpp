#include "core/config.hpp"

#include "fuzz.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace fp4jit;
  const auto config = fuzz::unless_refused([&] { return parse_config(fuzz::text_of(data, size)); });
  if (!config) return 0;
  const std::string spelling = to_string(*config);
  fuzz::require(parse_config(spelling) == *config);
  // The spelling goes into a comment of the generated source.
  fuzz::require(spelling.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_:=,") == std::string::npos);
  return 0;
}
