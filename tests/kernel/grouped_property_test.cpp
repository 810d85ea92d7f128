// Seeded samples of op x activation x layout x ragged sizes x variant x routing.
#include "base/error.hpp"
#include "codegen/variants.hpp"
#include "grouped_cases.hpp"
#include "support/test.hpp"

namespace fp4jit::test {
namespace {

constexpr std::array kOps{Op::mxfp4, Op::mxfp4_w4a16, Op::nvfp4, Op::nvfp4_w4a16};
constexpr std::array kActivations{Activation::silu, Activation::gpt_oss, Activation::gelu, Activation::relu2};

GateLayout any_gate_layout(Random& random) {
  return random.among({GateLayout::halves, GateLayout::interleaved, GateLayout::interleaved16});
}

// Problems with the bound of FP8 tensor cores take turns, so that a few samples cover them.
void choose_fp8_kind(int sample, auto& problem) {
  const std::size_t kind = sample % (kFp8Rules.size() + 1);
  if (kind < kFp8Rules.size()) {
    problem.rule = kFp8Rules.at(kind);
    return;
  }
  problem.op = Op::mxfp4;
  problem.rule = Rule::even;
  problem.accumulate = Accumulate::fast;
}

Rule any_rule(Random& random, Op op) {
  return op == Op::mxfp4 ? random.among({Rule::even, Rule::floor, Rule::rceil, Rule::ceil}) : Rule::even;
}

std::int64_t any_experts(Random& random) {
  return random.one_in(6) ? random.among({257, 1024}) : random.between(1, 20);
}

std::string text_of(const Problem& problem, const Config& config) {
  return fmt::format("{} {} {}", describe(problem), fields_text(problem), to_string(config));
}

Problem random_product(Random& random, Op op, Grouping grouping, Activation activation) {
  const bool may_be_packed = !is_unscaled(traits_of(op).a_dtype) && grouping != Grouping::moe_down;
  Problem problem{.op = op,
                  .m = random.between(1, grouping == Grouping::masked ? 40 : random.among({20, 300})),
                  .n = random.between(1, random.among({100, 500})),
                  .k = random.between(1, random.among({256, 1500})),
                  .a_dtype = may_be_packed && random.one_in(3) ? traits_of(op).a_dtype
                                                               : random.among({DType::bf16, DType::bf16, DType::fp16}),
                  .out_dtype = random.among({DType::bf16, DType::fp16, DType::fp32}),
                  .rule = any_rule(random, op),
                  .activation = activation,
                  .gate_layout = any_gate_layout(random),
                  .grouping = grouping};
  if (grouping != Grouping::none)
    problem.experts = grouping == Grouping::masked ? random.between(1, 9) : any_experts(random);
  std::int64_t n_unit = activation == Activation::none ? 1 : is_gated(activation) ? 32 : 16;
  if (grouping == Grouping::moe_down) {
    problem.topk = random.between(1, 3);
    problem.out_dtype = problem.a_dtype;
    n_unit = block_size(format_of(op));
  }
  draw_layouts(random, problem, n_unit);
  validate(problem);
  return canonical(problem);
}

// Each variant runs under every kind of traffic. The first run is on wide-range data.
void check_products(Grouping grouping, int samples, int fp8_samples) {
  Random random(test_seed() * 16 + static_cast<std::uint64_t>(grouping));
  VariantSampler sampler(random.bits());
  std::vector<Job> jobs;
  for (int sample = 0; sample < sample_count(samples) + sample_count(fp8_samples); ++sample) {
    const bool activates = grouping == Grouping::none || (grouping != Grouping::moe_down && random.one_in(3));
    const Activation activation = activates ? kActivations.at((sample + sample / 4) % 4) : Activation::none;
    const bool is_fp8 = sample >= sample_count(samples);
    Problem problem = random_product(random, is_fp8 ? Op::mxfp4_w4a8 : kOps.at(sample % 4), grouping, activation);
    if (is_fp8) choose_fp8_kind(sample, problem);
    if (problem.a_dtype == DType::fp8 && problem.op == Op::mxfp4) problem.a_dtype = DType::fp4;
    problem = canonical(problem);
    const Config config = sampler.any(problem);
    for (const Traffic traffic : std::span(kTraffics).first(grouping == Grouping::none ? 2 : kTraffics.size())) {
      const auto check = [=, seed = random.bits()] {
        Random own(seed);
        const bool wide = traffic == Traffic::uniform;
        GroupedOperands operands =
            random_grouped_operands(problem, target(), seed, wide ? Spread::wide : Spread::ordinary);
        if (traffic != Traffic::uniform) draw_extras(own, operands);
        route(own, traffic, operands);
        return check_product(std::move(operands), config);
      };
      jobs.push_back({fmt::format("{} {}", text_of(problem, config), name_of(traffic)), {{problem, config}}, check});
    }
  }
  check_jobs(jobs);
}

MoeProblem random_layer(Random& random, Op op, Activation activation) {
  MoeProblem layer{.op = op,
                   .tokens = random.between(2, random.among({12, 40, 150})),
                   .experts = any_experts(random),
                   .topk = random.among({1, 2, 3, 4, 8, 16}),
                   .dtype = random.among({DType::bf16, DType::bf16, DType::fp16}),
                   .activation = activation,
                   .gate_layout = any_gate_layout(random),
                   .rule = any_rule(random, op)};
  layer.tokens = std::min(layer.tokens, 600 / layer.topk);
  // Each product's K is the other's N, and no layout asks more of N than of K.
  Problem up{.op = op, .n = 16, .k = random.between(1, random.among({200, 700})), .grouping = Grouping::moe_up};
  Problem down{.op = op, .n = 16, .k = random.between(1, random.among({130, 400})), .grouping = Grouping::moe_down};
  draw_layouts(random, up, 1);
  draw_layouts(random, down, 1);
  layer.hidden = up.k;
  layer.intermediate = down.k;
  layer.w13_layout = up.b_layout;
  layer.w13_scale_layout = up.b_scale_layout;
  layer.w2_layout = down.b_layout;
  layer.w2_scale_layout = down.b_scale_layout;
  validate(layer);
  return layer;
}

std::optional<std::string> check_drawn_layer(const Layer& layer, const Config& up_config, const Config& down_config,
                                             Traffic traffic, std::uint64_t seed) {
  Random random(seed);
  GroupedOperands up = random_grouped_operands(layer.up, target(), seed);
  GroupedOperands down = random_grouped_operands(layer.down, target(), ~seed);
  down.alpha = 1.0F / 64;  // fp16 must hold the results
  route(random, traffic, up);
  if (traffic != Traffic::uniform) {
    draw_extras(random, up);
    draw_extras(random, down);
    draw_routing_options(random, up);
  }
  return check_layer(std::move(up), std::move(down), up_config, down_config);
}

Job layer_job(Random& random, const MoeProblem& problem, const Config& up, const Config& down, Traffic traffic) {
  const Layer layer = products_of(problem);
  return {fmt::format("{} + {} {}", text_of(layer.up, up), text_of(layer.down, down), name_of(traffic)),
          {{layer.up, up}, {layer.down, down}},
          [=, seed = random.bits()] { return check_drawn_layer(layer, up, down, traffic, seed); }};
}

// At the layer's tokens, and at one.
void add_under_all_traffic(Random& random, MoeProblem problem, const Config& up, const Config& down,
                           std::vector<Job>& jobs) {
  for (const std::int64_t tokens : {problem.tokens, std::int64_t{1}}) {
    problem.tokens = tokens;
    for (const Traffic traffic : kTraffics) jobs.push_back(layer_job(random, problem, up, down, traffic));
  }
}

// Each pair of variants runs under every kind of traffic, and on one token, whose slots are not sorted.
void check_layers(Op op) {
  Random random(test_seed() * 16 + 8 + static_cast<std::uint64_t>(op));
  VariantSampler sampler(random.bits());
  std::vector<Job> jobs;
  for (int sample = 0; sample < sample_count(op == Op::mxfp4_w4a8 ? 5 : 4); ++sample) {
    MoeProblem problem = random_layer(random, op, kActivations.at(sample % 4));
    if (op == Op::mxfp4_w4a8) choose_fp8_kind(sample, problem);
    const Config up = sampler.any(products_of(problem).up);
    const Config down = sampler.any(products_of(problem).down);
    const auto add = [&](Traffic traffic) { jobs.push_back(layer_job(random, problem, up, down, traffic)); };
    std::ranges::for_each(kTraffics, add);
    problem.tokens = 1;
    add(Traffic::uniform);
    add(Traffic::hostile);
  }
  check_jobs(jobs);
}

Config random_teams(Random& random, const Problem& down) {
  while (true) {
    const std::int64_t waves_n = random.between(1, 3);
    const std::int64_t waves_k = random.between(1, 3);
    Config config = parse_config(fmt::format("mma:tile=1x{}x{},waves=1x{}x{},stages={},overlap={},teams=1",
                                             16 * waves_n * random.between(1, 2), round_up(down.k, 128 * waves_k),
                                             waves_n, waves_k, random.between(1, 3), random.between(0, 2)));
    if (!why_illegal(down, config, target())) return config;
  }
}

TEST_CASE("Layers whose second product adds each token's outputs", "[property][experts][teams]") {
  require_gpu("sm_90");
  Random random(test_seed());
  VariantSampler sampler(random.bits());
  std::vector<Job> jobs;
  for (int sample = 0; sample < sample_count(12); ++sample) {
    const bool is_fp8 = sample % 7 == 6;
    MoeProblem problem =
        random_layer(random, is_fp8 ? Op::mxfp4_w4a8 : kOps.at(sample % 4), kActivations.at(sample / 4 % 4));
    if (is_fp8) choose_fp8_kind(sample, problem);
    const Config up = sampler.any(products_of(problem).up);
    const Config down = random_teams(random, products_of(problem).down);
    add_under_all_traffic(random, problem, up, down, jobs);
  }
  check_jobs(jobs);
}

// Each workgroup takes several tiles, of every height.
TEST_CASE("Layers whose tall tiles leave out their empty parts", "[property][experts][hopper]") {
  require_gpu("sm_90");
  Random random(test_seed());
  std::vector<Job> jobs;
  const auto add = [&](Op op, const std::string& up, const std::string& down) {
    MoeProblem problem{op, 350, 1344, 192, 12, 2};
    problem.gate_layout = GateLayout::interleaved;
    problem.w13_layout = problem.w13_scale_layout = problem.w2_layout = problem.w2_scale_layout = Layout::sm90_v1;
    add_under_all_traffic(random, problem, parse_config(up + ",gather=1,persistent=1"),
                          parse_config(down + ",overlap=1,persistent=1,prefetch=1,tma=1"), jobs);
  };
  add(Op::mxfp4_w4a16, "wgmma:tile=152x192x384,waves=1x12x1,stages=2,parts=6",
      "wgmma:tile=40x128x384,waves=1x4x1,stages=2,parts=3,storers=1");
  add(Op::mxfp4_w4a8, "wgmma8:tile=288x128x512,waves=1x8x1,stages=2,pairs=1,parts=4",
      "wgmma8:tile=48x64x512,waves=1x4x1,stages=2,pairs=1,parts=2,storers=1");
  check_jobs(jobs);
}

Config random_slot_variant(Random& random, const Problem& product) {
  while (true) {
    const std::int64_t waves_n = random.between(1, 4);
    const std::int64_t waves_k = random.between(1, 3);
    Config config =
        parse_config(fmt::format("slot:tile=1x{}x{},waves=1x{}x{},stages={}", 16 * waves_n * random.between(1, 4),
                                 128 * waves_k * random.between(1, 2), waves_n, waves_k, random.between(1, 3)));
    if (!why_illegal(product, config, target())) return config;
  }
}

TEST_CASE("Layers whose products convert their own rows", "[property][experts][slot]") {
  if (on_gpu()) require_gpu("gfx950");
  Random random(test_seed());
  std::vector<Job> jobs;
  for (int sample = 0; sample < sample_count(8); ++sample) {
    const bool is_fp8 = sample % 8 >= 4;
    MoeProblem problem = random_layer(random, is_fp8 ? Op::mxfp4_w4a8 : kOps.at(sample % 4),
                                      random.among({Activation::silu, Activation::gpt_oss, Activation::relu2}));
    if (is_fp8) problem.rule = kFp8Rules.at(sample % kFp8Rules.size());
    problem.hidden = round_up(problem.hidden, 32);
    problem.intermediate = round_up(problem.intermediate, 32);
    const Config up = random_slot_variant(random, products_of(problem).up);
    const Config down = random_slot_variant(random, products_of(problem).down);
    problem.tokens = 3;
    add_under_all_traffic(random, problem, up, down, jobs);
  }
  check_jobs(jobs);
}

TEST_CASE("Dense variants with an activation", "[property][experts][activated]") {
  check_products(Grouping::none, 12, 2);
}
TEST_CASE("Variants for rows sorted by expert", "[property][experts][grouped]") {
  check_products(Grouping::offsets, 8, 3);
}
TEST_CASE("Variants for masked groups", "[property][experts][masked]") { check_products(Grouping::masked, 4, 2); }
TEST_CASE("A layer's second product alone", "[property][experts][down]") { check_products(Grouping::moe_down, 4, 2); }
TEST_CASE("mxfp4 layers", "[property][experts][layer]") { check_layers(Op::mxfp4); }
TEST_CASE("mxfp4-w4a16 layers", "[property][experts][layer]") { check_layers(Op::mxfp4_w4a16); }
TEST_CASE("nvfp4 layers", "[property][experts][layer]") { check_layers(Op::nvfp4); }
TEST_CASE("nvfp4-w4a16 layers", "[property][experts][layer]") { check_layers(Op::nvfp4_w4a16); }
TEST_CASE("Layers with FP8 activations or fast sums", "[property][experts][layer][fp8]") {
  check_layers(Op::mxfp4_w4a8);
}

}  // namespace
}  // namespace fp4jit::test
