// Shapes in JSON: the miss log, the CLI's own output, and databases.
#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <tuple>

#include "base/error.hpp"
#include "base/text.hpp"
#include "db/database.hpp"
#include "db/entry_json.hpp"
#include "db/json.hpp"
#include "lib/shapes/readers.hpp"

namespace fp4jit {
namespace {

// An entry of a database, a miss, or a result of the CLI. Its other members tell of the card and the tuning.
bool is_our_own(const Json& object) { return object.contains("arch") && object.contains("compute_units"); }

std::optional<Shape> shape_from_object(const Json& object, std::vector<std::string>& ignored) {
  // Other programs' lines in a log have versions too, but no sizes.
  if (const auto why = why_unreadable_schema(object); why && object.contains("k")) reject("{}", *why);
  Shape shape{.generated = is_our_own(object)};
  std::map<std::string, std::int64_t> sizes;
  for (const auto& [member, value] : object.items()) {
    const std::string name = lower_case(trim(member));
    if (name == "m" || name == "n" || name == "k" || name == "l") {
      if (!sizes.emplace(name, size_of(value)).second) reject("two members give '{}'; remove one", name);
    } else if (find_setting(name) == nullptr) {
      if (!shape.generated) ignored.push_back(member);
    } else if (!value.is_null()) {
      read_setting(shape, name, value.is_string() ? value.get<std::string>() : json_text(value));
    }
  }
  if (sizes.empty()) return std::nullopt;
  for (const char* name : {"m", "n", "k"}) {
    if (!sizes.contains(name)) reject("it has no \"{}\"", name);
  }
  sizes.emplace("l", 1);
  std::tie(shape.m, shape.n, shape.k, shape.l) = std::tie(sizes["m"], sizes["n"], sizes["k"], sizes["l"]);
  return shape;
}

// As the CLI prints one. It stands for its products.
bool is_layer(const Json& element) {
  return element.contains("op") && element["op"].is_string() &&
         element["op"].get_ref<const std::string&>().ends_with(kLayerSuffix) && element.contains("products") &&
         element["products"].is_array() && !element["products"].empty();
}

Shape shape_from_element(const Json& element, std::vector<std::string>& ignored) {
  if (element.is_string()) return parse_shape(element.get_ref<const std::string&>());
  auto shape = element.is_object() ? shape_from_object(element, ignored) : std::nullopt;
  if (!shape) reject(R"(it is no shape; write {{"m": 16, "n": 2112, "k": 7168}} or "16x2112x7168")");
  return std::move(*shape);
}

}  // namespace

std::int64_t size_of(const Json& value) {
  if (const auto number = whole_number(value)) return *number;
  if (value.is_string()) return parse_size(value.get_ref<const std::string&>());
  reject("{} is no size; write a whole number such as 7168", excerpt(json_text(value)));
}

std::optional<Shape> shape_from_json_line(std::string_view line, std::vector<std::string>& ignored) {
  return shape_from_object(parse_json(line, ""), ignored);
}

void read_json_shapes(std::string_view text, ShapeCollector& collector) {
  const std::string& name = collector.name();
  std::size_t number = 0;
  const auto add_shape = [&](const Json& element) {
    std::string origin = fmt::format("{}: entry {}", name, number);
    std::vector<std::string> ignored;
    Shape shape;
    try {
      shape = shape_from_element(element, ignored);
    } catch (const Error& error) {
      if (!is_our_own(element) || collector.notes() == kMaxBadEntries) {
        fail(ErrorCode::bad_file, "{}: {}", origin, error.what());
      }
      collector.note(origin, fmt::format("skipped: {}", error.what()));
      return;
    }
    collector.add(std::move(shape), std::move(origin));
    collector.ignore_fields(ignored);
  };
  const auto add = [&](const Json& element) {
    ++number;
    if (!is_layer(element)) return add_shape(element);
    for (const Json& product : element["products"]) add_shape(product);
  };
  const Json root = parse_json(text, name, {.members = {"entries", "shapes"}, .top_level = true, .on_element = add});
  if (const auto why = why_unreadable_schema(root)) fail(ErrorCode::bad_file, "{}: {}", name, *why);
  if (language_model(root).contains("hidden_size")) {
    fail(ErrorCode::bad_file, "{}: this is a model's configuration; pass it with --model", name);
  }
  if (root.is_array()) return;
  if (!root.contains("shapes") && !root.contains("entries")) {
    add(root);
    return;
  }
  for (const auto& [member, value] : root.items()) {
    if (member == "shapes" || member == "entries") {
      if (!value.is_array()) add(value);
    } else if (!root.contains("schema_version")) {
      collector.ignore_fields({member});
    }
  }
}

}  // namespace fp4jit
