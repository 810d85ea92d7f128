// Paths of the sm_90 kernels that small random problems seldom reach.
#include "harness.hpp"
#include "support/test.hpp"

namespace fp4jit::test {
namespace {

Problem in_sm90_layout(Problem problem) {
  problem.b_layout = problem.b_scale_layout = Layout::sm90_v1;
  return problem;
}

// Wide data takes the second multiply in some warps and not in others.
void check_repeatedly(const std::vector<Problem>& problems, const std::vector<std::string>& configs) {
  const Placement awkward{.a_row_gap = 48, .batch_gap = 80, .least_aligned = true, .scalars_on_device = true};
  std::vector<Case> cases;
  for (const Problem& problem : problems) {
    for (const std::string& text : configs) {
      const Config config = parse_config(text);
      cases.push_back({.problem = problem, .config = config, .spread = Spread::wide});
      cases.push_back({.problem = problem, .config = config, .placement = awkward, .alpha = 0.3F, .bias = DType::bf16});
      cases.push_back({.problem = problem, .config = config, .placement = {.shared_a = true}});
    }
  }
  check_cases(cases, [](const Case& spec) -> std::optional<std::string> {
    Run run(spec);
    const Bytes first = run.execute();
    for (int again = 0; again < 10; ++again) {
      if (run.execute() != first) return "a repeated run gives other bits";
    }
    return run.judge(first);
  });
}

TEST_CASE("Tensor maps and persistent workgroups cover ragged tiles", "[hopper]") {
  require_gpu("sm_90");
  const std::vector<Problem> problems{{Op::mxfp4_w4a16, 203, 1601, 416, 2, DType::bf16, DType::fp32},
                                      {Op::nvfp4_w4a16, 203, 1616, 320, 1, DType::fp16, DType::fp16, Layout::aiter},
                                      in_sm90_layout({Op::mxfp4_w4a16, 203, 1616, 448, 2}),
                                      {Op::nvfp4_w4a16, 1, 9000, 48, 2, DType::bf16, DType::bf16}};
  check_repeatedly(problems, {"wgmma:tile=16x64x256,waves=1x4x1,stages=2,overlap=1,tma=1,persistent=1",
                              "wgmma:tile=24x128x384,waves=1x4x1,stages=3,tma=1",
                              "wgmma:tile=16x64x384,waves=1x4x1,stages=1,overlap=2,quant=separate,persistent=1"});
}

TEST_CASE("Every way of adding split sums is right, and repeats bit for bit", "[hopper]") {
  require_gpu("sm_90");
  check_repeatedly(
      {{Op::mxfp4, 53, 201, 1376, 2, DType::bf16, DType::fp32}, in_sm90_layout({Op::nvfp4_w4a16, 53, 208, 1344, 2})},
      {"mma:tile=32x64x512,waves=1x2x4,stages=2", "mma:tile=32x32x512,waves=1x2x2,stages=2,split=2,cluster=1,overlap=1",
       "mma:tile=16x32x256,waves=1x2x1,stages=2,split=3,cluster=1", "mma:tile=16x32x256,waves=1x2x2,stages=2,split=3",
       "wgmma:tile=48x64x1536,waves=1x4x3,stages=2,overlap=1",
       "wgmma:tile=128x128x384,waves=1x8x1,stages=2,split=4,cluster=1,quant=separate,overlap=1",
       "wgmma:tile=24x64x768,waves=1x4x2,stages=2,split=2,cluster=1,feeders=1"});
}

// K has an odd number of steps, and each workgroup takes several tiles.
TEST_CASE("Every main loop on FP8 tensor cores is right, and repeats bit for bit", "[hopper][fp8]") {
  require_gpu("sm_90");
  check_repeatedly(
      {in_sm90_layout({Op::mxfp4_w4a8, 523, 6416, 576, 2}),
       {.op = Op::mxfp4, .m = 300, .n = 6408, .k = 608, .out_dtype = DType::fp16, .accumulate = Accumulate::fast}},
      {"wgmma8:tile=256x128x640,waves=1x8x1,stages=3,overlap=1,pairs=1,parts=4,persistent=1,tma=1",
       "wgmma8:tile=288x128x512,waves=1x8x1,stages=2,pairs=1,parts=4,persistent=1,tma=1",
       "wgmma8:tile=192x128x512,waves=1x8x1,stages=2,ahead=1,overlap=1,pairs=1,persistent=1,storers=1,tma=1",
       "wgmma8:tile=128x192x384,waves=1x12x1,stages=4,ahead=1,overlap=2,pairs=1,parts=2,streamk=13,tma=1",
       "wgmma8:tile=96x192x384,waves=1x12x1,stages=1,pairs=1,parts=2,streamk=13,tma=1",
       "wgmma8:tile=64x64x384,waves=1x4x1,stages=2,persistent=1,storers=1,tma=1",
       "wgmma8:tile=48x64x768,waves=1x4x2,stages=2,split=2,cluster=1,pairs=1,tma=1"});
}

// Rings go round or hold all of K, and a row's last tile is ragged.
TEST_CASE("Neighbours that fetch their images together are right, and repeat bit for bit", "[hopper]") {
  require_gpu("sm_90");
  check_repeatedly({in_sm90_layout({Op::mxfp4_w4a16, 523, 3056, 576, 2}),
                    {Op::nvfp4_w4a16, 203, 3050, 400, 1, DType::fp16, DType::fp32}},
                   {"wgmma:tile=48x64x1024,waves=1x4x2,stages=2,multicast=4,overlap=1,tma=1",
                    "wgmma:tile=24x64x256,waves=1x4x1,stages=2,multicast=4,quant=separate",
                    "wgmma:tile=56x128x384,waves=1x8x1,stages=2,multicast=2,overlap=2,persistent=1,tma=1",
                    "wgmma:tile=32x64x384,waves=1x4x1,stages=2,multicast=2,quant=separate,streamk=14"});
  check_repeatedly({in_sm90_layout({Op::mxfp4_w4a8, 1100, 3056, 576, 2}),
                    {.op = Op::mxfp4, .m = 300, .n = 3048, .k = 608, .accumulate = Accumulate::fast}},
                   {"wgmma8:tile=160x128x512,waves=1x8x1,stages=2,ahead=1,multicast=2,overlap=1,pairs=1,persistent=1,"
                    "storers=1,tma=1",
                    "wgmma8:tile=64x64x384,waves=1x4x1,stages=2,ahead=1,multicast=4,pairs=1,streamk=20,tma=1",
                    "wgmma8:tile=128x64x768,waves=1x4x2,stages=2,multicast=4,overlap=1,pairs=1,tma=1"});
}

// Its threads hold one block each, then two, and then read further ones twice.
TEST_CASE("The step that converts A to FP8 takes rows of any length", "[hopper][fp8]") {
  require_gpu("sm_90");
  std::vector<Problem> problems;
  for (const std::int64_t k : {5152, 9760, 18464}) {
    problems.push_back({Op::mxfp4_w4a8, 21, 64, k, 2});
    problems.push_back(
        {.op = Op::mxfp4, .m = 21, .n = 64, .k = k, .l = 2, .a_dtype = DType::fp16, .accumulate = Accumulate::fast});
  }
  check_repeatedly(problems, {"wgmma8:tile=24x64x512,waves=1x4x1,stages=2,overlap=1,tma=1"});
}

// The 11 tiles of a row fall to fewer workgroups, to more, and to several each.
const std::vector<std::string> kStreamed{"wgmma:tile=24x64x512,waves=1x4x1,stages=2,overlap=1,tma=1,streamk=4",
                                         "wgmma:tile=32x64x384,waves=1x4x1,stages=3,tma=1,streamk=13",
                                         "wgmma:tile=16x64x384,waves=1x4x1,stages=2,quant=separate,streamk=40",
                                         "wgmma:tile=48x256x384,waves=1x8x1,stages=2,overlap=2,tma=1,streamk=7"};

TEST_CASE("Stream-K is right, and repeats bit for bit", "[hopper]") {
  require_gpu("sm_90");
  check_repeatedly({{Op::nvfp4_w4a16, 53, 700, 912, 2, DType::fp16, DType::fp32},
                    in_sm90_layout({Op::mxfp4_w4a16, 53, 688, 1344, 2, DType::bf16, DType::fp32})},
                   kStreamed);
}

TEST_CASE("Stream-K gives a row the same bits at every M", "[hopper]") {
  require_gpu("sm_90");
  const Problem problem = in_sm90_layout({Op::mxfp4_w4a16, 300, 688, 1344, 1, DType::bf16, DType::fp32});
  const Operands operands = random_operands(problem, 1);
  for (const std::string& config : kStreamed) {
    const Case all{.problem = problem, .config = parse_config(config), .edit = [&](Operands& own) {
                     std::copy_n(operands.a.begin(), own.a.size(), own.a.begin());
                     own.b = operands.b;
                     own.b_scale = operands.b_scale;
                   }};
    Case few = all;
    few.problem.m = 7;
    const Bytes first_rows = Run(few).execute();
    CAPTURE(config);
    CHECK(std::equal(first_rows.begin(), first_rows.end(), Run(all).execute().begin()));
  }
}

}  // namespace
}  // namespace fp4jit::test
