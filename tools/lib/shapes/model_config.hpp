// A Hugging Face config.json. Its accessors read the language model's members, and throw without the file's name.
#pragma once

#include <cstdint>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "db/json.hpp"

namespace fp4jit {

// JSON as Python writes it, with Infinity and NaN, which become strings.
Json parse_python_json(std::string bytes, const std::string& name);

class ModelConfig {
 public:
  explicit ModelConfig(Json root);

  [[nodiscard]] const Json& root() const { return root_; }
  [[nodiscard]] bool is_multimodal() const;
  // These two are empty where the file does not say.
  [[nodiscard]] std::string type() const;
  [[nodiscard]] std::string dtype() const;

  // Adds the members of a JSON object that the file leaves out.
  void add_defaults(std::string_view object);

  // Null counts as absent.
  [[nodiscard]] bool has(const char* key) const { return !at(key).is_null(); }
  [[nodiscard]] std::int64_t size(const char* key, std::int64_t if_absent = 0) const;
  // Throws if it is absent or 0.
  [[nodiscard]] std::int64_t need(const char* key) const;
  [[nodiscard]] std::vector<std::int64_t> sizes(const char* key) const;
  [[nodiscard]] bool flag(const char* key) const;
  // In lower case.
  [[nodiscard]] std::string word(const char* key) const;
  [[nodiscard]] std::vector<std::string> words(const char* key) const;

 private:
  [[nodiscard]] const Json& at(const char* key) const;
  [[nodiscard]] const Json& list(const char* key) const;

  Json root_;
  Json defaults_ = Json::object();
};

}  // namespace fp4jit
