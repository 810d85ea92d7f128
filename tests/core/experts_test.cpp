// The host's side of experts: stacked scales, the orders of gated rows, and the rules of problems.
#include "core/experts.hpp"

#include <algorithm>

#include "core/names.hpp"
#include "core/random.hpp"
#include "core/tensors.hpp"
#include "support/test.hpp"

using namespace fp4jit;
using Catch::Contains;

namespace {

Fp4Tensor random_tensor(const Fp4Shape& shape) {
  Fp4Tensor tensor = make_fp4_tensor(shape);
  Random random(1);
  for (Bytes* part : {&tensor.codes, &tensor.scales}) {
    for (std::uint8_t& byte : *part) byte = static_cast<std::uint8_t>(random.between(1, 255));
  }
  return tensor;
}

// Where output i of `outputs` has its gate row (0) or its up row (1).
std::int64_t row_in(GateLayout layout, std::int64_t outputs, std::int64_t i, std::int64_t up) {
  if (layout == GateLayout::halves) return up * outputs + i;
  return layout == GateLayout::interleaved ? 2 * i + up : i / 16 * 32 + up * 16 + i % 16;
}

Fp4Tensor in_gate_layout(const Fp4Tensor& halves, GateLayout layout) {
  const Fp4Shape& shape = halves.shape;
  Fp4Tensor result = halves;
  const std::int64_t outputs = shape.rows / 2;
  for (std::int64_t line = 0; line < shape.l * shape.rows; ++line) {
    const std::int64_t row = line % shape.rows;
    const std::int64_t to = line - row + row_in(layout, outputs, row % outputs, row / outputs);
    for (const auto part : {&Fp4Tensor::codes, &Fp4Tensor::scales}) {
      const std::int64_t bytes = std::ssize(halves.*part) / (shape.l * shape.rows);
      std::copy_n((halves.*part).begin() + line * bytes, bytes, (result.*part).begin() + to * bytes);
    }
  }
  return result;
}

template <typename Struct, typename Value, typename Given>
Struct with(Struct problem, Value Struct::* member, Given value) {
  problem.*member = value;
  return problem;
}

constexpr Problem kGated{.m = 4, .n = 64, .k = 64, .activation = Activation::silu};
constexpr Problem kOffsets{.m = 4, .n = 40, .k = 64, .grouping = Grouping::offsets, .experts = 3};
constexpr MoeProblem kLayer{.tokens = 4, .hidden = 96, .intermediate = 32, .experts = 8, .topk = 2};

}  // namespace

TEST_CASE("aiter-stacked scales are one shuffle over the rows of all experts, padded once") {
  const std::int64_t experts = 7;
  const std::int64_t rows = GENERATE(16, 48, 64);
  const std::int64_t blocks = GENERATE(3, 8, 10);
  const Fp4Tensor plain = random_tensor({.rows = rows, .k = 32 * blocks, .l = experts});
  const std::int64_t padded = round_up(blocks, 8);
  Bytes wanted(round_up(experts * rows, 256) * padded);
  for (std::int64_t r = 0; r < experts * rows; ++r) {
    for (std::int64_t c = 0; c < blocks; ++c) {
      wanted.at(r / 32 * 32 * padded + c / 8 * 256 + c % 4 * 64 + r % 16 * 4 + c / 4 % 2 * 2 + r / 16 % 2) =
          plain.scales[r * blocks + c];
    }
  }
  const Fp4Tensor stacked = repacked(plain, Layout::plain, Layout::aiter_stacked);
  CHECK(stacked.scales == wanted);
  CHECK(repacked(stacked, Layout::plain, Layout::plain).scales == plain.scales);
  CHECK(repacked(plain, Layout::plain, Layout::aiter).scales.size() ==
        static_cast<std::size_t>(experts * 256 * padded));
  CHECK_THROWS_WITH(repacked(plain, Layout::aiter_stacked, Layout::plain), Contains("for scales"));
}

TEST_CASE("repacking takes each expert's rows from any gate layout to any other, in any layouts") {
  const GateLayout from = GENERATE(from_range(Names<GateLayout>::all()));
  const GateLayout to = GENERATE(from_range(Names<GateLayout>::all()));
  const auto [layout, scale_layout] = GENERATE(table<Layout, Layout>(
      {{Layout::plain, Layout::plain}, {Layout::aiter, Layout::aiter_stacked}, {Layout::sm90_v1, Layout::sm90_v1}}));
  const Fp4Tensor halves = random_tensor({.rows = 96, .k = 64, .l = 3});
  const Fp4Tensor input = repacked(in_gate_layout(halves, from), Layout::aiter, Layout::aiter);
  const Fp4Tensor wanted = repacked(in_gate_layout(halves, to), layout, scale_layout);
  Bytes codes(wanted.codes.size(), 0xFF);
  Bytes scales(wanted.scales.size(), 0xFF);
  repack(input.shape, input.codes.data(), input.scales.data(), codes.data(), scales.data(),
         {.layout = layout, .scale_layout = scale_layout, .gate_layout = from, .new_gate_layout = to});
  CHECK(codes == wanted.codes);
  CHECK(scales == wanted.scales);
}

TEST_CASE("rows that do not fill a gate layout are refused") {
  const auto [rows, layout, cause] = GENERATE(table<std::int64_t, GateLayout, std::string>(
      {{7, GateLayout::interleaved, "multiple of 2 rows"}, {48, GateLayout::interleaved16, "multiple of 32 rows"}}));
  const Fp4Tensor input = random_tensor({.rows = rows, .k = 32});
  Fp4Tensor output = input;
  CHECK_THROWS_WITH(repack(input.shape, input.codes.data(), input.scales.data(), output.codes.data(),
                           output.scales.data(), {Layout::plain, Layout::plain, false, GateLayout::halves, layout}),
                    Contains(cause));
}

TEST_CASE("a grouped or an activated problem that breaks a rule is refused by name") {
  const auto [up, down] = products_of(kLayer);
  const Problem packed = with(kOffsets, &Problem::a_dtype, DType::fp4);
  for (const Problem& problem : {kGated, kOffsets, packed, up, down}) CHECK_NOTHROW(validate(problem));
  const std::vector<std::pair<Problem, std::string>> cases{
      {with(kGated, &Problem::n, 48), "multiple of 32"},
      {with(kGated, &Problem::l, 2), "L = 1"},
      {with(kGated, &Problem::experts, 2), "experts = 2 means nothing"},
      {with(kGated, &Problem::b_scale_layout, Layout::aiter_stacked), "scales of experts"},
      {with(kOffsets, &Problem::activation, Activation::relu2), "multiple of 16"},
      {with(kOffsets, &Problem::experts, 0), "experts = 0"},
      {with(kOffsets, &Problem::experts, 1025), "from 1 to 1024"},
      {with(kOffsets, &Problem::topk, 1), "topk = 1 means nothing"},
      {with(kOffsets, &Problem::l, 3), "L = 1"},
      {with(kOffsets, &Problem::b_scale_layout, Layout::aiter_stacked), "N a multiple of 16"},
      {with(with(kOffsets, &Problem::grouping, Grouping::masked), &Problem::m, kMaxRows / 2), "out of range"},
      {with(packed, &Problem::a_scale_layout, Layout::aiter), "layout plain"},
      {with(packed, &Problem::a_scale_layout, Layout::aiter_stacked), "those of A"},
      {with(up, &Problem::activation, Activation::none), "needs an activation"},
      {with(up, &Problem::n, 96), "multiple of 64"},
      {with(up, &Problem::out_dtype, DType::fp32), "one type"},
      {with(up, &Problem::m, kMaxTokens + 1), "out of range"},
      {with(down, &Problem::activation, Activation::silu), "no activation"},
      {with(down, &Problem::topk, 0), "topk = 0"},
      {with(down, &Problem::n, 80), "multiples of 32"},
  };
  for (const auto& [problem, cause] : cases) CHECK_THROWS_WITH(validate(problem), Contains(cause));
}

TEST_CASE("a layer that breaks a rule is refused in its own terms") {
  CHECK_NOTHROW(validate(with(kLayer, &MoeProblem::tokens, 0)));
  CHECK_NOTHROW(validate(MoeProblem{Op::nvfp4, kMaxTokens, 16, 16, 1024, 16}));
  const std::vector<std::pair<MoeProblem, std::string>> cases{
      {with(kLayer, &MoeProblem::tokens, -1), "tokens = -1"},
      {with(kLayer, &MoeProblem::hidden, 48), "hidden = 48"},
      {with(kLayer, &MoeProblem::intermediate, 0), "intermediate = 0"},
      {with(kLayer, &MoeProblem::intermediate, std::int64_t{1} << 62), "intermediate = "},
      {with(kLayer, &MoeProblem::experts, 1025), "experts = 1025"},
      {with(kLayer, &MoeProblem::topk, 17), "topk = 17"},
      {with(kLayer, &MoeProblem::dtype, DType::fp4), "x cannot be fp4"},
      {with(kLayer, &MoeProblem::activation, Activation::none), "needs an activation"},
      {with(kLayer, &MoeProblem::rule, Rule::vllm), "for NVFP4"},
      {with(with(kLayer, &MoeProblem::op, Op::nvfp4), &MoeProblem::rule, Rule::floor), "by the rule vllm"},
      {with(kLayer, &MoeProblem::w13_layout, Layout::native), "alias"},
      {with(kLayer, &MoeProblem::w2_layout, Layout::aiter), "K a multiple of 64"},
  };
  for (const auto& [layer, cause] : cases) CHECK_THROWS_WITH(validate(layer), Contains(cause));
}

TEST_CASE("a layer's products have its sizes, and an ungated one has no up rows") {
  const auto [up, down] = products_of(kLayer);
  CHECK(describe(up) == "mxfp4/moe-up 4x64x96");
  CHECK(describe(down) == "mxfp4/moe-down 4x96x32");
  CHECK(products_of(with(kLayer, &MoeProblem::activation, Activation::relu2)).up.n == 32);
  CHECK(products_of(with(kLayer, &MoeProblem::gate_layout, GateLayout::interleaved)).down == down);
}
