#pragma once

#include <initializer_list>

#include "codegen/variants.hpp"
#include "db/database.hpp"

namespace fp4jit::test {

inline DeviceInfo card(const std::string& name = "MI355X") { return {.name = name, .target = target_for("gfx950")}; }

inline Problem problem_at(std::int64_t m) { return {.m = m, .n = 256, .k = 1024}; }

// `variant` picks among configs that are legal at every M of these tests.
inline Entry entry_for(const Problem& problem, std::size_t variant = 0, const DeviceInfo& device = card()) {
  static const std::vector<Config> configs = candidates(problem_at(16), card().target);
  return {.key = key_of(problem, device),
          .config = configs.at(variant),
          .us = 3.25,
          .source = time_source_of(device),
          .default_us = 4.125,
          .budget_seconds = 15,
          .compiler = "hipRTC 7.0 (LLVM 21.0.0)",
          .kernel_version = "0123456789abcdef",
          .date = "2026-01-31T12:00:00Z"};
}

inline Database database_of(std::initializer_list<Entry> entries) {
  Database database;
  for (const Entry& entry : entries) database.put(entry);
  return database;
}

}  // namespace fp4jit::test
