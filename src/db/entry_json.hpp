// Problems and entries as JSON objects: the one spelling of databases, miss logs and the CLI's output.
#pragma once

#include "db/entry.hpp"
#include "db/json.hpp"

namespace fp4jit {

JsonObject problem_object(const Problem& problem);
JsonObject key_object(const Key& key);
JsonObject entry_object(const Entry& entry);

// Throws with the field at fault.
Entry read_entry(const Json& object);

}  // namespace fp4jit
