// Which databases a handle consults, and where it saves what it tunes.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "db/database.hpp"
#include "fp4jit/fp4jit.hpp"

namespace fp4jit {

// In order of precedence: those of the options, those of FP4JIT_DB, what was tuned on misses, the shipped one.
// A folder stands for its file "<arch>.json". Logs their warnings. One that cannot be read is an error if the options
// name it, and otherwise a warning.
std::vector<Database> load_databases(const Options& options, const Target& target);

// The files that a result of tuning on a miss is offered to, until one takes it.
std::vector<std::filesystem::path> save_paths(const Options& options);

bool tunes_on_miss(const Options& options);

}  // namespace fp4jit
