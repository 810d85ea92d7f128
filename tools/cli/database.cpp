#include "db/database.hpp"

#include <algorithm>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <set>

#include "base/error.hpp"
#include "codegen/generate.hpp"
#include "commands.hpp"
#include "core/problem.hpp"
#include "db/entry_json.hpp"
#include "db/lookup.hpp"
#include "os/files.hpp"
#include "output.hpp"

namespace fp4jit::cli {
namespace {

struct Findings {
  std::vector<std::string> faults;
  bool usable = true;
  std::size_t entries = 0;
  std::size_t outdated = 0;  // usable, but tuned for other kernels than this release's
};

// A pattern such as parts/* also matches the lock files.
std::vector<std::string> database_files(const std::vector<std::string>& names) {
  std::vector<std::string> files;
  for (const std::string& name : names) {
    std::error_code absent;
    if (name.ends_with(".lock") && std::filesystem::is_empty(name, absent)) continue;
    if (!is_folder(name)) {
      files.push_back(name);
      continue;
    }
    std::set<std::string> inside;
    for (const auto& file : std::filesystem::directory_iterator(name)) {
      if (file.path().extension() == ".json") inside.insert(file.path());
    }
    if (inside.empty()) reject("the folder {} holds no .json file; name a database", name);
    files.insert(files.end(), inside.begin(), inside.end());
  }
  if (files.empty()) reject("{} is a writer's lock; name its database", names.front());
  return files;
}

Findings examine(const std::string& file) {
  Database database;
  try {
    database = Database::read(file);
  } catch (const Error& error) {
    return {.faults = {error.what()}, .usable = false};
  }
  Findings findings{.faults = database.warnings(), .entries = database.entries().size()};
  std::map<std::string, std::string> versions;  // by architecture
  for (const auto& [key, entry] : database.entries()) {
    if (const auto why = why_stale(entry)) {
      findings.faults.push_back(fmt::format("{}: the entry for {} on {} is stale: {}", database.name(),
                                            describe(key.problem), key.device, *why));
      continue;
    }
    if (!versions.contains(key.arch)) versions[key.arch] = kernel_version(card_of(entry).target);
    if (entry.kernel_version != versions[key.arch]) ++findings.outdated;
  }
  return findings;
}

// Reads them all before anything is written.
Database read_merged(const std::vector<std::string>& files) {
  Database merged;
  for (const std::string& file : database_files(files)) {
    const Database part = Database::read(file);
    say_some(part.warnings());
    merged.merge(part);
  }
  return merged;
}

}  // namespace

int run_db_check(const DatabaseFlags& flags) {
  int status = kDone;
  OrderedJson objects = OrderedJson::array();
  for (const std::string& file : database_files(flags.files)) {
    const Findings findings = examine(file);
    if (!findings.faults.empty()) status = std::max<int>(status, findings.usable ? kFailed : kBadUsage);
    for (const std::string& fault : findings.faults) say(fault);
    if (flags.json) {
      objects.push_back({{"file", file},
                         {"usable", findings.usable},
                         {"entries", findings.entries},
                         {"outdated", findings.outdated},
                         {"faults", findings.faults}});
    } else if (!findings.usable) {
      print(fmt::format("{}: unusable\n", file));
    } else {
      print(fmt::format("{}: {} entries, {} faults, {} tuned for other kernel versions\n", file, findings.entries,
                        findings.faults.size(), findings.outdated));
    }
  }
  if (flags.json) print_json(objects);
  return status;
}

int run_db_show(const DatabaseFlags& flags) {
  const Database database = read_merged(flags.files);
  OrderedJson objects = OrderedJson::array();
  TextTable table({"device", "op", "shape", "fields", "us", "source", "date", "config"});
  for (const auto& [key, entry] : database.entries()) {
    if (flags.json) {
      objects.push_back(entry_object(entry));
    } else {
      table.add({key.device, stored_op(key.problem), shape_text(key.problem), fields_text(key.problem),
                 time_text(entry.us), std::string(name_of(entry.source)), entry.date.substr(0, entry.date.find('T')),
                 to_string(entry.config) + (why_stale(entry) ? " (stale)" : "")});
    }
  }
  print(flags.json ? spaced_json(objects, 1) + "\n" : table.text());
  return kDone;
}

int run_db_merge(const DatabaseFlags& flags) {
  const Database parts = read_merged(flags.files);
  std::size_t entries = 0;
  update_database(flags.out, [&](Database& database) {
    database.merge(parts);
    entries = database.entries().size();
  });
  print(flags.json ? spaced_json({{"file", flags.out}, {"entries", entries}}) + "\n"
                   : fmt::format("{}: {} entries\n", flags.out, entries));
  return kDone;
}

}  // namespace fp4jit::cli
