// Kinds of fault that have hurt the users of other FP4 libraries.
#include "codegen/generate.hpp"
#include "codegen/variants.hpp"
#include "harness.hpp"
#include "support/test.hpp"

namespace fp4jit::test {
namespace {

using Catch::Contains;
using Fault = std::optional<std::string>;

constexpr std::int64_t kGiB = std::int64_t{1} << 30;

TEST_CASE("A tail of K is computed or refused", "[faults][mxfp4]") {
  Cases cases;
  for (const int k : {32, 96, 288, 1440, 2880}) cases.add_each_family({.problem = {.m = 4, .n = 64, .k = k}});
  check_cases(cases.list);
  CHECK_THROWS_WITH(validate({.m = 4, .n = 64, .k = 720}), Contains("K = 720 is no multiple of 32"));
}

TEST_CASE("NVFP4 takes a K that ends in half an MXFP4 block", "[faults][nvfp4]") {
  Cases cases;
  cases.add_any({.problem = {Op::nvfp4, 4, 64, 16, 1, DType::fp4}});
  cases.add_any({.problem = {Op::nvfp4, 4, 64, 720}});
  cases.add_any({.problem = {Op::nvfp4_w4a16, 4, 64, 720}});
  check_cases(cases.list);
}

TEST_CASE("Split-K with uneven or empty slices is right or illegal", "[faults][mxfp4]") {
  std::vector<Case> cases;
  VariantSampler sampler(test_seed());
  for (const auto& [m, n, k, split] :
       {std::array{1, 256, 512, 4}, {8, 64, 1280, 3}, {8, 64, 1280, 4}, {8, 64, 1280, 8}}) {
    const Problem problem{.m = m, .n = n, .k = k};
    std::vector<Config> legal;
    for (Config config : legal_variants(problem)) {
      config.split_k = split;
      if (!why_illegal(problem, config, target())) legal.push_back(config);
    }
    for (int draw = 0; draw < 2; ++draw) {
      if (const auto config = sampler.among(legal)) cases.push_back({.problem = problem, .config = *config});
    }
  }
  check_cases(cases);
}

TEST_CASE("N may be small or odd", "[faults][mxfp4]") {
  Cases cases;
  for (const int n : {1, 12, 24, 96, 97}) {
    cases.add_any({.problem = {.m = 5, .n = n, .k = 256, .b_scale_layout = Layout::aiter}, .bias = DType::bf16});
  }
  check_cases(cases.list);
}

TEST_CASE("A tile may start anywhere in a tile of blocked scales", "[faults][mxfp4-packed]") {
  const Problem problem{Op::mxfp4,      100, 160, 512, 1, DType::fp4, DType::fp32, Layout::plain, Layout::blocked,
                        Layout::blocked};
  Cases cases;
  cases.add_each_family({.problem = problem});
  for (const char* text : {"tiled:tile=32x48x256,waves=1x1x2,stages=2", "tiled:tile=48x64x256,waves=1x1x2,stages=2"}) {
    if (target().arch == "gfx950") cases.list.push_back({.problem = problem, .config = parse_config(text)});
  }
  check_cases(cases.list);
}

TEST_CASE("Scale padding does not reach the result", "[faults][mxfp4-packed][nvfp4]") {
  Cases cases;
  cases.add_each_family(
      {.problem = {Op::mxfp4, 3, 48, 320, 2, DType::fp4, DType::fp32, Layout::aiter, Layout::aiter, Layout::aiter}});
  cases.add_each_family({.problem = {Op::nvfp4, 3, 41, 272, 2, DType::fp4, DType::fp32, Layout::plain, Layout::blocked,
                                     Layout::blocked}});
  check_cases(cases.list, [](const Case& spec) -> Fault {
    const auto padded_with = [&](std::uint8_t byte) {
      Case padded = spec;
      padded.edit = [&](Operands& operands) {
        for (Bytes* scales : {&operands.a_scale, &operands.b_scale}) {
          std::ranges::replace(*scales, nan_scale(format_of(spec.problem.op)), byte);
        }
      };
      return Run(padded).execute();
    };
    const Bytes clean = padded_with(0);
    if (padded_with(0xFF) != clean || padded_with(0x7F) != clean) return "the result depends on the padding";
    return Run(spec).judge(clean);
  });
}

TEST_CASE("Strides reach beyond 2^32 bytes", "[faults][offsets]") {
  Cases cases;
  cases.add_each_family({.problem = {.m = 5, .n = 5, .k = 256, .l = 2}});
  cases.add_each_family({.problem = {Op::nvfp4, 1, 5, 256, 2, DType::fp4}});
  cases.add_any({.problem = {Op::nvfp4, 5, 1, 256, 2, DType::fp4}});
  std::vector<Case> stretched;
  for (Case spec : cases.list) {
    for (const Placement& placement :
         {Placement{.a_row_gap = kGiB}, {.b_row_gap = kGiB}, {.c_row_gap = kGiB}, {.batch_gap = 4 * kGiB + 16}}) {
      spec.placement = placement;
      spec.problem.l = placement.batch_gap == 0 ? 1 : 2;
      stretched.push_back(spec);
    }
  }
  // Five operands with such batches take 20 GiB of addresses.
  const bool between_batches = GENERATE(false, true);
  if (between_batches && device().info().memory_bytes < 24 * kGiB) skip("the device has less than 24 GiB");
  std::erase_if(stretched, [&](const Case& spec) { return (spec.placement.batch_gap != 0) != between_batches; });
  check_cases(stretched);
}

// With the identity as B, C is A as the kernel quantised it. Values with few bits land on every tie.
void use_identity_and_ties(Operands& operands) {
  const Problem& problem = operands.problem;
  std::ranges::fill(operands.b, 0);
  std::ranges::fill(operands.b_scale, problem.op == Op::mxfp4 ? 127 : 0x38);
  for (std::int64_t n = 0; n < problem.n; ++n) operands.b[(n * problem.k + n) / 2] = 2 << (n % 2 * 4);
  const std::uint8_t kept_bits = problem.a_dtype == DType::bf16 ? 0xF0 : 0x80;
  for (std::size_t low_byte = 0; low_byte < operands.a.size() / 2; low_byte += 2) operands.a[low_byte] &= kept_bits;
  operands.alpha = 1;
}

void check_quantisers_agree(const std::vector<Problem>& problems) {
  std::vector<Case> cases;
  VariantSampler sampler(test_seed());
  for (const Problem& problem : problems) {
    for (const bool separate : {false, true}) {
      std::vector<Config> pool = legal_variants(problem);
      std::erase_if(pool, [&](const Config& config) { return config.separate != separate; });
      if (const auto config = sampler.among(pool)) {
        cases.push_back({.problem = problem, .config = *config, .spread = Spread::wide, .edit = use_identity_and_ties});
      }
    }
  }
  // One product per sum makes the error bound far smaller than a step of FP4.
  check_cases(cases);
}

TEST_CASE("Fused, separate and host MXFP4 quantisers agree", "[faults][mxfp4]") {
  const auto problem = [](DType a_dtype, Rule rule) {
    return Problem{.m = 64, .n = 256, .k = 256, .a_dtype = a_dtype, .out_dtype = DType::fp32, .rule = rule};
  };
  check_quantisers_agree({problem(DType::bf16, Rule::even), problem(DType::fp16, Rule::even),
                          problem(DType::fp16, Rule::floor), problem(DType::bf16, Rule::rceil),
                          problem(DType::bf16, Rule::ceil)});
}

TEST_CASE("Fused, separate and host NVFP4 quantisers agree", "[faults][nvfp4-quantised]") {
  check_quantisers_agree(
      {{Op::nvfp4, 64, 256, 256, 1, DType::bf16, DType::fp32}, {Op::nvfp4, 64, 256, 256, 1, DType::fp16, DType::fp32}});
}

TEST_CASE("Split-K gives the same bits in 20 runs", "[faults][mxfp4]") {
  Cases cases;
  cases.add_each_family(
      {.problem = {.m = 8, .n = on_gpu() ? 1024 : 64, .k = 4096, .out_dtype = DType::fp32}, .spread = Spread::wide},
      [](const Config& config) { return config.split_k > 2; });
  check_cases(cases.list, [](const Case& spec) -> Fault {
    Run run(spec);
    const Bytes first = run.execute();
    for (int again = 1; again < 20; ++again) {
      if (run.execute() != first) return "run " + std::to_string(again) + " differs from the first";
    }
    return run.judge(first);
  });
}

TEST_CASE("An empty batch needs no pointers and launches nothing", "[faults][mxfp4]") {
  const Problem problem{.m = 0, .n = 64, .k = 1280};
  const Config config = heuristic_config(problem, target());
  const Kernel kernel(device(), problem, config,
                      *compiler()->compile(generate_source(problem, config, target()), target()));
  CHECK_NOTHROW(check_arguments(problem, 0, {}));
  CHECK_THROWS_WITH(check_arguments(problem, 1, {}), Contains("is null"));
  CHECK_NOTHROW(kernel.launch(0, {}, {}, nullptr));
  CHECK_NOTHROW(device().synchronize(nullptr));
}

TEST_CASE("Every family honours bias, alpha, output type and strides", "[faults][arguments]") {
  const Placement awkward{.a_row_gap = 48,
                          .b_row_gap = 16,
                          .c_row_gap = 12,
                          .batch_gap = 80,
                          .least_aligned = true,
                          .scalars_on_device = true};
  const auto with_all = [&](const Problem& problem, DType bias) {
    return Case{.problem = problem, .placement = awkward, .alpha = -0.7F, .bias = bias};
  };
  Cases cases;
  cases.add_each_family(with_all({Op::mxfp4, 19, 70, 1024, 2, DType::fp16, DType::fp32}, DType::fp16),
                        [](const Config& config) { return config.split_k > 1; });
  cases.add_each_family(with_all({Op::mxfp4_w4a16, 1, 70, 512, 2, DType::bf16, DType::fp16}, DType::fp32));
  cases.add_each_family(with_all({Op::nvfp4, 70, 1, 512, 2, DType::fp4, DType::bf16}, DType::bf16));
  check_cases(cases.list);
}

}  // namespace
}  // namespace fp4jit::test
