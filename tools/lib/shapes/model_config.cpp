#include "lib/shapes/model_config.hpp"

#include <utility>

#include "base/error.hpp"
#include "base/text.hpp"
#include "lib/shapes/readers.hpp"

namespace fp4jit {
namespace {

// Far above any model's, and low enough that no product of two sums overflows.
constexpr std::int64_t kLargestSize = 1 << 24;

std::string with_python_numbers_quoted(std::string_view text) {
  std::string json;
  for (bool in_string = false; !text.empty();) {
    if (!in_string) {
      for (const std::string_view number : {"Infinity", "-Infinity", "NaN"}) {
        if (text.front() != number.front() || !text.starts_with(number)) continue;
        json += fmt::format("\"{}\"", number);
        text.remove_prefix(number.size());
        if (text.empty()) return json;
      }
    }
    const std::string_view next = text.substr(0, in_string && text.front() == '\\' ? 2 : 1);
    in_string = in_string != (next == "\"");
    json += next;
    text.remove_prefix(next.size());
  }
  return json;
}

std::int64_t checked_size(const char* key, const Json& value) {
  std::int64_t size = 0;
  try {
    size = size_of(value);
  } catch (const Error& error) {
    reject("\"{}\": {}", key, error.what());
  }
  if (size < 0 || size > kLargestSize) reject("\"{}\" is {}, not from 0 to {}", key, size, kLargestSize);
  return size;
}

std::string checked_word(const char* key, const Json& value) {
  if (!value.is_string()) reject("\"{}\" holds {}; expected a string", key, excerpt(json_text(value)));
  return lower_case(trim(value.get_ref<const std::string&>()));
}

std::string word_if_any(const Json& object, const char* key) {
  return object.contains(key) && object[key].is_string() ? checked_word(key, object[key]) : "";
}

}  // namespace

const Json& language_model(const Json& root) {
  for (const char* name : {"text_config", "llm_config", "language_config"}) {
    if (root.contains(name) && root[name].contains("hidden_size")) return root[name];
  }
  return root;  // NOLINT(bugprone-return-const-ref-from-parameter): a part of the caller's value, like the others
}

Json parse_python_json(std::string bytes, const std::string& name) {
  return parse_json(with_python_numbers_quoted(decode_text(std::move(bytes), name)), name);
}

ModelConfig::ModelConfig(Json root) : root_(std::move(root)) {}

bool ModelConfig::is_multimodal() const { return &language_model(root_) != &root_; }

std::string ModelConfig::type() const {
  const std::string own = word_if_any(language_model(root_), "model_type");
  return own.empty() ? word_if_any(root_, "model_type") : own;
}

std::string ModelConfig::dtype() const {
  for (const Json* owner : {&root_, &language_model(root_)}) {
    for (const char* key : {"dtype", "torch_dtype"}) {
      if (owner->contains(key) && !(*owner)[key].is_null()) return checked_word(key, (*owner)[key]);
    }
  }
  return "";
}

void ModelConfig::add_defaults(std::string_view object) { defaults_.update(parse_json(object, "")); }

const Json& ModelConfig::at(const char* key) const {
  static const Json absent;
  const Json& model = language_model(root_);
  if (model.contains(key)) return model[key];
  return defaults_.contains(key) ? defaults_[key] : absent;
}

const Json& ModelConfig::list(const char* key) const {
  if (has(key) && !at(key).is_array()) reject("\"{}\" is {}; expected a list", key, excerpt(json_text(at(key))));
  return at(key);
}

std::int64_t ModelConfig::size(const char* key, std::int64_t if_absent) const {
  return has(key) ? checked_size(key, at(key)) : if_absent;
}

std::int64_t ModelConfig::need(const char* key) const {
  const std::int64_t value = size(key);
  if (value == 0) reject("it has no \"{}\"; give a Hugging Face config.json, or list the shapes with --shapes", key);
  return value;
}

std::vector<std::int64_t> ModelConfig::sizes(const char* key) const {
  std::vector<std::int64_t> values;
  for (const Json& value : list(key)) values.push_back(checked_size(key, value));
  return values;
}

bool ModelConfig::flag(const char* key) const {
  if (has(key) && !at(key).is_boolean())
    reject("\"{}\" is {}; expected true or false", key, excerpt(json_text(at(key))));
  return at(key) == true;
}

std::string ModelConfig::word(const char* key) const { return has(key) ? checked_word(key, at(key)) : ""; }

std::vector<std::string> ModelConfig::words(const char* key) const {
  std::vector<std::string> values;
  for (const Json& value : list(key)) values.push_back(checked_word(key, value));
  return values;
}

}  // namespace fp4jit
