// Layers' names as checkpoints list them.
#pragma once

#include <regex>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace fp4jit {

// Each entry is a name, a shell pattern, or `re:` and a regular expression that must match from the start.
class NamePatterns {
 public:
  // Throws for a regular expression that cannot be read.
  void add(const std::string& entry);

  [[nodiscard]] bool lists(std::string_view name) const { return names_.contains(name); }
  [[nodiscard]] bool matches(std::string_view name) const;
  // Also where an entry gives a module that holds `name`, or only the last parts of either.
  [[nodiscard]] bool covers(std::string_view name) const;

 private:
  struct ShellPattern {
    std::string text;
    std::string literal;  // a part that every match holds
  };

  [[nodiscard]] std::vector<const char*> shell_patterns_for(std::string_view name) const;
  [[nodiscard]] bool matches_expression(std::string_view name) const;

  std::set<std::string, std::less<>> names_;
  std::vector<ShellPattern> shell_patterns_;
  std::vector<std::regex> expressions_;
};

}  // namespace fp4jit
