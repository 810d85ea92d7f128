#include "codegen/conversion.hpp"

#include <algorithm>
#include <bit>

#include "codegen/load.hpp"
#include "common/rows_arguments.hip"

namespace fp4jit {
namespace {

constexpr int kBlock = block_size(Format::mxfp4);

// A thread for each block, as far as a workgroup reaches.
int threads_of_row(std::int64_t taken_k) {
  return static_cast<int>(
      std::bit_ceil(static_cast<unsigned>(std::min<std::int64_t>(taken_k / kBlock, kConvertingThreads))));
}

}  // namespace

std::optional<RowConversion> row_conversion(const Problem& problem, const Target& target, bool folded) {
  if (problem.op != Op::mxfp4_w4a8 && !folded) return std::nullopt;
  const Problem own = canonical(problem);
  const bool down = own.grouping == Grouping::moe_down;
  const RowConversion conversion{.given = down ? intermediate_rows(own, target).dtype : own.a_dtype,
                                 .given_scale_layout = own.a_scale_layout,
                                 .is_quantised = down ? quantises_in_epilogue(own) : !is_unscaled(own.a_dtype),
                                 .taken = folded ? folded_rows(own) : ordinary_rows(own, target),
                                 .folded = folded,
                                 .op = own.op};
  if (!folded && conversion.is_quantised && conversion.given == conversion.taken.dtype) return std::nullopt;
  return conversion;
}

void emit_conversion(const RowConversion& conversion, SourceBuilder& source) {
  source.constant("kGivenType", conversion.given)
      .constant("kGivenScaleLayout", conversion.given_scale_layout)
      .constant("kGivenIsQuantised", conversion.is_quantised)
      .constant("kTakenType", conversion.taken.dtype)
      .constant("kTakenBlocks", static_cast<int>(conversion.taken.k / kBlock))
      .constant("kRowThreads", threads_of_row(conversion.taken.k))
      .include(conversion.folded ? "nvidia/fold.hip" : "common/fp8_row.hip")
      .alias("TakenRow", !conversion.folded           ? "Fp8Row"
                         : conversion.op == Op::mxfp4 ? "FoldedMxfp4Row"
                                                      : "OrderedFp8Row");
}

int rows_converted_together(std::int64_t taken_k) { return kConvertingThreads / threads_of_row(taken_k); }

double conversion_us(const Problem& problem, const Target& target, bool folded) {
  constexpr double kLaunchUs = 1.5;
  const auto conversion = row_conversion(problem, target, folded);
  if (!conversion) return 0;
  const bool down = problem.grouping == Grouping::moe_down;
  const double rows = problem.grouping == Grouping::moe_up ? static_cast<double>(problem.m) : expected_rows(problem);
  const auto bytes =
      static_cast<double>(problem.l * (bytes_of(conversion->given, problem.k) + conversion->taken.bytes()));
  if (is_grouped(problem) && !down && problem.op == Op::mxfp4) return 0;
  return (is_grouped(problem) && !down ? 0 : kLaunchUs) + rows * bytes / target.bytes_per_us;
}

}  // namespace fp4jit
