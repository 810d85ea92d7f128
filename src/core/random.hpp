#pragma once

#include <cstdint>
#include <initializer_list>

namespace fp4jit {

// SplitMix64: fast, and unlike <random>'s distributions the same in every standard library.
class Random {
 public:
  explicit Random(std::uint64_t seed) : state_(seed) {}

  std::uint64_t bits() {
    std::uint64_t mixed = state_ += 0x9E3779B97F4A7C15;
    mixed = (mixed ^ mixed >> 30) * 0xBF58476D1CE4E5B9;
    mixed = (mixed ^ mixed >> 27) * 0x94D049BB133111EB;
    return mixed ^ mixed >> 31;
  }

  // Both ends are included.
  int between(int least, int most) { return least + static_cast<int>((bits() >> 32) * (most - least + 1ULL) >> 32); }
  bool one_in(int count) { return between(1, count) == 1; }

  // In [0, 1).
  double fraction() { return static_cast<double>(bits() >> 11) * 0x1p-53; }

  template <typename Value>
  Value among(std::initializer_list<Value> choices) {
    return choices.begin()[between(0, static_cast<int>(choices.size()) - 1)];
  }

 private:
  std::uint64_t state_;
};

}  // namespace fp4jit
