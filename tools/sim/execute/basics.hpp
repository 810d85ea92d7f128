// What every part of the simulator shares.
#pragma once

#include <fmt/core.h>

#include <array>
#include <bit>
#include <cstdint>
#include <stdexcept>
#include <utility>

namespace fp4jit::sim {

using u8 = std::uint8_t;
using u16 = std::uint16_t;
using u32 = std::uint32_t;
using u64 = std::uint64_t;
using i8 = std::int8_t;
using i16 = std::int16_t;
using i32 = std::int32_t;
using i64 = std::int64_t;

constexpr int kLanes = 64;
constexpr u64 kAllLanes = ~u64{0};
constexpr int kMaxWaves = 16;  // of one workgroup

// One vector register.
struct alignas(32) Lanes : std::array<u32, kLanes> {};

// All registers share one numbering: scalars as the hardware encodes them, then VGPRs, then AGPRs.
constexpr u16 kVcc = 106;
constexpr u16 kM0 = 124;
constexpr u16 kScc = 125;  // a number that the hardware leaves free
constexpr u16 kExec = 126;
constexpr u16 kFirstVgpr = 128;
constexpr u16 kFirstAgpr = kFirstVgpr + 256;
constexpr u16 kRegisters = kFirstAgpr + 256;

constexpr bool bit(u64 bits, int index) { return ((bits >> index) & 1) != 0; }

template <typename Visit>
void for_each_lane(u64 lanes, Visit visit) {
  for (; lanes != 0; lanes &= lanes - 1) visit(std::countr_zero(lanes));
}

// The simulated program, or its code object, is wrong.
struct Fault : std::runtime_error {
  using std::runtime_error::runtime_error;
};

template <typename... Args>
[[noreturn]] void fault(fmt::format_string<Args...> message, Args&&... args) {
  throw Fault(fmt::format(message, std::forward<Args>(args)...));
}

}  // namespace fp4jit::sim
