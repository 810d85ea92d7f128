#include <algorithm>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "core/layouts.hpp"
#include "core/problem_fields.hpp"
#include "db/entry_json.hpp"
#include "entries.hpp"
#include "os/environment.hpp"
#include "os/files.hpp"
#include "os/paths.hpp"
#include "support/test.hpp"

using namespace fp4jit;
using namespace fp4jit::test;

namespace {

std::filesystem::path schema_file() { return shipped_database_dir() / "schema.json"; }

OrderedJson schema() { return OrderedJson::parse(read_file(schema_file(), kMaxTextBytes)); }

// A problem for each op that files name.
std::vector<Problem> problem_of_each_op() {
  std::vector<Problem> problems;
  for (const Op op : Names<Op>::all()) {
    const Problem dense = canonical({.op = op, .m = 1, .n = 256, .k = 1024});
    problems.push_back(dense);
    for (const Grouping grouping : Names<Grouping>::all()) {
      Problem& problem = problems.emplace_back(dense);
      problem.grouping = grouping;
      if (grouping != Grouping::moe_down) problem.activation = Activation::silu;
      if (is_grouped(problem)) problem.experts = 8;
      if (is_routed(problem)) problem.topk = 2;
    }
  }
  for (std::size_t index = 0, exact = problems.size(); index < exact; ++index) {
    if (problems[index].op == Op::mxfp4) problems.emplace_back(Problem(problems[index])).accumulate = Accumulate::fast;
  }
  return problems;
}

}  // namespace

TEST_CASE("the JSON Schema follows the table of fields", "[schema]") {
  OrderedJson wanted = schema();
  for_each_field([&](const auto& field) {
    OrderedJson& rule = wanted["$defs"]["entry"]["properties"][std::string(field.name)];
    std::vector<std::string_view> spellings = spellings_of(field);
    std::erase(spellings, name_of(Layout::native));  // an alias, which is never stored
    rule.update(spellings.empty() ? OrderedJson{{"type", "integer"}} : OrderedJson{{"enum", spellings}});
    if (!field.counts_where.empty()) rule["description"] = "Counts only where " + std::string(field.counts_where);
  });
  OrderedJson& rules = wanted["$defs"]["entry"]["properties"];
  rules["op"]["enum"].clear();
  for (const Problem& problem : problem_of_each_op()) rules["op"]["enum"].push_back(stored_op(problem));
  rules["op"]["description"] =
      "A suffix names the grouping, or else says that there is an activation. Fast sums add /fast";
  rules["experts"].update({{"minimum", 0}, {"maximum", kMaxExperts}});
  rules["topk"].update({{"minimum", 0}, {"maximum", kMaxTopK}});
  if (environment("FP4JIT_UPDATE_SCHEMA")) write_atomically(schema_file(), wanted.dump(2) + "\n");
  INFO("FP4JIT_UPDATE_SCHEMA=1 test_db '[schema]' brings the file up to date");
  CHECK(schema() == wanted);
}

TEST_CASE("the JSON Schema lists what is written, and requires what the reader requires", "[schema]") {
  const Json rules = schema()["$defs"]["entry"];
  Entry full = entry_for(problem_at(1));
  full.exhaustive = true;
  const Json entry = Json::parse(entry_json(full));
  std::size_t left_out = 0;
  for_each_field([&](const auto& field) { left_out += field.is_stored(full.key.problem) ? 0 : 1; });
  CHECK(rules["properties"].size() == entry.size() + left_out);
  for (const auto& [field, value] : entry.items()) {
    INFO(field);
    REQUIRE(rules["properties"].contains(field));
    Json without = entry;
    without.erase(field);
    if (std::ranges::count(rules["required"], Json(field)) == 0) {
      CHECK_NOTHROW(read_entry(without));
    } else {
      CHECK_THROWS_WITH(read_entry(without), Catch::Contains(field));
    }
  }
  CHECK(schema()["properties"]["schema_version"]["const"] == kSchemaVersion);
}

TEST_CASE("the reader knows every spelling in the JSON Schema", "[schema]") {
  const Json rules = schema()["$defs"]["entry"]["properties"];
  for (const auto& [field, rule] : rules.items()) {
    for (const Json& name : rule.value("enum", Json::array())) {
      const auto is_read_in = [&, &field = field](const Problem& problem) {
        Json entry = Json::parse(entry_json(entry_for(problem)));
        entry[field] = name;
        if (field.starts_with("b_") && is_pair(parse_name<Layout>(name.get<std::string>()))) {
          entry["b_layout"] = entry["b_scale_layout"] = name;
        }
        return Database::parse(Json{{"schema_version", 1}, {"entries", {entry}}}.dump(), "f").warnings().empty();
      };
      INFO(field << " " << name);
      CHECK(std::ranges::any_of(problem_of_each_op(), is_read_in));
    }
  }
}

TEST_CASE("an entry with experts, an activation or fast sums has an op of its own, which must agree with its fields") {
  for (const Problem& problem : problem_of_each_op()) {
    Json entry = Json::parse(entry_json(entry_for(problem)));
    INFO(entry);
    CHECK(read_entry(entry).key.problem == problem);
    const std::string plain(name_of(problem.op));
    const bool is_new =
        is_grouped(problem) || problem.activation != Activation::none || problem.accumulate == Accumulate::fast;
    CHECK((entry["op"] != plain) == is_new);
    CHECK((entry.contains("activation") || entry.contains("grouping") || entry.contains("accumulate")) == is_new);
    for (const std::string& other : {is_new ? plain : plain + "/activated", plain + "/sparse"}) {
      entry["op"] = other;
      CHECK_THROWS_WITH(read_entry(entry), Catch::Contains("its op is '" + other + "'"));
    }
  }
}
