#include "checkpoint/name_patterns.hpp"

#include <fnmatch.h>

#include <algorithm>

#include "base/error.hpp"
#include "base/text.hpp"

namespace fp4jit {
namespace {

// std::regex recurses for each group, repetition and character, so these keep it within a thread's stack.
constexpr std::size_t kLongestExpression = 2000;
constexpr std::ptrdiff_t kMostGroups = 32;
constexpr std::size_t kLongestName = 256;
// Every layer is tried against each.
constexpr std::size_t kMostExpressions = 500;
constexpr std::size_t kMostShellPatterns = 5000;

std::regex expression_of(const std::string& text) {
  static const std::regex long_repetition(R"(\{(\d*,)?\d{3})");
  if (text.size() > kLongestExpression || std::ranges::count(text, '(') > kMostGroups ||
      std::regex_search(text, long_repetition)) {
    reject("the pattern re:{} is above the limit of {} characters, {} groups or 99 repetitions; list the names",
           excerpt(text), kLongestExpression, kMostGroups);
  }
  try {
    return std::regex(text, std::regex::nosubs);
  } catch (const std::regex_error&) {
    reject("the pattern re:{} is no regular expression in the syntax that Python and ECMAScript share; list the names",
           excerpt(text));
  }
}

std::string longest_literal(std::string_view pattern) {
  std::string_view longest;
  for (std::string_view rest = pattern.substr(0, pattern.find('[')); !rest.empty();) {
    const std::string_view run = rest.substr(0, rest.find_first_of("*?"));
    if (run.size() > longest.size()) longest = run;
    rest.remove_prefix(std::min(run.size() + 1, rest.size()));
  }
  return std::string(longest);
}

bool matches_any(const std::vector<const char*>& patterns, std::string_view name) {
  const std::string text(name);
  return std::ranges::any_of(patterns,
                             [&](const char* pattern) { return fnmatch(pattern, text.c_str(), FNM_NOESCAPE) == 0; });
}

void check_length(std::string_view name) {
  if (name.size() > kLongestName) reject("the name {} is above the limit of {} bytes", excerpt(name), kLongestName);
}

}  // namespace

void NamePatterns::add(const std::string& entry) {
  if (entry.starts_with("re:")) {
    expressions_.push_back(expression_of(entry.substr(3)));
  } else if (entry.find_first_of("*?[") != std::string::npos) {
    shell_patterns_.push_back({entry, longest_literal(entry)});
  } else {
    names_.insert(entry);
  }
  if (expressions_.size() > kMostExpressions || shell_patterns_.size() > kMostShellPatterns) {
    reject("a list of layers is above the limit of {} regular expressions or {} shell patterns; list the names",
           kMostExpressions, kMostShellPatterns);
  }
}

bool NamePatterns::matches(std::string_view name) const {
  check_length(name);
  return lists(name) || matches_any(shell_patterns_for(name), name) || matches_expression(name);
}

bool NamePatterns::covers(std::string_view name) const {
  check_length(name);
  const std::vector<const char*> patterns = shell_patterns_for(name);
  for (std::string_view owner = name; !owner.empty();) {
    if (matches_expression(owner)) return true;
    for (std::string_view tail = owner;; tail.remove_prefix(tail.find('.') + 1)) {
      if (lists(tail) || matches_any(patterns, tail)) return true;
      if (tail.find('.') == std::string_view::npos) break;
    }
    const std::size_t dot = owner.rfind('.');
    owner = owner.substr(0, dot == std::string_view::npos ? 0 : dot);
  }
  return false;
}

// Those that could match the name or a part of it. A model has tens of thousands of names, and few pass this test.
std::vector<const char*> NamePatterns::shell_patterns_for(std::string_view name) const {
  std::vector<const char*> patterns;
  for (const ShellPattern& pattern : shell_patterns_) {
    if (name.find(pattern.literal) != std::string_view::npos) patterns.push_back(pattern.text.c_str());
  }
  return patterns;
}

bool NamePatterns::matches_expression(std::string_view name) const {
  return std::ranges::any_of(expressions_, [&](const std::regex& expression) {
    return std::regex_search(name.begin(), name.end(), expression, std::regex_constants::match_continuous);
  });
}

}  // namespace fp4jit
