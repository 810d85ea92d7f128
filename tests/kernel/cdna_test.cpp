// Paths of the gfx950 kernels that small random problems seldom reach.
#include "codegen/variants.hpp"
#include "core/experts.hpp"
#include "harness.hpp"
#include "support/test.hpp"

namespace fp4jit::test {
namespace {

// Plain outputs, outputs with a bias, and rows that are not aligned each have their own stores.
void check_each_store(const std::vector<std::pair<Problem, std::string>>& variants) {
  if (on_gpu()) require_gpu("gfx950");
  std::vector<Case> cases;
  for (const auto& [problem, text] : variants) {
    const Config config = parse_config(text);
    const Placement awkward{.a_row_gap = 48,
                            .c_row_gap = bytes_of(problem.out_dtype, 1),
                            .batch_gap = 80,
                            .least_aligned = true,
                            .scalars_on_device = true};
    cases.push_back({.problem = problem, .config = config, .spread = Spread::wide});
    cases.push_back({.problem = problem, .config = config, .alpha = 0.3F, .bias = DType::bf16});
    cases.push_back({.problem = problem, .config = config, .placement = awkward});
  }
  check_cases(cases);
}

TEST_CASE("Waves share A over ragged rows, columns and steps", "[cdna]") {
  check_each_store(
      {{{Op::mxfp4, 53, 208, 1344, 2, DType::bf16, DType::bf16, Layout::aiter, Layout::aiter},
        "direct:tile=32x96x512,waves=1x3x4,stages=3,share=1"},
       // More waves than steps, and fewer columns than a wave has.
       {{Op::mxfp4, 7, 12, 160, 1, DType::fp16, DType::fp32}, "direct:tile=4x128x256,waves=1x4x2,share=1"},
       {{Op::nvfp4, 70, 100, 1040, 1, DType::bf16, DType::fp16},
        "direct:tile=48x48x128,waves=1x3x1,stages=2,share=1,interleave=1,through=1"},
       {{Op::nvfp4, 33, 64, 400, 1, DType::fp16, DType::bf16}, "direct:tile=32x32x256,waves=1x2x2,share=1"}});
}

TEST_CASE("Interleaved loads and stores that write through give the same results", "[cdna]") {
  check_each_store(
      {{{Op::mxfp4, 40, 144, 1856, 1, DType::fp4, DType::bf16, Layout::aiter, Layout::aiter, Layout::aiter},
        "direct:tile=32x64x256,waves=1x1x2,stages=2,interleave=1,through=1"},
       {{Op::mxfp4_w4a16, 20, 100, 1056, 2, DType::bf16, DType::fp32},
        "direct:tile=32x32x256,stages=1,split=2,interleave=1,through=1"},
       {{Op::mxfp4, 70, 136, 288, 1, DType::bf16, DType::fp16},
        "tiled:tile=64x64x128,waves=2x2x1,stages=2,through=1"}});
}

TEST_CASE("Waves sweep over ragged rows, columns and steps", "[cdna]") {
  check_each_store(
      {{{Op::mxfp4, 83, 592, 320, 2, DType::fp4, DType::bf16, Layout::aiter, Layout::aiter, Layout::aiter},
        "sweep:tile=64x384x256,waves=1x2x1,turns=3,through=1"},
       // Its sums have a single use, in a branch that few lanes take.
       {{Op::mxfp4, 5, 5, 256}, "sweep:tile=16x64x256,waves=1x4x1,turns=1"},
       // The last tile has no columns for its second wave.
       {{Op::mxfp4_w4a8, 40, 200, 160, 1, DType::bf16, DType::fp32}, "sweep:tile=48x192x128,waves=1x3x1,turns=2"},
       {{Op::mxfp4_w4a16, 17, 101, 128, 1, DType::fp16, DType::fp16}, "sweep:tile=32x96x128,turns=2"},
       {{Op::nvfp4, 70, 136, 224, 1, DType::bf16, DType::fp16},
        "sweep:tile=32x128x128,waves=1x2x1,quant=separate,turns=2"}});
}

TEST_CASE("The scales of A stay in LDS over long and ragged rows", "[cdna]") {
  check_each_store({{{Op::mxfp4, 70, 48, 8320, 2, DType::fp4}, "tiled:tile=48x32x256,waves=1x2x1,stages=3,hold=1"},
                    // A wave has more rows than lanes.
                    {{.op = Op::mxfp4_w4a8, .m = 90, .n = 40, .k = 384, .rule = Rule::rceil},
                     "tiled:tile=80x32x128,stages=2,stagger=1,hold=1"}});
}

TEST_CASE("A gfx950 knob that cannot apply is refused with the way out", "[cdna]") {
  const Problem plain{.m = 64, .n = 512, .k = 1024};
  const auto [problem, config, way_out] = GENERATE_COPY(table<Problem, std::string, std::string>({
      {plain, "direct:tile=32x32x256,waves=1x2x2,split=2,share=1", "use split=1"},
      {plain, "direct:tile=32x48x128,waves=1x3x1,share=1", "a multiple of its 2 fragments"},
      {plain, "direct:tile=16x32x128,quant=separate,share=1", "use share=0"},
      {{.m = 64, .n = 512, .k = 1024, .a_dtype = DType::fp4}, "direct:tile=16x32x128,share=1", "use share=0"},
      {{.m = 64, .n = 512, .k = 8192}, "direct:tile=16x32x128,share=1", "bytes of LDS"},
      {plain, "direct:tile=16x32x512,waves=1x1x4,stages=2,interleave=1", "use interleave=0"},
      {{.m = 64, .n = 512, .k = 1024, .activation = Activation::relu2},
       "direct:tile=16x32x128,through=1",
       "use through=0"},
      {plain, "sweep:tile=64x128x256,waves=1x2x1", "turns must be at least 1"},
      {plain, "sweep:tile=64x128x256,waves=1x2x1,turns=3", "a multiple of 16 columns"},
      {{.m = 64, .n = 512, .k = 8192}, "sweep:tile=64x128x256,waves=1x2x1,turns=2", "use another family"},
      {plain, "sweep:tile=64x160x128,turns=2", "use more turns"},
      {plain, "tiled:tile=64x64x128,waves=2x2x1,stages=2,hold=1", "use hold=0"},
      {{.m = 20, .n = 193, .k = 512, .a_dtype = DType::fp4},
       "sweep:tile=64x256x256,waves=1x2x1,turns=2",
       "and has 256"},
      {plain, "slot:tile=1x16x128", "use another family"},
      {products_of({Op::mxfp4, 1, 7168, 256, 257, 9}).down, "slot:tile=1x16x256,waves=1x1x2", "9 teams of 2 waves"},
  }));
  CHECK_THAT(why_illegal(problem, parse_config(config), target_for("gfx950")).value_or("legal"),
             Catch::Contains(way_out));
}

}  // namespace
}  // namespace fp4jit::test
