// The host's enumerations and layouts, in device code. Kernels have no copy of their own that could drift.
#pragma once

#include <string>
#include <string_view>

#include "core/problem.hpp"

namespace fp4jit {

constexpr std::string_view device_type(Format /*any*/) { return "Format"; }
constexpr std::string_view device_type(DType /*any*/) { return "DType"; }
constexpr std::string_view device_type(Layout /*any*/) { return "Layout"; }
constexpr std::string_view device_type(Rule /*any*/) { return "Rule"; }
constexpr std::string_view device_type(AEncoding /*any*/) { return "AEncoding"; }
constexpr std::string_view device_type(Activation /*any*/) { return "Activation"; }
constexpr std::string_view device_type(GateLayout /*any*/) { return "GateLayout"; }
constexpr std::string_view device_type(Grouping /*any*/) { return "Grouping"; }

// An enumerator's spelling as an identifier.
std::string device_name(std::string_view spelling);

std::string declare_enumerations();

// In the terms of common/tiling.hip.
std::string declare_layouts();

}  // namespace fp4jit
