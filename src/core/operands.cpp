#include "core/operands.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numbers>

#include "core/fp8.hpp"

namespace fp4jit {
namespace {

Bytes random_bytes(Random& random, std::size_t count) {
  Bytes bytes(round_up(static_cast<std::int64_t>(count), 8));
  for (std::size_t i = 0; i < count; i += 8) {
    const std::uint64_t word = random.bits();
    std::memcpy(bytes.data() + i, &word, 8);
  }
  bytes.resize(count);
  return bytes;
}

float random_normal(Random& random) {
  const double radius = std::sqrt(-2 * std::log(1 - random.fraction()));
  return static_cast<float>(radius * std::cos(2 * std::numbers::pi * random.fraction()));
}

// How an operand's blocks are sized: 2^(the row's part + the column's part + jitter), within +-limit.
struct Exponents {
  int limit = 0;
  int row_spread = 0;
  int jitter = 2;
  int centre = 0;
  std::vector<int> columns;

  int row_part(Random& random) const { return random.between(-row_spread, row_spread); }
  int draw(Random& random, int row, std::int64_t column) const {
    return std::clamp(centre + row + columns[column] + random.between(-jitter, jitter), -limit, limit);
  }
};

// The largest exponent at which an operand's values widen to normal fp32 numbers, or at which its type ends.
int scale_limit(const Problem& problem) {
  return has_fp8_bound(problem) ? 85 : format_of(problem.op) == Format::mxfp4 ? 125 : 10;
}
int a_limit(const Problem& problem) {
  if (problem.a_dtype == DType::fp4) return scale_limit(problem);
  if (problem.a_dtype == DType::fp16 || takes_global_scale(problem)) return 13;
  return has_fp8_bound(problem) ? scale_limit(problem) : 120;
}

// Along K, A's exponents mirror B's: both span their range, yet every block counts in the sum. Rows add as much as
// the output type can hold.
std::pair<Exponents, Exponents> choose_exponents(const Problem& problem, Spread spread, Random& random) {
  const std::vector<int> level(blocks_per_row(b_shape(problem)));
  Exponents a{.limit = a_limit(problem), .columns = level};
  Exponents b{.limit = scale_limit(problem), .centre = -2, .columns = level};
  if (spread != Spread::wide) return {a, b};

  auto& narrow = a.limit < b.limit ? a : b;
  auto& broad = a.limit < b.limit ? b : a;
  const int headroom = problem.out_dtype == DType::fp16 ? 4 : 90;
  narrow.row_spread = std::min(narrow.limit, headroom) / 2;
  broad.row_spread = std::min(broad.limit, headroom - narrow.row_spread);
  for (std::size_t column = 0; column < level.size(); ++column) {
    b.columns[column] = random.between(-narrow.limit, narrow.limit);
    a.columns[column] = -b.columns[column];
  }
  return {a, b};
}

Bytes random_scales(Random& random, const Fp4Shape& shape, const Exponents& exponents) {
  Bytes scales(scale_buffer_bytes(shape), nan_scale(shape.format));
  const Tiling& tiling = scale_tiling(shape.scale_layout);
  for (std::int64_t line = 0; line < shape.l * shape.rows; ++line) {
    const int row_part = exponents.row_part(random);
    std::uint8_t* row = scales.data() + scale_at(shape, line / shape.rows, line % shape.rows, 0);
    for (std::int64_t block = 0, blocks = blocks_per_row(shape); block < blocks; ++block) {
      const int exponent = exponents.draw(random, row_part, block);
      // Below its least normal exponent, -6, E4M3 takes the subnormal bytes and zero.
      const int byte = shape.format == Format::mxfp4
                           ? exponent + 127
                           : std::min(std::max(exponent + 7, 0) * 8 + random.between(0, 7), 0x7E);
      row[tiling.column_offset(block)] = byte;
    }
  }
  return scales;
}

void spread_values(Random& random, const Problem& problem, const Exponents& exponents, Bytes& values) {
  const int size = block_size(format_of(problem.op));
  std::int64_t index = 0;
  for (std::int64_t line = 0; line < problem.l * problem.m; ++line) {
    const int row_part = exponents.row_part(random);
    for (std::int64_t block = 0; block < problem.k / size; ++block) {
      const float factor = std::ldexp(1.0F, exponents.draw(random, row_part, block));
      for (int i = 0; i < size; ++i, ++index) {
        const float value = load_value(problem.a_dtype, values.data(), index) * factor;
        store_value(problem.a_dtype, values.data(), index, std::isnormal(value) ? value : 0.0F);
      }
    }
  }
}

void add_outliers(Random& random, const Problem& problem, Bytes& values) {
  constexpr int kOneIn = 97;
  for (std::int64_t column = random.between(0, 15); column < problem.k; column += random.between(1, 2 * kOneIn)) {
    for (std::int64_t index = column; index < problem.l * problem.m * problem.k; index += problem.k) {
      store_value(problem.a_dtype, values.data(), index, 200 * load_value(problem.a_dtype, values.data(), index));
    }
  }
}

// In every layout, each word has its signs in the same places.
void clear_code_signs(Layout layout, Bytes& codes) {
  constexpr std::size_t kRowBytes = 32;
  Bytes tile(16 * kRowBytes);
  write_code_row(layout, tile.data(), 0, Bytes(kRowBytes, 0x77));
  for (std::size_t i = 0; i < codes.size(); ++i) codes[i] &= tile[i % 4];
}

// As the call would quantise them.
Operands with_fp8_a(Operands operands) {
  Problem& problem = operands.problem;
  Fp8Rows a =
      quantised_fp8(problem.l * problem.m, problem.k, operands.a.data(),
                    {.dtype = problem.a_dtype, .rule = rule_of(problem), .global_scale = operands.a_global_scale});
  operands.a = std::move(a.codes);
  operands.a_scale = std::move(a.scales);
  operands.a_global_scale = 1;
  problem.a_dtype = DType::fp8;
  return operands;
}

}  // namespace

Fp4Shape a_shape(const Problem& problem) {
  return {a_format_of(problem.op), problem.m, problem.k, problem.l, Layout::plain, canonical(problem).a_scale_layout};
}

Fp4Shape b_shape(const Problem& problem) {
  return {format_of(problem.op), problem.n, problem.k, problem.l, problem.b_layout, problem.b_scale_layout};
}

Fp4Tensor quantised_a(const Operands& operands) {
  const Problem& problem = operands.problem;
  const bool is_mx = a_format_of(problem.op) == Format::mxfp4;
  return quantised(a_shape(problem), operands.a.data(),
                   {.dtype = problem.a_dtype,
                    .rule = is_mx ? problem.rule : Rule::vllm,
                    .global_scale = is_mx ? 1.0F : operands.a_global_scale});
}

Bytes random_normal_values(Random& random, DType dtype, std::int64_t count) {
  // Drawing from a table is many times faster than a logarithm and a cosine per value.
  constexpr int kTableSize = 4096;
  const std::int64_t width = bytes_of(dtype, 1);
  Bytes table(kTableSize * width);
  for (int i = 0; i < kTableSize; ++i) {
    store_value(dtype, table.data(), i, std::clamp(random_normal(random), -5.0F, 5.0F));
  }
  Bytes values(count * width);
  for (std::int64_t i = 0; i < count * width; i += width) {
    const std::uint8_t* entry = table.data() + random.bits() % kTableSize * width;
    std::memcpy(values.data() + i, entry, 2);
    if (width == 4) std::memcpy(values.data() + i + 2, entry + 2, 2);
  }
  return values;
}

Operands random_operands(const Problem& problem, std::uint64_t seed, Spread spread) {
  if (problem.a_dtype == DType::fp8) {
    Problem unquantised = problem;
    unquantised.a_dtype = DType::bf16;
    return with_fp8_a(random_operands(unquantised, seed, spread));
  }
  Random random(seed);
  const auto [a_exponents, b_exponents] = choose_exponents(problem, spread, random);
  Operands operands{.problem = problem, .spread = spread};
  operands.b = random_bytes(random, code_buffer_bytes(b_shape(problem)));
  operands.b_scale = random_scales(random, b_shape(problem), b_exponents);
  if (spread == Spread::positive) clear_code_signs(problem.b_layout, operands.b);
  if (problem.a_dtype == DType::fp4) {
    operands.a = random_bytes(random, code_buffer_bytes(a_shape(problem)));
    if (spread == Spread::positive) clear_code_signs(Layout::plain, operands.a);
    operands.a_scale = random_scales(random, a_shape(problem), a_exponents);
    return operands;
  }
  operands.a = random_normal_values(random, problem.a_dtype, problem.l * problem.m * problem.k);
  if (spread == Spread::wide) spread_values(random, problem, a_exponents, operands.a);
  if (spread == Spread::outliers) add_outliers(random, problem, operands.a);
  if (spread == Spread::positive) {
    for (std::size_t i = 1; i < operands.a.size(); i += 2) operands.a[i] &= 0x7F;
  }
  if (takes_global_scale(problem)) {
    // Ordinary data gets a calibrated scale. Wide data overruns E4M3 at both ends.
    const double largest = (spread == Spread::wide || spread == Spread::outliers ? 2000 : 4) * (1 + random.fraction());
    operands.alpha = operands.a_global_scale = static_cast<float>(largest / (problem.op == Op::nvfp4 ? 6 * 448 : 448));
  }
  return operands;
}

}  // namespace fp4jit
