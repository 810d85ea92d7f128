#include "checkpoint/members.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/text.hpp"

namespace fp4jit {
namespace {

[[noreturn]] void wrong_type(const char* key, const Json& value, const char* expected) {
  reject("the quantisation config's \"{}\" is {}; expected {}", key, excerpt(json_text(value)), expected);
}

}  // namespace

const Json& member(const Json& object, const char* key) {
  static const Json absent;
  if (!object.is_null() && !object.is_object()) {
    reject("the quantisation config has {} where an object with \"{}\" belongs", excerpt(json_text(object)), key);
  }
  const auto found = object.find(key);
  return found == object.end() ? absent : *found;
}

const Json& object_member(const Json& object, const char* key) {
  const Json& value = member(object, key);
  if (!value.is_null() && !value.is_object()) wrong_type(key, value, "an object");
  return value;
}

const Json& number_member(const Json& object, const char* key) {
  const Json& value = member(object, key);
  if (!value.is_null() && !value.is_number()) wrong_type(key, value, "a number");
  return value;
}

std::string word_member(const Json& object, const char* key) {
  const Json& value = member(object, key);
  if (value.is_null()) return "";
  if (!value.is_string()) wrong_type(key, value, "a string");
  return lower_case(trim(value.get_ref<const std::string&>()));
}

std::vector<std::string> list_member(const Json& object, const char* key) {
  const Json& value = member(object, key);
  if (value.is_null()) return {};
  if (!value.is_array() || !std::ranges::all_of(value, &Json::is_string)) wrong_type(key, value, "a list of strings");
  return value.get<std::vector<std::string>>();
}

bool is_set(const Json& value) {
  return value.is_string() ? !value.get_ref<const std::string&>().empty() : !value.empty() && value != false;
}

void add_patterns(NamePatterns& patterns, const Json& object, std::initializer_list<const char*> keys) {
  for (const char* key : keys) {
    for (const std::string& entry : list_member(object, key)) patterns.add(entry);
  }
}

void note_unknown(Quantisation& quantisation, const Json& object, std::string_view known) {
  constexpr std::size_t kMostNotes = 20;
  const std::string words = fmt::format(" {} ", known);
  for (const auto& [key, value] : object.items()) {
    if (!is_set(value) || words.find(fmt::format(" {} ", key)) != std::string::npos) continue;
    std::string note = fmt::format("the option \"{}\" is not known, and has no effect", excerpt(key));
    if (quantisation.notes.size() < kMostNotes && std::ranges::count(quantisation.notes, note) == 0) {
      quantisation.notes.push_back(std::move(note));
    }
  }
}

}  // namespace fp4jit
