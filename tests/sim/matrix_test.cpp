#include <fmt/core.h>

#include <array>
#include <bit>
#include <cmath>

#include "bench.hpp"
#include "support/test.hpp"

namespace fp4jit::test {
namespace {

using u32 = std::uint32_t;
using Formats = std::array<std::string, 2>;

// Every format gets the sixteen FP4 values, whose sums are exact in any order.
constexpr std::array<float, 8> kMagnitudes{0, 0.5, 1, 1.5, 2, 3, 4, 6};
constexpr std::array<u32, 8> kFp8{0, 0x30, 0x38, 0x3c, 0x40, 0x44, 0x48, 0x4c};
constexpr std::array<u32, 8> kFp16{0, 0x3800, 0x3c00, 0x3e00, 0x4000, 0x4200, 0x4400, 0x4600};

float value_of(u32 code) { return code < 8 ? kMagnitudes[code] : -kMagnitudes[code - 8]; }

u32 encoded(const std::string& format, u32 code) {
  if (format == "fp4") return code;
  if (format == "fp8") return kFp8[code % 8] | code / 8 << 7;
  return format == "fp16" ? kFp16[code % 8] | code / 8 << 15 : std::bit_cast<u32>(value_of(code)) >> 16;
}

// The inputs of a kernel of matrix.hip: zeros, with scales of 1.
class Product {
 public:
  Product(Formats formats, int side) : formats_(std::move(formats)), side_(side), in_(1024) {
    in_.resize(1024 + 128, 0x7f7f7f7f);
  }

  [[nodiscard]] bool scaled() const { return !formats_[0].ends_with("16"); }
  [[nodiscard]] int depth() const { return (scaled() ? 32 : 8) * 64 / side_; }

  // A lane's first four registers are filled by K, lane group after lane group, and then its other four.
  void put(int operand, int row, int k, u32 bits) {
    const int width = formats_[operand] == "fp4" ? 4 : scaled() ? 8 : 16;
    const int piece = k * width / 128;
    const int groups = 64 / side_;
    const int place = piece / groups * 128 + k * width % 128;
    in_[8 * (64 * operand + row + piece % groups * side_) + place / 32] |= bits << place % 32;
  }
  u32& scale_word(int operand, int row, int k) { return in_[1024 + 64 * operand + row + k / 32 * side_]; }

  [[nodiscard]] std::string kernel() const { return fmt::format("{}_{}_{}", formats_[0], formats_[1], side_); }
  [[nodiscard]] Bench bench(Device& device) const { return {device, kernel_source("matrix.hip"), in_, 1024}; }

  // Row by row. Each is one more than the product.
  [[nodiscard]] std::vector<float> sums() const {
    const Values out = bench(gfx950()).run(kernel());
    const int groups = 64 / side_;
    std::vector<float> sums;
    for (int i = 0; i < side_; ++i) {
      for (int j = 0; j < side_; ++j) {
        const int lane = i / 4 % groups * side_ + j;
        sums.push_back(std::bit_cast<float>(out[lane * side_ * side_ / 64 + i / (4 * groups) * 4 + i % 4]));
      }
    }
    return sums;
  }

 private:
  Formats formats_;
  int side_;
  Values in_;
};

}  // namespace

TEST_CASE("Matrix instructions lay out operands, scales and sums as the manual says", "[instructions]") {
  const Formats formats = GENERATE(Formats{"fp4", "fp4"}, Formats{"fp8", "fp4"}, Formats{"fp4", "fp8"},
                                   Formats{"fp8", "fp8"}, Formats{"fp16", "fp16"}, Formats{"bf16", "bf16"});
  const int side = GENERATE(16, 32);
  Product product(formats, side);
  const int depth = product.depth();
  const Values random = random_values(4096);

  std::array<std::vector<float>, 2> matrices;
  for (int operand = 0; operand < 2; ++operand) {
    for (int at = 0; at < side * depth; ++at) {
      const u32 drawn = random[2048 * operand + at];
      product.put(operand, at / depth, at % depth, encoded(formats[operand], drawn >> 28));
      u32& scales = product.scale_word(operand, at / depth, at % depth);
      if (at % 32 == 0) scales = 0x7e7e7e7e + (drawn & 0x01010101);
      const int scale = product.scaled() ? static_cast<int>(scales >> (8 + 8 * operand) & 0xff) - 127 : 0;
      matrices[operand].push_back(std::ldexp(value_of(drawn >> 28), scale));
    }
  }

  std::vector<float> expected;
  for (int i = 0; i < side; ++i) {
    for (int j = 0; j < side; ++j) {
      float& sum = expected.emplace_back(1);
      for (int k = 0; k < depth; ++k) sum += matrices[0][i * depth + k] * matrices[1][j * depth + k];
    }
  }
  CAPTURE(product.kernel());
  CHECK(product.sums() == expected);
}

TEST_CASE("FP8 operands reach from 2^-9 to 448, and a NaN spoils its row even against zeros", "[instructions]") {
  const int side = GENERATE(16, 32);
  Product product({"fp8", "fp4"}, side);
  const int k = product.depth() - 20;
  const std::array<u32, 4> codes{0x01, 0xfe, 0x7f, 0xff};
  for (int row = 0; row < 4; ++row) product.put(0, row, k, codes[row]);
  product.put(1, 0, k, encoded("fp4", 4));
  const std::vector<float> sums = product.sums();
  CHECK(sums[0] == 1 + 0x1p-8F);
  CHECK(sums[side] == 1 - 896);
  for (int at = 0; at < side * side; ++at) CHECK(std::isnan(sums[at]) == (at / side == 2 || at / side == 3));
}

TEST_CASE("An FP8 operand on either side doubles a matrix instruction's cycles", "[instructions]") {
  const int side = GENERATE(16, 32);
  const auto busy_us = [&](const Formats& formats) {
    const Product product(formats, side);
    const sim::Counters counters = product.bench(simulator()).measure(product.kernel());
    return counters.mfma_utilisation * counters.us;
  };
  const double fp4 = busy_us({"fp4", "fp4"});
  CHECK(busy_us({"fp8", "fp4"}) / fp4 == Approx(2));
  CHECK(busy_us({"fp4", "fp8"}) / fp4 == Approx(2));
}

TEST_CASE("The simulator refuses matrix formats that it lacks", "[rules]") {
  const Product product({"bf8", "fp4"}, 16);
  CHECK_THROWS_WITH(product.bench(simulator()).run(product.kernel()), Catch::Contains("other than E2M1 and E4M3"));
}

}  // namespace fp4jit::test
