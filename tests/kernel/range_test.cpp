// The ends of the number formats, and what lies beyond them.
#include <cmath>

#include "codegen/variants.hpp"
#include "harness.hpp"
#include "support/test.hpp"

namespace fp4jit::test {
namespace {

Problem in_native_layout(Problem problem) {
  problem.b_layout = problem.b_scale_layout = Layout::native;
  return resolve_layouts(problem, &target());
}

// Rows 0, 2 and the last are spoilt. The reference holds the rows between them to the usual bound.
void spoil_activations(Operands& operands) {
  const Problem& problem = operands.problem;
  const auto set = [&](std::int64_t m, std::int64_t k, float value) {
    store_value(problem.a_dtype, operands.a.data(), m * problem.k + k, value);
  };
  set(0, problem.k - 1, NAN);
  set(2, 0, INFINITY);
  set(problem.m - 1, problem.k / 2 + 5, -INFINITY);
}

void check_non_finite_activations(Op op) {
  Cases cases;
  cases.add_each_family({.problem = {op, 6, 40, 352, 1, DType::bf16}, .edit = spoil_activations});
  cases.add_any({.problem = {op, 6, 40, 352, 1, DType::fp16}, .edit = spoil_activations});
  check_cases(cases.list);
}

TEST_CASE("mxfp4 turns a row with NaN or infinity into NaN", "[range][mxfp4]") {
  check_non_finite_activations(Op::mxfp4);
}
TEST_CASE("nvfp4 turns a row with NaN or infinity into NaN", "[range][nvfp4-quantised]") {
  check_non_finite_activations(Op::nvfp4);
}
TEST_CASE("w4a16 keeps NaN and infinity within their rows", "[range][mxfp4-w4a16][nvfp4-w4a16]") {
  check_non_finite_activations(Op::mxfp4_w4a16);
  check_non_finite_activations(Op::nvfp4_w4a16);
}

// Each kind of problem that FP8 tensor cores may serve.
std::vector<Problem> fp8_problems(std::int64_t m, std::int64_t n, std::int64_t k) {
  std::vector<Problem> problems{{.op = Op::mxfp4, .m = m, .n = n, .k = k, .accumulate = Accumulate::fast}};
  for (const Rule rule : {Rule::token, Rule::static_scale, Rule::rceil}) {
    problems.push_back({.op = Op::mxfp4_w4a8, .m = m, .n = n, .k = k, .rule = rule});
  }
  return problems;
}

// The simulated chip's families share their way with FP8.
void add_for_fp8_cores(Cases& cases, const Case& spec) {
  if (on_gpu()) {
    cases.add_each_family(spec);
  } else {
    cases.add_any(spec);
  }
  // Small problems do not draw the main loops of large ones.
  for (const char* text : {"wgmma8:tile=96x128x512,waves=1x8x1,stages=2,pairs=1,parts=2,tma=1",
                           "wgmma8:tile=96x128x512,waves=1x8x1,stages=2,ahead=1,pairs=1,parts=2,tma=1",
                           "wgmma8:tile=16x64x384,waves=1x4x1,stages=4,ahead=1,pairs=1,streamk=3,tma=1"}) {
    const Config config = parse_config(text);
    if (why_illegal(spec.problem, config, target())) continue;
    cases.list.push_back(spec);
    cases.list.back().config = config;
  }
}

TEST_CASE("With FP8, NaN and infinity stay within their rows, and a row of zeros gives zeros", "[range][fp8]") {
  const auto spoil = [](Operands& operands) {
    const Problem& problem = operands.problem;
    spoil_activations(operands);
    std::fill_n(operands.a.begin() + bytes_of(problem.a_dtype, 4 * problem.k), bytes_of(problem.a_dtype, problem.k), 0);
    operands.b_scale.at(scale_at(b_shape(problem), 0, 17, 10)) = nan_scale(Format::mxfp4);
  };
  Cases cases;
  for (const Problem& problem : fp8_problems(11, 40, 352))
    add_for_fp8_cores(cases, {.problem = problem, .edit = spoil});
  check_cases(cases.list);
}

// Every other block of both operands lies further below its neighbours from row to row, past what FP8 can fold. Where
// one operand is large the other is zero, so the bound leaves no room to lose the small blocks.
void sink_blocks(Operands& operands, bool of_weights) {
  const Problem& problem = operands.problem;
  for (std::int64_t block = 0; block < problem.k / 32; ++block) {
    const bool is_small = block % 2 == 1;
    for (std::int64_t n = 0; n < problem.n; ++n) {
      operands.b_scale.at(scale_at(b_shape(problem), 0, n, block)) = 127 - (is_small && of_weights ? n / 2 : 0);
      if (!is_small && !of_weights) std::fill_n(operands.b.begin() + n * problem.k / 2 + 16 * block, 16, 0);
    }
    for (std::int64_t index = 0; index < 32 * problem.m; ++index) {
      const std::int64_t place = index / 32 * problem.k + 32 * block + index % 32;
      const float factor =
          of_weights ? (is_small ? 1.0F : 0.0F) : std::ldexp(1.0F, is_small ? -static_cast<int>(index / 32) : 0);
      store_value(problem.a_dtype, operands.a.data(), place,
                  factor * load_value(problem.a_dtype, operands.a.data(), place));
    }
  }
}

TEST_CASE("With FP8, blocks far below their neighbours keep their precision", "[range][fp8]") {
  Cases cases;
  for (const Problem& problem : fp8_problems(40, 96, 352)) {
    add_for_fp8_cores(cases, {.problem = problem, .edit = [](Operands& operands) { sink_blocks(operands, true); }});
    // One scale for a row of FP8 leaves no such blocks.
    if (problem.rule == Rule::token || problem.rule == Rule::static_scale) continue;
    add_for_fp8_cores(cases, {.problem = problem, .edit = [](Operands& operands) { sink_blocks(operands, false); }});
  }
  check_cases(cases.list);
}

// Along K each row's scales rise or fall at a pace of its own, and turn at the ends of the bound's range. A token meets
// one block alone, so that no larger one hides it.
void let_scales_drift(Operands& operands) {
  constexpr std::int64_t kLeast = 42;
  constexpr std::int64_t kRange = 212 - kLeast;
  const Problem& problem = operands.problem;
  for (std::int64_t block = 0; block < problem.k / 32; ++block) {
    for (std::int64_t n = 0; n < problem.n; ++n) {
      const std::int64_t way = (37 * n + n / 16 * block) % (2 * kRange);
      operands.b_scale.at(scale_at(b_shape(problem), 0, n, block)) = kLeast + std::abs(way - kRange);
    }
    for (std::int64_t index = 0; index < 32 * problem.m; ++index) {
      const std::int64_t m = index / 32;
      if (m != block) store_value(problem.a_dtype, operands.a.data(), m * problem.k + 32 * block + index % 32, 0);
    }
  }
}

TEST_CASE("With FP8, scales may drift along K", "[range][fp8]") {
  Cases cases;
  for (Problem problem : fp8_problems(42, 96, 42 * 32)) {
    problem.out_dtype = DType::fp32;
    add_for_fp8_cores(cases, {.problem = problem.rule == Rule::token ? in_native_layout(problem) : problem,
                              .edit = let_scales_drift});
  }
  check_cases(cases.list);
}

TEST_CASE("A NaN scale makes its own row or column NaN", "[range][mxfp4-packed][nvfp4]") {
  const auto spoil_scales = [](Operands& operands) {
    const Problem& problem = operands.problem;
    operands.a_scale.at(scale_at(a_shape(problem), 0, 1, 3)) = nan_scale(format_of(problem.op));
    operands.b_scale.at(scale_at(b_shape(problem), 0, 17, 10)) = nan_scale(format_of(problem.op));
  };
  Cases cases;
  for (const Op op : {Op::mxfp4, Op::nvfp4}) {
    cases.add_any({.problem = {op, 3, 40, 352, 1, DType::fp4}, .edit = spoil_scales});
    cases.add_any({.problem = in_native_layout({op, 3, 48, 448, 1, DType::fp4}), .edit = spoil_scales});
  }
  check_cases(cases.list);
}

// Every weight has the same scale, and activations of this size keep the sums normal.
Case with_weight_scale(const Problem& problem, std::uint8_t scale, float activation_size, float alpha) {
  return {.problem = problem, .alpha = alpha, .edit = [=](Operands& operands) {
            std::ranges::fill(operands.b_scale, scale);
            for (std::int64_t i = 0; i < problem.m * problem.k; ++i) {
              const float value = load_value(problem.a_dtype, operands.a.data(), i);
              store_value(problem.a_dtype, operands.a.data(), i, value * activation_size);
            }
          }};
}

TEST_CASE("fp16 activations do not narrow the range of scales", "[range][mxfp4][mxfp4-w4a16]") {
  std::vector<Case> cases;
  VariantSampler sampler(test_seed());
  for (const Problem& problem : {Problem{Op::mxfp4, 3, 40, 256, 1, DType::fp16, DType::fp16},
                                 Problem{Op::mxfp4_w4a16, 3, 40, 256, 1, DType::fp16, DType::fp16},
                                 in_native_layout({Op::mxfp4_w4a16, 3, 48, 192, 1, DType::fp16, DType::fp16})}) {
    for (const Config& config : sampler.one_per_family(problem)) {
      for (Case spec :
           {with_weight_scale(problem, 2, 0x1p12F, 0x1p113F), with_weight_scale(problem, 252, 0x1p-12F, 0x1p-113F)}) {
        spec.config = config;
        cases.push_back(spec);
      }
    }
  }
  check_cases(cases);
}

TEST_CASE("Blocks of zeros add nothing", "[range][mxfp4]") {
  const auto clear_blocks = [](Operands& operands) {
    std::fill_n(operands.a.begin(), operands.a.size() / 2 + 64, 0);
    std::fill_n(operands.b.begin(), 16, 0);
    operands.b_scale.front() = 0;
  };
  Cases cases;
  cases.add_each_family({.problem = {Op::mxfp4, 6, 40, 352}, .edit = clear_blocks});
  check_cases(cases.list);
}

}  // namespace
}  // namespace fp4jit::test
