// Members of a configuration's objects, where null and absent mean the same.
#pragma once

#include <initializer_list>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

#include "checkpoint/quantisation.hpp"

namespace fp4jit {

// Null if it is absent, or `object` is null.
const Json& member(const Json& object, const char* key);
const Json& object_member(const Json& object, const char* key);
const Json& number_member(const Json& object, const char* key);
// In lower case; empty if it is absent.
std::string word_member(const Json& object, const char* key);
std::vector<std::string> list_member(const Json& object, const char* key);

// Anything but null, false and what is empty.
bool is_set(const Json& value);

void add_patterns(NamePatterns& patterns, const Json& object, std::initializer_list<const char*> keys);

// Adds a note for each member that is set and not among `known`, which is separated by blanks.
void note_unknown(Quantisation& quantisation, const Json& object, std::string_view known);

}  // namespace fp4jit
