// Layers of experts, their products, and grouped products. Most share one small layer's compiles.
#include "db/database.hpp"
#include "db/json.hpp"
#include "os/files.hpp"
#include "program.hpp"
#include "support/devices.hpp"
#include "support/processes.hpp"
#include "support/test.hpp"

using namespace fp4jit;
using namespace fp4jit::test;
using Catch::Contains;

namespace {

Words on_device() { return {"--device", device_id(), "--json"}; }

Words layer(const std::string& sizes = "5x128x64") {
  return Words{"--moe", sizes, "--experts", "4", "--topk", "2"} + on_device();
}

// So short that the heuristic's choice is all that is tried.
Words tune(const std::string& database) { return {"tune", "--db", database, "--budget", "0.001"}; }

std::string joined(const Json& up, const Json& down) { return up.get<std::string>() + " + " + down.get<std::string>(); }

void check_layer(const Json& object) {
  const auto wanted = R"({"op": "mxfp4/moe", "m": 5, "n": 128, "k": 64, "experts": 4, "topk": 2, "activation": "silu",
      "gate_layout": "interleaved"})"_json;
  for (const auto& [field, value] : wanted.items()) CHECK(object[field] == value);
  const Json& products = object["products"];
  REQUIRE(products.size() == 2);
  CHECK(products[0]["op"] == "mxfp4/moe-up");
  CHECK(products[1]["op"] == "mxfp4/moe-down");
  CHECK(object["config"] == joined(products[0]["config"], products[1]["config"]));
}

}  // namespace

TEST_CASE("a layer is tuned as two products, timed as a whole, and resumed") {
  const TemporaryFolder folder;
  const std::string database = folder / "db.json";
  const auto origin = [&] { return cli(Words{"explain", "--db", database} + layer()).json().at(0)["origin"]; };
  const Words up_alone{"--shape", "5x128x128", "--grouping", "moe-up", "--experts", "4", "--topk", "2"};
  CHECK(cli(tune(database) + up_alone + on_device()).json().at(0)["op"] == "mxfp4/moe-up");
  CHECK(origin() == "heuristic");

  const Json tuned =
      cli(tune(database) + layer() + Words{"--trials", folder / "t.csv", "--report", folder / "r.html"}).json();
  REQUIRE(tuned.size() == 1);
  check_layer(tuned[0]);
  CHECK(tuned[0]["resumed"] == false);
  CHECK(tuned[0]["products"][0]["resumed"] == true);
  CHECK(tuned[0]["us"] > 0);
  CHECK(Database::read(database).entries().size() == 2);
  CHECK(origin() == "exact");
  for (const char* file : {"t.csv", "r.html"})
    CHECK_THAT(read_file(folder / file, kMaxTextBytes), Contains("mxfp4/moe-down"));
  CHECK_THAT(cli({"db", "show", database}).out, Contains("mxfp4/moe-up") && Contains("mxfp4/moe-down"));
  CHECK(cli({"db", "check", database}).status == 0);
  CHECK(cli(tune(database) + layer()).json().at(0)["resumed"] == true);

  const Json timed = cli(Words{"bench", "--db", database} + layer()).json().at(0);
  check_layer(timed);
  CHECK(timed["outcome"] == "ok");
  CHECK(timed["config"] == tuned[0]["config"]);
  if (device().info().simulated) CHECK(timed["us"] == tuned[0]["us"]);
}

TEST_CASE("a shard takes a layer with both its products, and the flags for experts leave dense shapes alone") {
  const TemporaryFolder folder;
  const auto shard = [&](const char* part) {
    return cli(tune(folder / "db.json") + layer() + Words{"--shape", "4x64x512", "--shard", part}).json();
  };
  const Json second = shard("1/2");
  REQUIRE(second.size() == 1);
  check_layer(second[0]);
  CHECK(Database::read(folder / "db.json").entries().size() == 2);
  const Json both = cli(Words{"explain", "--shape", "4x64x512", "--activation", "gelu"} + layer()).json();
  CHECK(both.at(0)["op"] == "mxfp4");
  CHECK(both.at(1)["activation"] == "gelu");
}

TEST_CASE("a layer whose product has no winner has no time") {
  const TemporaryFolder folder;
  const ScopedVariable empty_cache("FP4JIT_CACHE_DIR", folder / "cache");
  const ScopedVariable no_compile("FP4JIT_NO_COMPILE", "1");
  const Ending ending = cli(tune(folder / "db.json") + layer());
  CHECK(ending.status == 1);
  const Json object = Json::parse(ending.out).at(0);
  CHECK(object["us"].is_null());
  CHECK_THAT(object["error"].get<std::string>(), Contains("mxfp4/moe-up"));
}

TEST_CASE("bench forces a layer's variants, and a product's alone") {
  const Json explained = cli(Words{"explain", "--variants"} + layer()).json().at(0);
  check_layer(explained);
  const Json& products = explained["products"];
  const auto another = [](const Json& product) {
    return product["variants"].at(product["variants"][0] == product["config"] ? 1 : 0);
  };
  const std::string config = joined(another(products[0]), another(products[1]));
  const Json forced = cli(Words{"bench", "--config", config} + layer()).json().at(0);
  check_layer(forced);
  CHECK(forced["config"] == config);
  CHECK(forced["us"] > 0);

  const TemporaryFolder folder;
  for (const Json& product : products) {
    write_atomically(folder / "product.json", product.dump());
    const Words shapes{"--shapes", folder / "product.json"};
    const Json alone = cli(Words{"bench", "--config", another(product)} + shapes + on_device()).json().at(0);
    CHECK(alone["op"] == product["op"]);
    CHECK(alone["config"] == another(product));
    CHECK(alone["us"] > 0);
    CHECK(load(device(), cli(Words{"emit", "--arch", product["arch"]} + shapes).out)->function("fp4jit_multiply", 0) !=
          nullptr);
  }
  write_atomically(folder / "layer.json", Json::array({explained}).dump());
  const Json reread = cli(Words{"explain", "--variants", "--shapes", folder / "layer.json"} + on_device()).json();
  CHECK(reread == products);
}

TEST_CASE("bench checks a layer that is too large for the simulator to run whole") {
  const Json checked = cli(Words{"bench", "--check-only"} + layer("600x128x64")).json().at(0);
  CHECK(checked["outcome"] == "ok");
  CHECK(checked["us"].is_null());
}

TEST_CASE("a sampled check of a second product converts all rows of the intermediate first") {
  const Words product{"--shape", "256x32x4096", "--grouping", "moe-down", "--experts", "4", "--topk", "2"};
  const Json checked =
      cli(Words{"bench", "--check-only", "--op", "mxfp4-w4a8", "--json"} + product + on_device()).json().at(0);
  CHECK(checked["outcome"] == "ok");
}

TEST_CASE("grouped and activated products are tuned and timed through their flags") {
  const auto [flags, op] = GENERATE(table<Words, std::string>({
      {{"--grouping", "offsets", "--experts", "3"}, "mxfp4/offsets"},
      {{"--grouping", "masked", "--experts", "3", "--activation", "relu2"}, "mxfp4/masked"},
      {{"--activation", "gelu"}, "mxfp4/activated"},
  }));
  const TemporaryFolder folder;
  const Words problem = Words{"--shape", "9x64x128"} + flags + on_device();
  const Json tuned = cli(tune(folder / "db.json") + problem).json().at(0);
  CHECK(tuned["op"] == op);
  CHECK(cli(Words{"explain", "--db", folder / "db.json"} + problem).json().at(0)["origin"] == "exact");
  CHECK(cli(Words{"bench"} + problem).json().at(0)["us"] > 0);
  CHECK(cli(Words{"bench", "--config", tuned["config"]} + problem).json().at(0)["us"] > 0);
}

TEST_CASE("a layer goes from the miss log to a bundle that serves it without a compiler") {
  const TemporaryFolder folder;
  {
    const ScopedVariable log("FP4JIT_MISS_LOG", folder / "misses");
    REQUIRE(cli(Words{"bench", "--check-only"} + layer()).status == 0);
  }
  const Json tuned = cli(tune(folder / "db.json") + Words{"--shapes", folder / "misses"} + on_device()).json();
  REQUIRE(tuned.size() == 2);
  CHECK(tuned[0]["m"] == 5);
  const Words bundle{"--db", folder / "db.json", "--arch", tuned[0]["arch"], "--out", folder / "bundle", "--json"};
  CHECK(cli(Words{"precompile"} + bundle).json()["entries"] == 2);

  const ScopedVariable empty_cache("FP4JIT_CACHE_DIR", folder / "cache");
  const ScopedVariable no_compile("FP4JIT_NO_COMPILE", "1");
  const Ending refused = cli(Words{"bench"} + layer());
  CHECK(refused.status == 1);
  CHECK_THAT(refused.errors, Contains("moe-up") && Contains("FP4JIT_NO_COMPILE"));
  const Json served = cli(Words{"bench", "--db", folder / "bundle"} + layer()).json().at(0);
  CHECK(served["config"] == joined(tuned[0]["config"], tuned[1]["config"]));
  // Fewer tokens take the nearest entries, and one token skips the sorting.
  CHECK(cli(Words{"bench", "--check-only", "--db", folder / "bundle"} + layer("1x128x64")).status == 0);
}
