#include "core/reference.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <numeric>

#include "core/fp8.hpp"

namespace fp4jit {
namespace {

// Rows of A that stay widened while the rows of B pass by.
constexpr std::int64_t kBandRows = 32;

struct Place {
  std::int64_t band;  // counts on through the batches
  std::int64_t n;
  std::int64_t m;
  std::size_t slot;

  friend auto operator<=>(const Place&, const Place&) = default;
};

double slack(DType out_dtype, double want) { return ulp(out_dtype, want) + 0x1p-24 * std::abs(want); }

// "C[0,3,17] is 1.5, not 2.25 +- 0.016"
std::string describe_fault(const Problem& problem, double factor, std::int64_t output, const Expected& want,
                           const void* got) {
  const std::int64_t line = output / problem.n;
  const std::string found =
      is_poison(problem.out_dtype, got, 0) ? "unwritten" : fmt::format("{:.9g}", load_value(problem.out_dtype, got, 0));
  const double bound = slack(problem.out_dtype, want.value) + factor * 0x1p-24 * want.magnitude;
  return fmt::format("C[{},{},{}] is {}, not {:.9g} +- {:.2g}", line / problem.m, line % problem.m, output % problem.n,
                     found, want.value, bound);
}

}  // namespace

void widen_fp4(const Fp4Shape& shape, const Bytes& codes, const Bytes& scales, std::int64_t batch, std::int64_t index,
               WideRow& row) {
  row.resize(shape.k);
  Fp4Row packed(shape);
  packed.read(shape, codes.data(), scales.data(), batch * shape.rows + index);
  double* value = row.data();
  for (std::int64_t block = 0; block < blocks_per_row(shape); ++block) {
    const double scale = scale_value(shape.format, packed.scales[block]);
    const std::uint8_t* pairs = &packed.codes[block * block_size(shape.format) / 2];
    for (int i = 0; i < block_size(shape.format) / 2; ++i) {
      *value++ = kE2m1Values[pairs[i] & 15] * scale;
      *value++ = kE2m1Values[pairs[i] >> 4] * scale;
    }
  }
}

void widen_a(const Operands& operands, std::int64_t batch, std::int64_t index, WideRow& row) {
  Problem problem = operands.problem;
  if (problem.a_dtype == DType::fp4) {
    widen_fp4(a_shape(problem), operands.a, operands.a_scale, batch, index, row);
    return;
  }
  const std::int64_t row_bytes = bytes_of(problem.a_dtype, problem.k);
  const std::uint8_t* values = operands.a.data() + (batch * problem.m + index) * row_bytes;
  if (problem.op == Op::mxfp4_w4a8) {
    const Rule rule = rule_of(problem);
    row.resize(problem.k);
    if (problem.a_dtype == DType::fp8) {
      const std::int64_t scales = (batch * problem.m + index) * fp8_scale_bytes(rule, problem.k);
      return widen_fp8(rule, values, operands.a_scale.data() + scales, row);
    }
    const Fp8Rows fp8 = quantised_fp8(
        1, problem.k, values, {.dtype = problem.a_dtype, .rule = rule, .global_scale = operands.a_global_scale});
    return widen_fp8(rule, fp8.codes.data(), fp8.scales.data(), row);
  }
  if (a_encoding_of(problem) == AEncoding::wide) {
    row.resize(problem.k);
    for (std::int64_t i = 0; i < problem.k; ++i) row[i] = load_value(problem.a_dtype, values, i);
    return;
  }
  problem.m = problem.l = 1;
  const Fp4Tensor fp4 = quantised_a(
      {.problem = problem, .a = Bytes(values, values + row_bytes), .a_global_scale = operands.a_global_scale});
  widen_fp4(fp4.shape, fp4.codes, fp4.scales, 0, 0, row);
}

// Independent sums in vector registers; K is a multiple of 16.
Expected dot(const WideRow& a, const WideRow& b) {
  using Pair = double __attribute__((vector_size(16)));
  using PairBits = std::int64_t __attribute__((vector_size(16)));
  constexpr int kPairs = 4;
  Pair sums[kPairs] = {};
  Pair magnitudes[kPairs] = {};
  for (std::size_t start = 0; start < a.size(); start += std::size_t{2} * kPairs) {
#pragma GCC unroll 4
    for (std::size_t i = 0; i < kPairs; ++i) {
      const std::size_t at = start + 2 * i;
      const Pair product = Pair{a[at], a[at + 1]} * Pair{b[at], b[at + 1]};
      sums[i] += product;
      magnitudes[i] += reinterpret_cast<Pair>(reinterpret_cast<PairBits>(product) & INT64_MAX);
    }
  }
  const Pair sum = sums[0] + sums[1] + sums[2] + sums[3];
  const Pair magnitude = magnitudes[0] + magnitudes[1] + magnitudes[2] + magnitudes[3];
  return {sum[0] + sum[1], magnitude[0] + magnitude[1]};
}

std::vector<Expected> reference(const Operands& operands) {
  const Problem& problem = operands.problem;
  std::vector<std::int64_t> outputs(problem.l * problem.m * problem.n);
  std::iota(outputs.begin(), outputs.end(), 0);
  return reference(operands, outputs);
}

std::vector<Expected> reference(const Operands& operands, std::span<const std::int64_t> outputs) {
  const Problem& problem = operands.problem;
  const std::int64_t bands = ceil_div(problem.m, kBandRows);
  std::vector<Place> places;
  places.reserve(outputs.size());
  for (const std::int64_t output : outputs) {
    const std::int64_t line = output / problem.n;
    const std::int64_t m = line % problem.m;
    places.push_back({line / problem.m * bands + m / kBandRows, output % problem.n, m, places.size()});
  }
  std::sort(places.begin(), places.end());

  std::vector<Expected> results(outputs.size());
  std::vector<WideRow> a_rows(kBandRows);
  WideRow b_row;
  Place previous{.band = -1};
  for (const Place& place : places) {
    const std::int64_t batch = place.band / bands;
    if (place.band != previous.band) std::ranges::for_each(a_rows, [](WideRow& row) { row.clear(); });
    if (place.band != previous.band || place.n != previous.n) {
      widen_fp4(b_shape(problem), operands.b, operands.b_scale, batch, place.n, b_row);
    }
    WideRow& a_row = a_rows[place.m % kBandRows];
    if (a_row.empty()) widen_a(operands, batch, place.m, a_row);
    const Expected sums = dot(a_row, b_row);
    const double bias = operands.bias.empty() ? 0 : load_value(operands.bias_dtype, operands.bias.data(), place.n);
    const double alpha = double{operands.alpha} * (operands.column_alpha.empty() ? 1 : operands.column_alpha[place.n]);
    results[place.slot] = {alpha * sums.value + bias, std::abs(alpha) * sums.magnitude};
    previous = place;
  }
  return results;
}

double needed_error_factor(DType out_dtype, const Expected& want, float got) {
  constexpr double kNever = std::numeric_limits<double>::infinity();
  if (std::isnan(want.value)) return std::isnan(got) ? 0 : kNever;
  if (std::isinf(want.value)) return std::isfinite(got) ? kNever : 0;
  if (std::isnan(got)) return kNever;
  const double limit = overflow_limit(out_dtype);
  const double wanted = std::clamp(want.value, -limit, limit);
  const double excess = std::abs(std::clamp<double>(got, -limit, limit) - wanted) - slack(out_dtype, wanted);
  return excess <= 0 ? 0 : excess / (0x1p-24 * want.magnitude);
}

bool is_poison(DType out_dtype, const void* c, std::int64_t index) {
  const auto* bytes = static_cast<const std::uint8_t*>(c) + bytes_of(out_dtype, index);
  return std::all_of(bytes, bytes + bytes_of(out_dtype, 1), [](std::uint8_t byte) { return byte == kOutputPoison; });
}

Comparison compare(const Operands& operands, const void* c, std::span<const Expected> want,
                   std::span<const std::int64_t> outputs) {
  constexpr int kFaultsShown = 4;
  const Problem& problem = operands.problem;
  const double allowed = error_factor(problem, operands.spread);
  Comparison comparison;
  std::int64_t faults = 0;
  std::string examples;
  for (std::size_t i = 0; i < want.size(); ++i) {
    const std::int64_t output = outputs.empty() ? static_cast<std::int64_t>(i) : outputs[i];
    const auto* got = static_cast<const std::uint8_t*>(c) + bytes_of(problem.out_dtype, output);
    const double factor = needed_error_factor(problem.out_dtype, want[i], load_value(problem.out_dtype, got, 0));
    comparison.largest_factor = std::max(comparison.largest_factor, factor);
    if (factor <= allowed && !is_poison(problem.out_dtype, got, 0)) continue;
    if (++faults <= kFaultsShown) examples += "; " + describe_fault(problem, allowed, output, want[i], got);
  }
  if (faults != 0) comparison.fault = fmt::format("{} of {} outputs are wrong{}", faults, want.size(), examples);
  return comparison;
}

}  // namespace fp4jit
