// One kernel variant, and its spelling: "direct:tile=16x32x512,waves=1x1x4,stages=2,split=1,quant=fused".
#pragma once

#include <compare>
#include <map>
#include <string>
#include <string_view>

namespace fp4jit {

struct Config {
  std::string family;
  int tile_m = 0;
  int tile_n = 0;
  int tile_k = 0;
  int waves_m = 1;
  int waves_n = 1;
  int waves_k = 1;  // splits K within a workgroup
  int stages = 1;
  int split_k = 1;        // splits K across workgroups
  bool separate = false;  // A is prepared by a launch of its own
  // Knobs that a family defines. A missing one is 0, so a new knob leaves stored configs valid; 0 is never stored.
  std::map<std::string, int, std::less<>> extras;

  [[nodiscard]] int waves() const { return waves_m * waves_n * waves_k; }
  [[nodiscard]] int extra(std::string_view name) const;
  void set_extra(std::string_view name, int value);

  friend auto operator<=>(const Config&, const Config&) = default;
};

std::string to_string(const Config& config);

// Checks the spelling alone; why_illegal says whether the variant exists. Every number is from 0 to kMaxKnob.
Config parse_config(std::string_view text);

inline constexpr int kMaxKnob = 1 << 16;
inline constexpr int kMaxWavesPerAxis = 64;

}  // namespace fp4jit
