#include "db/entry_json.hpp"

#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "base/text.hpp"
#include "core/names.hpp"
#include "core/problem.hpp"
#include "core/problem_fields.hpp"
#include "db/database.hpp"

namespace fp4jit {
namespace {

constexpr std::int64_t kMaxComputeUnits = 1 << 16;

// Reads an object's members, and remembers which were asked for.
class Fields {
 public:
  explicit Fields(const Json& object) : object_(object) {
    if (!object.is_object()) reject("it is not a JSON object");
  }

  [[nodiscard]] bool has(std::string_view name) const { return object_.contains(std::string(name)); }

  const std::string& text(std::string_view name) {
    const Json& value = get(name);
    if (!value.is_string()) refuse(name, value, "a string");
    return value.get_ref<const std::string&>();
  }

  std::string optional_text(std::string_view name) { return has(name) ? text(name) : std::string(); }

  std::int64_t whole(std::string_view name) {
    const Json& value = get(name);
    const auto number = whole_number(value);
    if (!number) refuse(name, value, "a whole number");
    return *number;
  }

  double time(std::string_view name) {
    const Json& value = get(name);
    if (!value.is_number() || value.get<double>() <= 0) refuse(name, value, "a time above zero");
    return value.get<double>();
  }

  bool flag(std::string_view name) {
    const Json& value = get(name);
    if (!value.is_boolean()) refuse(name, value, "true or false");
    return value.get<bool>();
  }

  void read(std::string_view name, std::int64_t& value) { value = whole(name); }
  void read(std::string_view name, Op& value) { value = parse_stored_op(text(name)); }

  template <typename Enum>
  void read(std::string_view name, Enum& value) {
    value = parse_name<Enum>(text(name));
  }

  [[nodiscard]] std::string unread() const {
    if (read_.size() == object_.size()) return {};
    Json rest = object_;
    for (const std::string_view name : read_) rest.erase(std::string(name));
    return json_text(rest);
  }

 private:
  const Json& get(std::string_view name) {
    const auto found = object_.find(std::string(name));
    if (found == object_.end()) reject("it has no \"{}\"", name);
    if (std::ranges::find(read_, name) == read_.end()) read_.emplace_back(name);
    return *found;
  }

  [[noreturn]] static void refuse(std::string_view name, const Json& value, const char* wanted) {
    reject("\"{}\" is {}, not {}", name, excerpt(json_text(value)), wanted);
  }

  const Json& object_;
  std::vector<std::string_view> read_;
};

Problem read_problem(Fields& fields) {
  Problem problem;
  for_each_field([&](const auto& field) {
    if (field.always_stored || fields.has(field.name)) fields.read(field.name, field.of(problem));
  });
  validate(problem);
  check_stored_op(problem, fields.text("op"));
  return canonical(problem);
}

Key read_key(Fields& fields) {
  const std::int64_t units = fields.whole("compute_units");
  if (units < 1 || units > kMaxComputeUnits) {
    reject("\"compute_units\" is {}, not from 1 to {}", units, kMaxComputeUnits);
  }
  return {fields.text("arch"), fields.text("device"), static_cast<int>(units), read_problem(fields)};
}

TimeSource read_source(std::string_view text) {
  for (const TimeSource source : {TimeSource::measured, TimeSource::estimated}) {
    if (text == name_of(source)) return source;
  }
  reject("\"source\" is '{}', not measured or estimated", excerpt(text));
}

}  // namespace

OrderedJson problem_object(const Problem& problem) {
  OrderedJson object;
  for_each_field([&]<typename SomeField>(const SomeField& field) {
    if (!field.is_stored(problem)) return;
    if constexpr (NumberField<SomeField>) {
      object[std::string(field.name)] = field.of(problem);
    } else {
      object[std::string(field.name)] = name_of(field.of(problem));
    }
  });
  object["op"] = stored_op(problem);
  return object;
}

OrderedJson key_object(const Key& key) {
  OrderedJson object = problem_object(key.problem);
  object["arch"] = key.arch;
  object["device"] = key.device;
  object["compute_units"] = key.compute_units;
  return object;
}

OrderedJson entry_object(const Entry& entry) {
  OrderedJson object = key_object(entry.key);
  object["config"] = to_string(entry.config);
  object["us"] = json_number(entry.us);
  object["source"] = name_of(entry.source);
  if (entry.default_us > 0) object["default_us"] = json_number(entry.default_us);
  if (entry.budget_seconds > 0) object["budget_seconds"] = json_number(entry.budget_seconds);
  if (entry.exhaustive) object["exhaustive"] = true;
  object["compiler"] = entry.compiler;
  object["kernel_version"] = entry.kernel_version;
  object["date"] = entry.date;
  if (entry.unknown_fields.empty()) return object;
  // Appended, since inserting by name searches all the members each time.
  const Json unknown = Json::parse(entry.unknown_fields);
  for (const auto& [member, value] : unknown.items())
    object.get_ref<OrderedJson::object_t&>().emplace_back(member, value);
  return object;
}

std::string entry_json(const Entry& entry) { return spaced_json(entry_object(entry)); }

std::optional<std::string> why_unreadable_schema(const Json& object) {
  if (!object.contains("schema_version")) return std::nullopt;
  const auto version = whole_number(object["schema_version"]);
  if (!version || *version < 1) {
    return fmt::format("\"schema_version\" is {}, not a whole number from 1",
                       excerpt(json_text(object["schema_version"])));
  }
  if (*version <= kSchemaVersion) return std::nullopt;
  return fmt::format("its schema version {} is newer than this release reads ({}); upgrade fp4jit", *version,
                     kSchemaVersion);
}

std::string miss_json(const Key& key) {
  OrderedJson object = key_object(key);
  object["schema_version"] = kSchemaVersion;
  return spaced_json(object);
}

Entry read_entry(const Json& object) {
  Fields fields(object);
  return {.key = read_key(fields),
          .config = parse_config(fields.text("config")),
          .us = fields.time("us"),
          .source = read_source(fields.text("source")),
          .default_us = fields.has("default_us") ? fields.time("default_us") : 0,
          .budget_seconds = fields.has("budget_seconds") ? fields.time("budget_seconds") : 0,
          .exhaustive = fields.has("exhaustive") && fields.flag("exhaustive"),
          .compiler = fields.optional_text("compiler"),
          .kernel_version = fields.optional_text("kernel_version"),
          .date = fields.optional_text("date"),
          .unknown_fields = fields.unread()};
}

}  // namespace fp4jit
