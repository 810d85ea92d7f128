#include "codegen/declarations.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <vector>

#include "core/layouts.hpp"
#include "core/names.hpp"

namespace fp4jit {
namespace {

// In the host's order, so that a value can be an argument too.
template <typename Enum>
std::string declare_enumeration() {
  std::vector<std::string> names;
  for (const Enum value : Names<Enum>::all()) names.push_back(device_name(name_of(value)));
  return fmt::format("enum class {} {{ {} }};\n", device_type(Enum{}), fmt::join(names, ", "));
}

std::string digits_type(const Digits& digits) {
  std::vector<int> numbers;
  for (const Digit& digit : digits) {
    if (digit.count != 1) numbers.insert(numbers.end(), {digit.count, digit.stride});
  }
  return fmt::format("Digits<{}>", fmt::join(numbers, ", "));
}

std::string declare_tiling(std::string_view part, Layout layout, const Tiling& tiling, const BitPlaces* places) {
  const std::string bits = places == nullptr ? "" : fmt::format(", BitPlaces<{}>", fmt::join(*places, ", "));
  return fmt::format("template <> struct {}Tiling<Layout::{}> : Tiling<{}, {}{}> {{}};\n", part,
                     device_name(name_of(layout)), digits_type(tiling.row), digits_type(tiling.column), bits);
}

}  // namespace

std::string device_name(std::string_view spelling) {
  if (spelling == "static") return "static_scale";
  std::string name(spelling);
  std::ranges::replace(name, '-', '_');
  return name;
}

std::string declare_enumerations() {
  return declare_enumeration<Format>() + declare_enumeration<DType>() + declare_enumeration<Layout>() +
         declare_enumeration<Rule>() + declare_enumeration<AEncoding>() + declare_enumeration<Activation>() +
         declare_enumeration<GateLayout>() + declare_enumeration<Grouping>();
}

std::string declare_layouts() {
  std::string text;
  for (const Layout layout : Names<Layout>::all()) {
    if (layout == Layout::native) continue;
    const LayoutSpec& spec = spec_of(layout);
    if (spec.codes) text += declare_tiling("Code", layout, *spec.codes, spec.bit_places);
    if (spec.scales) text += declare_tiling("Scale", layout, *spec.scales, nullptr);
  }
  return text;
}

}  // namespace fp4jit
