// Assembles device source from the files of kernels_templates/ and named constants.
#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <string_view>

#include "fp4jit/types.hpp"

namespace fp4jit {

// Only numbers and enumerators enter the source, never a user's text.
class SourceBuilder {
 public:
  // Starts with common/prelude.hip, which declares the enumerations.
  SourceBuilder();

  SourceBuilder& constant(std::string_view name, int value);
  SourceBuilder& constant(std::string_view name, bool value);
  SourceBuilder& constant(std::string_view name, Format value);
  SourceBuilder& constant(std::string_view name, DType value);
  SourceBuilder& constant(std::string_view name, Layout value);
  SourceBuilder& constant(std::string_view name, Rule value);
  SourceBuilder& enumerator(std::string_view name, std::string_view type, std::string_view value);
  SourceBuilder& macro(std::string_view name, std::string_view body);

  // Appends a template such as "common/layouts.hip". Its #include lines are replaced by those files, each once.
  SourceBuilder& include(std::string_view path);

  [[nodiscard]] const std::string& text() const { return text_; }

 private:
  std::string text_;
  std::set<std::string, std::less<>> included_;
};

// The text of every template whose path starts with `folder`.
std::string templates_under(std::string_view folder);

}  // namespace fp4jit
