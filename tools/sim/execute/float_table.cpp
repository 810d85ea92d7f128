// Vector floating-point arithmetic and conversions. Results round to nearest even and keep denormals, which is the
// mode that the compilers ask for.
#include <limits>

#include "sim/execute/table.hpp"

namespace fp4jit::sim {
namespace {

// v_min and v_max pass over a NaN, and put -0 below +0. v_minimum and v_maximum return the NaN.
template <typename T>
T smaller(T a, T b) {
  return std::isnan(b) || a < b || (a == b && std::signbit(a)) ? a : b;
}
template <typename T>
T larger(T a, T b) {
  return std::isnan(b) || a > b || (a == b && std::signbit(b)) ? a : b;
}
template <typename T>
T minimum(T a, T b, T c) {
  return std::isunordered(a, b) || std::isnan(c) ? NAN : smaller(smaller(a, b), c);
}
template <typename T>
T maximum(T a, T b, T c) {
  return std::isunordered(a, b) || std::isnan(c) ? NAN : larger(larger(a, b), c);
}
template <typename T>
T middle(T a, T b, T c) {
  if (std::isunordered(a, b) || std::isnan(c)) return smaller(smaller(a, b), c);
  return larger(smaller(a, b), smaller(larger(a, b), c));
}

// The approximate functions take and give no denormals.
float flushed(float value) { return std::abs(value) < 0x1p-126F ? std::copysign(0.0F, value) : value; }

template <typename T>
T truncated(double value) {
  using Limits = std::numeric_limits<T>;
  return std::isnan(value) ? 0 : static_cast<T>(std::clamp<double>(value, Limits::min(), Limits::max()));
}

// The ten classes run from signalling NaN, quiet NaN and negative infinity up to positive infinity.
bool in_class(double value, double smallest_normal, bool quiet, u32 classes) {
  if (std::isnan(value)) return bit(classes, quiet ? 1 : 0);
  const double size = std::abs(value);
  const int rank = size == 0 ? 0 : size < smallest_normal ? 1 : std::isinf(size) ? 3 : 2;
  return bit(classes, std::signbit(value) ? 5 - rank : 6 + rank);
}

template <typename T>
i32 exponent_of(T value) {
  return value == 0 || !std::isfinite(value) ? 0 : std::ilogb(value) + 1;
}

// Of a conversion's scale, only the exponent field counts.
double scale_of(float scale) { return from_e8m0(to_bits(scale) >> 23); }
float scaled(float value, float scale) { return static_cast<float>(value * scale_of(scale)); }

u32 halves(u32 low, u32 high) { return low | high << 16; }
u64 words(float low, float high) { return to_bits(low) | u64{to_bits(high)} << 32; }
u32 byte_of(u32 word, Selector op_sel) { return word >> 8 * (op_sel.value & 3); }
u32 half_of(u32 word, Selector op_sel) { return word >> 16 * (op_sel.value & 1); }

u32 put_fp4_pair(float first, float second, float scale, Old<u32> old, Selector op_sel) {
  const u32 shift = 8 * (op_sel.value >> 2 & 3);
  const u32 pair = to_fp4(first / scale_of(scale)) | to_fp4(second / scale_of(scale)) << 4;
  return (old.value & ~(0xffU << shift)) | pair << shift;
}

u16 fp8_pair(double first, double second) { return static_cast<u16>(to_fp8(first) | to_fp8(second) << 8); }

template <float (*kWiden)(u32)>
float dot2(u32 a, u32 b, float c) {
  return static_cast<float>(double{kWiden(a)} * kWiden(b) + double{kWiden(a >> 16)} * kWiden(b >> 16) + c);
}

// clang-format off
template <typename T, typename Exact>
void add_arithmetic(Table& table, std::string_view type, u32 three_source_traits) {
  const std::initializer_list<std::pair<const char*, Opcode>> entries{
      {"add", lanes([](T a, T b) -> T { return a + b; })},
      {"mul", lanes([](T a, T b) -> T { return a * b; })},
      {"fma", lanes([](T a, T b, T c) -> T { return std::fma(Exact{a}, Exact{b}, Exact{c}); }, three_source_traits)},
      {"min", lanes([](T a, T b) -> T { return smaller<Exact>(a, b); })},
      {"max", lanes([](T a, T b) -> T { return larger<Exact>(a, b); })},
      {"minimum3", lanes([](T a, T b, T c) -> T { return minimum<Exact>(a, b, c); })},
      {"maximum3", lanes([](T a, T b, T c) -> T { return maximum<Exact>(a, b, c); })},
  };
  for (const auto& [name, opcode] : entries) add_with_packed_twin(table, fmt::format("{}_{}", name, type), opcode);
  const std::initializer_list<std::pair<const char*, Opcode>> unpacked{
      {"sub", lanes([](T a, T b) -> T { return a - b; })},
      {"subrev", lanes([](T a, T b) -> T { return b - a; })},
      {"fmac", lanes([](T a, T b, Old<T> d) -> T { return std::fma(Exact{a}, Exact{b}, Exact{d.value}); })},
      {"min3", lanes([](T a, T b, T c) -> T { return smaller<Exact>(smaller<Exact>(a, b), c); }, three_source_traits)},
      {"max3", lanes([](T a, T b, T c) -> T { return larger<Exact>(larger<Exact>(a, b), c); }, three_source_traits)},
      {"med3", lanes([](T a, T b, T c) -> T { return middle<Exact>(a, b, c); }, three_source_traits)},
      {"floor", lanes([](T a) -> T { return std::floor(Exact{a}); })},
      {"ceil", lanes([](T a) -> T { return std::ceil(Exact{a}); })},
      {"trunc", lanes([](T a) -> T { return std::trunc(Exact{a}); })},
      {"rndne", lanes([](T a) -> T { return std::nearbyint(Exact{a}); })},
      {"ldexp", lanes([](T a, i32 b) -> T { return std::ldexp(Exact{a}, std::is_same_v<T, Half> ? static_cast<i16>(b) : b); })},
      {"frexp_mant", lanes([](T a) -> T { return std::ldexp(Exact{a}, -exponent_of<Exact>(a)); })},
      {"frexp_exp_i32", lanes([](T a) { return exponent_of<Exact>(a); })},
      // The division macro as a whole gives the rounded quotient, so its last step computes that from the operands.
      {"div_scale", lanes([](T a, T, T) { return Carried<T>{a, false}; })},
      {"div_fmas", lanes([](T a, T b, T c) -> T { return std::fma(Exact{a}, Exact{b}, Exact{c}); })},
      {"div_fixup", lanes([](T, T b, T c) -> T { return c / b; }, three_source_traits)},
  };
  for (const auto& [name, opcode] : unpacked) table.add(fmt::format("v_{}_{}", name, type), opcode);
  add_vector_comparisons(table, type, lanes(kCompare<T>));
}

void add_special(Table& table) {
  const Opcode fused = *table.find("v_fma_f32");
  const Opcode fused_to_half = lanes([](float a, float b, float c) -> Half { return std::fma(a, b, c); });
  const auto mixed = [](Opcode opcode, u32 traits) { opcode.form = Form::mixed; opcode.traits = traits; return opcode; };
  const Opcode reciprocal = lanes([](float a) { return flushed(1 / flushed(a)); }, transcendental);
  table.add({
      {"v_fmamk_f32", fused},
      {"v_fmaak_f32", fused},
      {"v_fma_mix_f32", mixed(fused, 0)},
      {"v_fma_mixlo_f16", mixed(fused_to_half, keeps_half)},
      {"v_fma_mixhi_f16", mixed(fused_to_half, keeps_half | high_half)},
      {"v_rcp_f32", reciprocal},
      {"v_rcp_iflag_f32", reciprocal},
      {"v_rcp_f16", lanes([](Half a) -> Half { return 1 / a; }, transcendental)},
      {"v_rcp_f64", lanes([](double a) { return 1 / a; }, transcendental)},
      {"v_sqrt_f32", lanes([](float a) { return std::sqrt(flushed(a)); }, transcendental)},
      {"v_rsq_f32", lanes([](float a) { return 1 / std::sqrt(flushed(a)); }, transcendental)},
      {"v_exp_f32", lanes([](float a) { return flushed(std::exp2(a)); }, transcendental)},
      {"v_log_f32", lanes([](float a) { return std::log2(flushed(a)); }, transcendental)},
      {"v_cmp_class_f16", lanes([](u16 a, u32 b) { return in_class(from_f16(a), 0x1p-14, bit(a, 9), b); })},
      {"v_cmp_class_f32", lanes([](float a, u32 b) { return in_class(a, 0x1p-126, bit(to_bits(a), 22), b); })},
      {"v_cmp_class_f64", lanes([](double a, u32 b) { return in_class(a, 0x1p-1022, bit(std::bit_cast<u64>(a), 51), b); })},
      {"v_dot2_f32_f16", lanes([](u32 a, u32 b, float c) { return dot2<from_f16>(a, b, c); }, dot_product)},
      {"v_dot2_f32_bf16", lanes([](u32 a, u32 b, float c) { return dot2<from_bf16>(a, b, c); }, dot_product)},
      {"v_dot2c_f32_f16", lanes([](u32 a, u32 b, Old<float> d) { return dot2<from_f16>(a, b, d.value); }, dot_product)},
      {"v_dot2c_f32_bf16", lanes([](u32 a, u32 b, Old<float> d) { return dot2<from_bf16>(a, b, d.value); }, dot_product)},
  });
}

void add_conversions(Table& table) {
  table.add({
      {"v_cvt_f32_i32", lanes([](i32 a) { return static_cast<float>(a); })},
      {"v_cvt_f32_u32", lanes([](u32 a) { return static_cast<float>(a); })},
      {"v_cvt_f64_i32", lanes([](i32 a) { return static_cast<double>(a); })},
      {"v_cvt_f64_u32", lanes([](u32 a) { return static_cast<double>(a); })},
      {"v_cvt_i32_f32", lanes([](float a) { return truncated<i32>(a); })},
      {"v_cvt_u32_f32", lanes([](float a) { return truncated<u32>(a); })},
      {"v_cvt_i32_f64", lanes([](double a) { return truncated<i32>(a); })},
      {"v_cvt_u32_f64", lanes([](double a) { return truncated<u32>(a); })},
      {"v_cvt_f32_f64", lanes([](double a) { return static_cast<float>(a); })},
      {"v_cvt_f64_f32", lanes([](float a) { return double{a}; })},
      {"v_cvt_f16_f32", lanes([](float a) -> Half { return a; })},
      {"v_cvt_f32_f16", lanes([](Half a) { return static_cast<float>(a); })},
      {"v_cvt_f16_u16", lanes([](u16 a) -> Half { return a; })},
      {"v_cvt_f16_i16", lanes([](i16 a) -> Half { return a; })},
      {"v_cvt_f32_bf16", lanes([](u16 a) { return from_bf16(a); })},
      {"v_cvt_f32_ubyte0", lanes([](i32 a) { return static_cast<float>(a & 0xff); })},
      {"v_cvt_f32_ubyte1", lanes([](i32 a) { return static_cast<float>(a >> 8 & 0xff); })},
      {"v_cvt_f32_ubyte2", lanes([](i32 a) { return static_cast<float>(a >> 16 & 0xff); })},
      {"v_cvt_f32_ubyte3", lanes([](i32 a) { return static_cast<float>(a >> 24 & 0xff); })},
      {"v_pack_b32_f16", lanes([](Half a, Half b) { return halves(to_f16(a), to_f16(b)); })},
      {"v_cvt_pk_f16_f32", lanes([](float a, float b) { return halves(to_f16(a), to_f16(b)); })},
      {"v_cvt_pk_bf16_f32", lanes([](float a, float b) { return halves(to_bf16(a), to_bf16(b)); })},

      {"v_cvt_f32_fp8", lanes([](u32 a) { return from_fp8(a); })},
      {"v_cvt_pk_f32_fp8", lanes([](u32 a) { return words(from_fp8(a), from_fp8(a >> 8)); })},
      {"v_cvt_pk_fp8_f32", lanes([](float a, float b) { return fp8_pair(a, b); }, keeps_half)},
      {"v_cvt_scalef32_pk_fp8_f32", lanes([](float a, float b, float s) { return fp8_pair(a / scale_of(s), b / scale_of(s)); }, keeps_half)},
      {"v_cvt_scalef32_pk_fp8_f16", lanes([](u32 a, float s) {
         return fp8_pair(from_f16(a) / scale_of(s), from_f16(a >> 16) / scale_of(s)); }, keeps_half)},
      {"v_cvt_scalef32_pk_fp8_bf16", lanes([](u32 a, float s) {
         return fp8_pair(from_bf16(a) / scale_of(s), from_bf16(a >> 16) / scale_of(s)); }, keeps_half)},
      {"v_cvt_scalef32_f32_fp8", lanes([](u32 a, float s, Selector at) { return scaled(from_fp8(byte_of(a, at)), s); })},
      {"v_cvt_scalef32_pk_f32_fp8", lanes([](u32 a, float s, Selector at) {
         return words(scaled(from_fp8(half_of(a, at)), s), scaled(from_fp8(half_of(a, at) >> 8), s)); })},
      {"v_cvt_scalef32_pk_f16_fp8", lanes([](u32 a, float s, Selector at) {
         return halves(to_f16(scaled(from_fp8(half_of(a, at)), s)), to_f16(scaled(from_fp8(half_of(a, at) >> 8), s))); })},
      {"v_cvt_scalef32_pk_bf16_fp8", lanes([](u32 a, float s, Selector at) {
         return halves(to_bf16(scaled(from_fp8(half_of(a, at)), s)), to_bf16(scaled(from_fp8(half_of(a, at) >> 8), s))); })},

      {"v_cvt_scalef32_pk_fp4_f32", lanes([](float a, float b, float s, Old<u32> d, Selector at) {
         return put_fp4_pair(a, b, s, d, at); }, writes_byte)},
      {"v_cvt_scalef32_pk_fp4_f16", lanes([](u32 a, float s, Old<u32> d, Selector at) {
         return put_fp4_pair(from_f16(a), from_f16(a >> 16), s, d, at); }, writes_byte)},
      {"v_cvt_scalef32_pk_fp4_bf16", lanes([](u32 a, float s, Old<u32> d, Selector at) {
         return put_fp4_pair(from_bf16(a), from_bf16(a >> 16), s, d, at); }, writes_byte)},
      {"v_cvt_scalef32_pk_f32_fp4", lanes([](u32 a, float s, Selector at) {
         return words(scaled(from_fp4(byte_of(a, at)), s), scaled(from_fp4(byte_of(a, at) >> 4), s)); })},
      {"v_cvt_scalef32_pk_f16_fp4", lanes([](u32 a, float s, Selector at) {
         return halves(to_f16(scaled(from_fp4(byte_of(a, at)), s)), to_f16(scaled(from_fp4(byte_of(a, at) >> 4), s))); })},
      {"v_cvt_scalef32_pk_bf16_fp4", lanes([](u32 a, float s, Selector at) {
         return halves(to_bf16(scaled(from_fp4(byte_of(a, at)), s)), to_bf16(scaled(from_fp4(byte_of(a, at) >> 4), s))); })},
  });
}
// clang-format on

}  // namespace

void add_float_opcodes(Table& table) {
  add_arithmetic<Half, double>(table, "f16", keeps_half);
  add_arithmetic<float, float>(table, "f32", 0);
  add_arithmetic<double, double>(table, "f64", 0);
  add_special(table);
  add_conversions(table);
}

}  // namespace fp4jit::sim
