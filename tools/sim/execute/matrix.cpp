// Matrix instructions. The chip's order of summation is undocumented; here each instruction rounds once.
#include "sim/execute/matrix.hpp"

#include "sim/execute/table.hpp"

namespace fp4jit::sim {
namespace {

// An operand's values, by their place in a lane's run and then by lane.
template <typename Value, int kRun>
using Unpacked = std::array<std::array<Value, kLanes>, kRun>;

template <int kSide, typename Value>
void unpack_fp8(const Wave& wave, const Operand& source, Unpacked<Value, 32>& values) {
  for (int word = 0; word < 8; ++word) {
    const Lanes& words = wave.vector(source.index + word);
    for (int first = 0; first < kLanes; first += kSide) {
      const HalfRun half = fp8_half_run(kSide, first, word);
      for (int byte = 0; byte < 4; ++byte) {
        Value* const row = &values[half.first + word % 4 * 4 + byte][half.lane];
        for (int i = 0; i < kSide; ++i) row[i] = from_fp8(words[first + i] >> 8 * byte);
      }
    }
  }
}

template <int kSide, typename Value, int kBits, int kRun, float (*kWiden)(u32)>
void unpack(const Wave& wave, const Operand& source, Unpacked<Value, kRun>& values) {
  if (!source.is_vector()) fault("the simulator lacks matrix operands that are constants");
  if constexpr (kBits == 4) {
    if (is_fp8(source)) return unpack_fp8<kSide, Value>(wave, source, values);
  }
  for (int k = 0; k < kRun; ++k) {
    const Lanes& words = wave.vector(source.index + k * kBits / 32);
    for (int lane = 0; lane < kLanes; ++lane) values[k][lane] = kWiden(words[lane] >> (k * kBits % 32));
  }
}

std::array<double, kLanes> scales(const Wave& wave, const Instruction& instruction, int operand) {
  std::array<double, kLanes> values;
  const Operand& source = instruction.sources[3 + operand];
  const int shift = scale_shift(instruction, operand);
  for (int lane = 0; lane < kLanes; ++lane)
    values[lane] = source.present() ? from_e8m0(wave.read(source, lane) >> shift) : 1;
  return values;
}

// Value holds the products of one run, and for FP4 and FP8 their sum, exactly.
template <int kSide, typename Value, int kBits, int kRun, float (*kWiden)(u32)>
void multiply(Wave& wave, const Instruction& instruction) {
  Unpacked<Value, kRun> a;
  Unpacked<Value, kRun> b;
  unpack<kSide, Value, kBits, kRun, kWiden>(wave, instruction.sources[0], a);
  unpack<kSide, Value, kBits, kRun, kWiden>(wave, instruction.sources[1], b);
  const auto a_scales = scales(wave, instruction, 0);
  const auto b_scales = scales(wave, instruction, 1);

  std::array<std::array<double, kSide>, kSide> sums{};
  for (int a_lane = 0; a_lane < kLanes; ++a_lane) {
    const int first_b_lane = a_lane / kSide * kSide;
    std::array<Value, kSide> dots{};
    for (int k = 0; k < kRun; ++k) {
#pragma GCC unroll 1
      for (int j = 0; j < kSide; ++j) dots[j] += a[k][a_lane] * b[k][first_b_lane + j];
    }
    for (int j = 0; j < kSide; ++j)
      sums[a_lane % kSide][j] += dots[j] * (a_scales[a_lane] * b_scales[first_b_lane + j]);
  }

  const Operand& addend = instruction.sources[2];
  std::array<Lanes, kSide * kSide / kLanes> results;
  for (int word = 0; word < static_cast<int>(results.size()); ++word) {
    Lanes& result = results[word];
    if (addend.is_vector())
      result = wave.vector(addend.index + word);
    else
      result.fill(wave.read(addend));
    for (int first = 0; first < kLanes; first += kSide) {
      const auto& row = sums[accumulator_row(kSide, word, first)];
      for (int j = 0; j < kSide; ++j)
        result[first + j] = to_bits(static_cast<float>(row[j] + to_float(result[first + j])));
    }
  }
  std::ranges::copy(results, &wave.vector(instruction.destination.index));
}

template <int kSide>
constexpr Opcode kFp4{Form::matrix, multiply<kSide, float, 4, 32, from_fp4>, 0, kSide};
// FP8 on either side doubles the cycles.
template <int kSide>
constexpr Opcode kWithFp8{Form::matrix, multiply<kSide, double, 4, 32, from_fp4>, 0, 2 * kSide};
template <int kSide, int kRun, float (*kWiden)(u32)>
constexpr Opcode kWide{Form::matrix, multiply<kSide, double, 16, kRun, kWiden>, 0, kSide};

}  // namespace

const Opcode* find_matrix_opcode(std::string_view name, i64 first_format, i64 second_format) {
  constexpr int kE4M3 = 0;
  constexpr int kE2M1 = 4;
  for (const i64 format : {first_format, second_format}) {
    if (format != kE4M3 && format != kE2M1) fault("matrix operands other than E2M1 and E4M3");
  }
  if (first_format == kE2M1 && second_format == kE2M1) return find_opcode(name);
  return name.ends_with("16x16x128_f8f6f4") ? &kWithFp8<16> : &kWithFp8<32>;
}

void add_matrix_opcodes(Table& table) {
  table.add({
      {"v_mfma_scale_f32_16x16x128_f8f6f4", kFp4<16>},
      {"v_mfma_scale_f32_32x32x64_f8f6f4", kFp4<32>},
      {"v_mfma_f32_16x16x128_f8f6f4", kFp4<16>},
      {"v_mfma_f32_32x32x64_f8f6f4", kFp4<32>},
      {"v_mfma_f32_16x16x32_bf16", kWide<16, 8, from_bf16>},
      {"v_mfma_f32_32x32x16_bf16", kWide<32, 8, from_bf16>},
      {"v_mfma_f32_16x16x32_f16", kWide<16, 8, from_f16>},
      {"v_mfma_f32_32x32x16_f16", kWide<32, 8, from_f16>},
      {"v_mfma_f32_16x16x16_bf16", kWide<16, 4, from_bf16>},
      {"v_mfma_f32_16x16x16_f16", kWide<16, 4, from_f16>},
  });
}

}  // namespace fp4jit::sim
