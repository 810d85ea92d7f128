// Known answers, worked out from the CDNA4 manual. With FP4JIT_TEST_DEVICE=hip:0 the chip is held to them too.
#include <fmt/core.h>

#include <bit>
#include <functional>

#include "bench.hpp"
#include "support/test.hpp"

namespace fp4jit::test {
namespace {

using u32 = std::uint32_t;

u32 f(float value) { return std::bit_cast<u32>(value); }

// Each text runs with the old destination in %0 and sources in %1, %2 and %3, and gives 64 outputs.
std::string source_of(const std::vector<std::string>& texts) {
  std::string source = kernel_source("") + "KERNEL(run) {\n  const U32x4* inputs = (const U32x4*)in + thread();\n";
  for (std::size_t i = 0; i < texts.size(); ++i) {
    source += fmt::format(R"({{ const U32x4 v = inputs[{0}]; u32 d = v[0], a = v[1];
      asm volatile("s_nop 4\n {1}\n s_nop 4" : "+&v"(d), "+&v"(a) : "v"(v[2]), "v"(v[3]) : "vcc", "scc", "s20", "v40", "v41");
      out[{0} + thread()] = d; }})",
                          64 * i, texts[i]);
  }
  return source + "}";
}

constexpr u32 kOld = 0xabcdef12;

struct Answer {
  std::string text;
  u32 result;
  u32 a;
  u32 b = 0;
  u32 c = 0;
};

// clang-format off
const std::vector<Answer> kAnswers{
    // Narrowing divides by the scale, puts the first value low, and keeps the other bytes.
    {"v_cvt_scalef32_pk_fp4_f32 %0, %1, %2, %3", 0xabcdef76, f(4), f(6), f(1)},
    {"v_cvt_scalef32_pk_fp4_f32 %0, %1, %2, %3 op_sel:[0,0,1,0]", 0xabcdb212, f(4), f(-6), f(4)},
    {"v_cvt_scalef32_pk_fp4_f32 %0, %1, %2, %3 op_sel:[0,0,0,1]", 0xabf7ef12, f(100), f(-7), f(1)},
    {"v_cvt_scalef32_pk_fp4_f32 %0, %1, %2, %3 op_sel:[0,0,1,1]", 0x42cdef12, f(1), f(2), f(-1.75)},
    {"v_cvt_scalef32_pk_fp4_f32 %0, %1, %2, %3", 0xabcdef20, f(0.25), f(0.75), f(1)},
    {"v_cvt_scalef32_pk_fp4_f32 %0, %1, %2, %3", 0xabcdef42, f(1.25), f(1.75), f(1)},
    {"v_cvt_scalef32_pk_fp4_f32 %0, %1, %2, %3", 0xabcdef64, f(2.5), f(3.5), f(1)},
    {"v_cvt_scalef32_pk_fp4_f32 %0, %1, %2, %3", 0xabcdef76, f(5), f(5.001F), f(1)},
    {"v_cvt_scalef32_pk_fp4_bf16 %0, %1, %2 op_sel:[0,0,1,0]", 0xabcde512, 0xc0003fc0, f(0.5)},
    {"v_cvt_scalef32_pk_fp4_f16 %0, %1, %2 op_sel:[0,0,0,1]", 0xabe5ef12, 0xc0003e00, f(0.5)},
    // Widening multiplies.
    {"v_cvt_scalef32_pk_bf16_fp4 %0, %1, %2 op_sel:[1,0,0]", 0xc1404040, 0x0000f300, f(2)},
    {"v_cvt_scalef32_pk_f16_fp4 %0, %1, %2 op_sel:[0,1,0]", 0xca004200, 0x00f30000, f(3)},
    {R"(v_cvt_scalef32_pk_f32_fp4 v[40:41], %1, %2 op_sel:[1,1,0]\n v_sub_f32 %0, v40, v41)", f(1.875), 0xf3000000, f(0.25)},
    {"v_cvt_f32_fp8_sdwa %0, %1 src0_sel:BYTE_2", f(-448), 0x00fe0000},
    {"v_cvt_f32_fp8 %0, %1", f(0x1p-9), 1},
    {"v_cvt_scalef32_f32_fp8 %0, %1, %2 op_sel:[1,0,0]", f(6), 0x3c00, f(4)},
    {"v_cvt_pk_fp8_f32 %0, %1, %2 op_sel:[0,0,1]", 0xfe38ef12, f(1.0625), f(-448)},
    {R"(v_cvt_pk_f32_fp8 v[40:41], %1\n v_sub_f32 %0, v40, v41)", f(449.5), 0x1234bc7e},
    {R"(v_cvt_pk_f32_fp8_sdwa v[40:41], %1 src0_sel:WORD_1\n v_sub_f32 %0, v40, v41)", f(449.5), 0xbc7e1234},
    {R"(v_cvt_scalef32_pk_f32_fp8 v[40:41], %1, %2 op_sel:[1,0,0]\n v_sub_f32 %0, v40, v41)", f(899), 0xbc7e1234, f(3)},
    {"v_cvt_scalef32_pk_bf16_fp8 %0, %1, %2", 0xc0404460, 0x1234bc7e, f(2)},
    {"v_cvt_scalef32_pk_f16_fp8 %0, %1, %2 op_sel:[1,0,0]", 0xc2006300, 0xbc7e1234, f(2)},
    {R"(v_cvt_f32_fp8 %0, %1\n v_cmp_u_f32 vcc, %0, %0\n s_nop 1\n v_cndmask_b32 %0, 0, 1, vcc)", 1, 0xff},
    // Narrowing to FP8 keeps the other half. It does not saturate: what rounds beyond 448 becomes NaN.
    {"v_cvt_pk_fp8_f32 %0, %1, %2", 0xabcd7f7e, f(464), f(464.1F)},
    {"v_cvt_pk_fp8_f32 %0, %1, %2", 0xabcd7f7f, 0x7f800000, 0x7fc00000},
    {"v_cvt_pk_fp8_f32 %0, %1, %2", 0xabcd8200, f(0x1p-10), f(-0x3p-10)},
    {"v_cvt_scalef32_pk_fp8_f32 %0, %1, %2, %3", 0xabcdba7e, f(1792), f(-4.75), f(7)},
    {"v_cvt_scalef32_pk_fp8_f32 %0, %1, %2, %3 op_sel:[0,0,0,1]", 0x7f38ef12, f(0.5), f(240), f(0.5)},
    {"v_cvt_scalef32_pk_fp8_bf16 %0, %1, %2", 0xabcdc844, 0xc0003fc0, f(0.5)},
    {"v_cvt_scalef32_pk_fp8_bf16 %0, %1, %2 op_sel:[0,0,1]", 0x7f7eef12, 0x43e943e8, f(1)},
    {"v_cvt_scalef32_pk_fp8_f16 %0, %1, %2", 0xabcdc844, 0xc0003e00, f(0.5)},
    {"v_cvt_scalef32_pk_fp8_f16 %0, %1, %2 op_sel:[0,0,1]", 0x7f7eef12, 0x5f415f40, f(1)},
    {"v_cvt_pk_bf16_f32 %0, %1, %2", 0x3f823f80, 0x3f808000, 0x3f818000},
    {"v_cvt_pk_f16_f32 %0, %1, %2", 0x7c000002, f(0x1.8p-24), f(65520)},
    {"v_cvt_u32_f32 %0, %1", 0xffffffff, f(1e20F)},
    // Modifiers.
    {"v_fma_f32 %0, -%1, |%2|, %3", f(-5), f(2), f(-3), f(1)},
    {"v_add_f32 %0, %1, %2 clamp", f(1), f(2), f(3)},
    {"v_sub_u32 %0, %1, %2 clamp", 0, 2, 3},
    {"v_pk_sub_u16 %0, %1, %2 clamp", 0x00030000, 0x00050002, 0x00020003},
    {"v_add_u32_sdwa %0, sext(%1), %2 dst_sel:DWORD src0_sel:BYTE_1 src1_sel:WORD_1", 3, 0xfe00, 0x50000},
    {"v_mov_b32_sdwa %0, %1 dst_sel:BYTE_2 dst_unused:UNUSED_PRESERVE src0_sel:DWORD", 0xab34ef12, 0x1234},
    {"v_mov_b32_sdwa %0, %1 dst_sel:WORD_1 dst_unused:UNUSED_PAD src0_sel:BYTE_0", 0x00340000, 0x1234},
    {"v_add_u16 %0, %1, %2", 1, 0x1ffff, 2},
    {"v_fma_f16 %0, %1, %2, %3 op_sel:[1,0,0,1]", 0x4700ef12, 0x40000000, 0x4200, 0x3c00},
    {"v_pk_mul_f16 %0, %1, %2 op_sel:[1,0] op_sel_hi:[0,0] neg_hi:[1,0]", 0xc2004600, 0x40003c00, 0x4200},
    {"v_fma_mix_f32 %0, %1, %2, %3 op_sel:[1,0,0] op_sel_hi:[1,0,0]", f(7), 0x40000000, f(3), f(1)},
    // Bits.
    {"v_bitop3_b32 %0, %1, %2, %3 bitop3:0x6c", 0x6c, 0xf0, 0xcc, 0xaa},
    {"v_perm_b32 %0, %1, %2, %3", 0xff00aa83, 0x112233aa, 0x83000000, 0x090c0403},
    {"v_alignbit_b32 %0, %1, %2, %3", 0x78abcdef, 0x12345678, 0xabcdef01, 8},
    {"v_bfe_i32 %0, %1, %2, %3", 0xfffffffe, 0xe0, 4, 4},
    {"v_max_f32 %0, %1, %2", f(-1), 0x7fc00000, f(-1)},
    {"v_med3_f32 %0, %1, %2, %3", f(2), f(9), f(-2), f(2)},
    {"v_dot2_f32_bf16 %0, %1, %2, %3", f(12), 0x40003f80, 0x40804040, f(1)},
};
// clang-format on

// Sources are 100 + lane and 200 + lane, the third is 4 * (63 - lane), and the destination starts as kOld.
struct Movement {
  std::string text;
  std::function<u32(u32)> result;
};

const std::vector<Movement> kMovements{
    {"v_mov_b32_dpp %0, %1 quad_perm:[2,3,0,1]", [](u32 l) { return 100 + (l ^ 2); }},
    {"v_mov_b32_dpp %0, %1 row_shr:3", [](u32 l) { return l % 16 < 3 ? kOld : 97 + l; }},
    {"v_mov_b32_dpp %0, %1 row_shl:1 bound_ctrl:1", [](u32 l) { return l % 16 == 15 ? 0 : 101 + l; }},
    {"v_mov_b32_dpp %0, %1 row_ror:4", [](u32 l) { return l % 16 < 4 ? 112 + l : 96 + l; }},
    {"v_mov_b32_dpp %0, %1 row_mirror bank_mask:1", [](u32 l) { return l % 16 < 4 ? 115 + l - l % 16 * 2 : kOld; }},
    {"v_mov_b32_dpp %0, %1 row_bcast:15 row_mask:0xa", [](u32 l) { return l / 16 % 2 == 1 ? 99 + l / 16 * 16 : kOld; }},
    {"v_mov_b32_dpp %0, %1 row_bcast:31 row_mask:0xc", [](u32 l) { return l >= 32 ? 131 : kOld; }},
    {"v_permlane16_swap_b32 %0, %1", [](u32 l) { return l / 16 % 2 == 1 ? 84 + l : kOld; }},
    {"v_permlane32_swap_b32 %0, %1", [](u32 l) { return l >= 32 ? 68 + l : kOld; }},
    {"v_permlane32_swap_b32 %1, %0", [](u32 l) { return l < 32 ? 132 + l : kOld; }},
    {R"(ds_bpermute_b32 %0, %3, %1 offset:4\n s_waitcnt lgkmcnt(0))", [](u32 l) { return 100 + (64 - l) % 64; }},
    {R"(ds_permute_b32 %0, %3, %2\n s_waitcnt lgkmcnt(0))", [](u32 l) { return 263 - l; }},
    {R"(ds_swizzle_b32 %0, %1 offset:swizzle(SWAP,16)\n s_waitcnt lgkmcnt(0))", [](u32 l) { return 100 + (l ^ 16); }},
    {R"(ds_swizzle_b32 %0, %1 offset:0x0438\n s_waitcnt lgkmcnt(0))", [](u32 l) { return 100 + l / 8 * 8; }},
    {R"(v_readlane_b32 s20, %1, 37\n s_nop 1\n v_writelane_b32 %0, s20, 5)", [](u32 l) { return l == 5 ? 137 : kOld; }},
    {R"(v_mbcnt_lo_u32_b32 %0, -1, 0\n v_mbcnt_hi_u32_b32 %0, -1, %0)", [](u32 l) { return l; }},
    // Inactive lanes keep their registers, and a comparison gives them zero.
    {R"(s_mov_b64 exec, 6\n v_mov_b32 %0, %1\n s_mov_b64 exec, -1)",
     [](u32 l) { return l == 1 || l == 2 ? 100 + l : kOld; }},
    {R"(s_mov_b64 exec, 6\n v_cmp_lt_u32 vcc, %1, %2\n s_mov_b64 exec, -1\n s_nop 1\n v_cndmask_b32 %0, 0, 1, vcc)",
     [](u32 l) { return l == 1 || l == 2 ? 1U : 0U; }},
};

}  // namespace

TEST_CASE("Arithmetic gives the manual's answers", "[instructions]") {
  std::vector<std::string> texts;
  Values in;
  for (const Answer& answer : kAnswers) {
    texts.push_back(answer.text);
    for (int lane = 0; lane < 64; ++lane) in.insert(in.end(), {kOld, answer.a, answer.b, answer.c});
  }
  const Values out = Bench(gfx950(), source_of(texts), in, in.size() / 4).run("run");
  for (std::size_t i = 0; i < kAnswers.size(); ++i) {
    CAPTURE(kAnswers[i].text);
    CHECK(out[64 * i + i] == kAnswers[i].result);
  }
}

TEST_CASE("The compiler's FP8 conversions fill and read both halves of a word", "[instructions]") {
  const std::string source = kernel_source("") + R"(
    using Shorts = short __attribute__((ext_vector_type(2)));
    using F16x2 = _Float16 __attribute__((ext_vector_type(2)));
    using Bf16x2 = __bf16 __attribute__((ext_vector_type(2)));
    #define AS(Type, value) __builtin_bit_cast(Type, value)
    #define NARROW(from, Pair, low, high) AS(u32, __builtin_amdgcn_cvt_scalef32_pk_fp8_##from( \
        __builtin_amdgcn_cvt_scalef32_pk_fp8_##from(Shorts{}, AS(Pair, low), scale, false), AS(Pair, high), scale, true))
    KERNEL(run) {
      const u32 codes = in[thread()];
      const float scale = AS(float, in[64 + thread()]);
      const auto low = __builtin_amdgcn_cvt_pk_f32_fp8(codes, false), high = __builtin_amdgcn_cvt_pk_f32_fp8(codes, true);
      const auto scaled = __builtin_amdgcn_cvt_scalef32_pk_f32_fp8(codes, scale, true);
      const int half = __builtin_amdgcn_cvt_pk_fp8_f32(low[0], low[1], 0, false);
      out[thread()] = __builtin_amdgcn_cvt_pk_fp8_f32(high[0], high[1], half, true);
      out[64 + thread()] =
          AS(u32, __builtin_amdgcn_cvt_scalef32_pk_fp8_f32(AS(Shorts, half), scaled[0], scaled[1], scale, true));
      out[128 + thread()] = NARROW(f16, F16x2, __builtin_amdgcn_cvt_scalef32_pk_f16_fp8(codes, scale, false),
                                   __builtin_amdgcn_cvt_scalef32_pk_f16_fp8(codes, scale, true));
      out[192 + thread()] = NARROW(bf16, Bf16x2, __builtin_amdgcn_cvt_scalef32_pk_bf16_fp8(codes, scale, false),
                                   __builtin_amdgcn_cvt_scalef32_pk_bf16_fp8(codes, scale, true));
    })";
  // Every code but the NaNs comes back from each round trip.
  Values in(128, f(8));
  for (u32 lane = 0; lane < 64; ++lane) in[lane] = 0x03020100 + lane * 0x04040404 - (lane % 32 == 31 ? 1 << 24 : 0);
  const Values out = Bench(gfx950(), source, in, 256).run("run");
  for (std::size_t i = 0; i < out.size(); ++i) {
    CAPTURE(i);
    CHECK(out[i] == in[i % 64]);
  }
}

TEST_CASE("Values move between lanes as the manual says", "[instructions]") {
  std::vector<std::string> texts;
  Values in;
  for (const Movement& movement : kMovements) {
    texts.push_back(movement.text);
    for (u32 lane = 0; lane < 64; ++lane) in.insert(in.end(), {kOld, 100 + lane, 200 + lane, 4 * (63 - lane)});
  }
  const Values out = Bench(gfx950(), source_of(texts), in, in.size() / 4).run("run");
  auto first = out.begin();
  for (const Movement& movement : kMovements) {
    CAPTURE(movement.text);
    Values expected;
    for (u32 lane = 0; lane < 64; ++lane) expected.push_back(movement.result(lane));
    CHECK(Values(first, first + 64) == expected);
    first += 64;
  }
}

}  // namespace fp4jit::test
