// Reading JSON within limits, and writing objects whose members keep their order.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace fp4jit {

using Json = nlohmann::json;

inline constexpr std::size_t kMaxJsonDepth = 64;
inline constexpr std::size_t kMaxTextBytes = std::size_t{256} << 20;

// Throws ErrorCode::bad_file, with `name` and the line, for anything but one whole JSON value.
// With `on_entry`, the elements of the top-level member "entries" are handed over one by one and not kept.
Json parse_json(std::string_view text, const std::string& name, const std::function<void(Json&&)>& on_entry = {});

// One line, in which bytes that are no UTF-8 are replaced.
std::string json_text(const Json& value);
std::string json_string(std::string_view text);

// 16 and 16.0 are whole numbers; "16", 16.5 and 1e30 are not.
std::optional<std::int64_t> whole_number(const Json& value);

// An array with one element a line.
std::string json_array(const std::vector<std::string>& elements);

class JsonObject {
 public:
  JsonObject& add(std::string_view name, std::string_view value) { return add_json(name, json_string(value)); }
  JsonObject& add(std::string_view name, double value);
  JsonObject& add(std::string_view name, std::integral auto value) { return add_json(name, std::to_string(value)); }
  JsonObject& add_flag(std::string_view name, bool value) { return add_json(name, value ? "true" : "false"); }
  JsonObject& add_json(std::string_view name, std::string_view json);
  // Takes another object's members().
  JsonObject& add_members(std::string_view members);

  [[nodiscard]] const std::string& members() const { return members_; }
  [[nodiscard]] std::string text() const { return "{" + members_ + "}"; }

 private:
  std::string members_;
};

}  // namespace fp4jit
