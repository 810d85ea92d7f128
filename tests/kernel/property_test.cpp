// Seeded samples of op x layout x type x rule x ragged shape x variant x arguments.
#include "codegen/variants.hpp"
#include "harness.hpp"
#include "support/test.hpp"

namespace fp4jit::test {
namespace {

// Mostly near a multiple of a tile's side, where masks and tails go wrong.
int ragged(Random& random, int most) {
  if (random.one_in(3)) return random.between(1, most);
  const int step = random.among({8, 16, 32, 64, 128});
  return std::max(step * random.between(0, most / step) + random.between(-1, 1), 2);
}

Layout any_scale_layout(Random& random) { return random.among({Layout::plain, Layout::aiter, Layout::blocked}); }

Problem random_problem(Random& random, Op op, bool a_is_packed) {
  const bool a_is_fp4 = a_is_packed && op != Op::mxfp4_w4a8;
  Problem problem{
      .op = op,
      .a_dtype = a_is_packed ? traits_of(op).a_dtype : random.among({DType::bf16, DType::bf16, DType::fp16}),
      .out_dtype = random.among({DType::bf16, DType::fp16, DType::fp32, DType::fp32}),
      .b_layout = random.among({Layout::plain, Layout::aiter}),
      .b_scale_layout = any_scale_layout(random),
      .a_scale_layout = any_scale_layout(random),
      .rule = random.among({Rule::even, Rule::even, Rule::floor, Rule::rceil, Rule::ceil})};
  problem.m = random.one_in(4) ? 1 : ragged(random, random.among({20, 70, 300}));
  problem.n = ragged(random, random.among({70, 300, 600}));
  problem.l = random.among({1, 1, 2, 3});
  const int block = block_size(format_of(op));
  problem.k =
      random.one_in(3) ? 256 * random.between(1, 10) : block * random.between(1, random.among({256, 3000}) / block);
  if (random.one_in(a_is_fp4 ? 4 : 12)) {
    problem.m = ragged(random, 600);
    problem.n = 1;
    problem.b_layout = Layout::plain;
  }
  if (target().vendor == Vendor::nvidia && problem.n > 1 && random.one_in(2)) {
    problem.b_layout = problem.b_scale_layout = Layout::sm90_v1;
    if (random.one_in(2)) problem.a_scale_layout = Layout::sm90_v1;
  }
  if (problem.b_layout != Layout::plain) {
    problem.n = round_up(problem.n, 16);
    problem.k = round_up(problem.k, 64);
  }
  if (problem.a_dtype == DType::fp8) problem.a_scale_layout = Layout::plain;
  return problem;
}

void randomise_arguments(Random& random, Case& spec) {
  const auto gap = [&](std::int64_t unit) { return random.one_in(2) ? unit * random.between(1, 9) : 0; };
  spec.placement = {.a_row_gap = gap(16),
                    .b_row_gap = gap(16),
                    .c_row_gap = gap(bytes_of(spec.problem.out_dtype, 1)),
                    .batch_gap = gap(16),
                    .shared_a = random.one_in(6),
                    .shared_b = random.one_in(6),
                    .interleaved_c = random.one_in(4),
                    .least_aligned = random.one_in(2),
                    .scalars_on_device = random.one_in(2)};
  spec.alpha = static_cast<float>(random.fraction() * 3 - 1.5);
  if (!random.one_in(4)) spec.bias = random.among({DType::bf16, DType::fp16, DType::fp32});
  if (spec.seed % 2 == 0) return;
  spec.label = "column_alpha";
  spec.edit = [](Operands& operands) {
    Random factors(1);
    operands.column_alpha.resize(operands.problem.n);
    for (float& factor : operands.column_alpha) factor = static_cast<float>(factors.fraction() * 4 - 2);
  };
}

// Compiling costs more than running, so each variant runs three times: on dense operands, on wide-range ones, and
// with another M and L and every optional argument. What FP8 tensor cores find hardest comes on top.
void check_samples(Op op, bool a_is_packed, int samples = 10, Accumulate accumulate = Accumulate::exact) {
  const std::uint64_t seed = test_seed() * 16 + static_cast<std::uint64_t>(op) * 2 + (a_is_packed ? 1 : 0) +
                             (accumulate == Accumulate::fast ? 10 : 0);
  Random random(seed);
  VariantSampler sampler(~seed);
  std::vector<Case> cases;
  for (int sample = 0; sample < sample_count(samples); ++sample) {
    Problem problem = random_problem(random, op, a_is_packed);
    problem.accumulate = accumulate;
    if (op == Op::mxfp4_w4a8) problem.rule = kFp8Rules.at(sample % kFp8Rules.size());
    Case spec{.problem = canonical(problem), .seed = random.bits()};
    spec.config = sampler.any(spec.problem);
    for (const Spread spread : {Spread::ordinary, Spread::wide, Spread::outliers, Spread::positive}) {
      spec.spread = spread;
      cases.push_back(spec);
      if (spread == Spread::wide && !has_fp8_bound(problem)) break;
    }

    Problem other = spec.problem;
    other.m = ragged(random, static_cast<int>(other.m));
    other.l = random.between(2, 3);
    if (!why_illegal(other, spec.config, target())) spec.problem = other;
    spec.spread = Spread::ordinary;
    randomise_arguments(random, spec);
    cases.push_back(spec);
  }
  check_cases(cases);
}

TEST_CASE("mxfp4 variants that quantise A", "[property][mxfp4]") { check_samples(Op::mxfp4, false, 16); }
TEST_CASE("mxfp4 variants with FP4 A", "[property][mxfp4-packed]") { check_samples(Op::mxfp4, true); }
TEST_CASE("mxfp4-w4a16 variants", "[property][mxfp4-w4a16]") { check_samples(Op::mxfp4_w4a16, false); }
TEST_CASE("nvfp4 variants with FP4 A", "[property][nvfp4]") { check_samples(Op::nvfp4, true); }
TEST_CASE("nvfp4 variants that quantise A", "[property][nvfp4-quantised]") { check_samples(Op::nvfp4, false); }
TEST_CASE("nvfp4-w4a16 variants", "[property][nvfp4-w4a16]") { check_samples(Op::nvfp4_w4a16, false); }
TEST_CASE("mxfp4-w4a8 variants that quantise A", "[property][fp8]") { check_samples(Op::mxfp4_w4a8, false, 8); }
TEST_CASE("mxfp4-w4a8 variants with FP8 A", "[property][fp8]") { check_samples(Op::mxfp4_w4a8, true, 4); }

// On gfx950 the variants are those for exact sums.
TEST_CASE("mxfp4 variants with fast sums", "[property][fp8]") {
  for (const bool a_is_packed : {false, true})
    check_samples(Op::mxfp4, a_is_packed, on_gpu() ? 6 : 1, Accumulate::fast);
}

}  // namespace
}  // namespace fp4jit::test
