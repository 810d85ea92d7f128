#include "dispatch/bundle.hpp"

#include <algorithm>
#include <set>
#include <tuple>

#include "base/error.hpp"
#include "base/hash.hpp"
#include "codegen/generate.hpp"
#include "codegen/utility.hpp"
#include "codegen/variants.hpp"
#include "core/layouts.hpp"
#include "core/problem.hpp"
#include "db/lookup.hpp"
#include "dispatch/parallel.hpp"
#include "fp4jit/fp4jit.hpp"
#include "jit/compiler.hpp"
#include "os/files.hpp"
#include "os/log.hpp"

namespace fp4jit {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kLongestManifest = 1 << 20;

fs::path manifest_in(const fs::path& folder, const Target& target) { return folder / (target.arch + ".manifest"); }

std::string manifest_start(const Target& target) {
  return fmt::format("fp4jit bundle 1\nkernels {}\n", kernel_version(target));
}

std::string source_of(const Entry& entry) {
  return generate_source(entry.key.problem, entry.config, card_of(entry).target);
}

// In order of precedence. What the bundle holds already comes last, since its code may be another release's.
std::vector<fs::path> files_to_serve(const BundleOptions& options, const Target& target) {
  std::vector<fs::path> files(options.databases.begin(), options.databases.end());
  for (fs::path& path : files) path = database_named_by(path, target);
  std::error_code absent;
  const fs::path bundled = database_in(options.folder, target);
  if (fs::exists(bundled, absent) && std::ranges::count(files, bundled) == 0) files.push_back(bundled);
  return files;
}

// Where two databases have one key, the earlier wins, as it does at dispatch.
Database entries_to_serve(const BundleOptions& options, const Target& target, std::vector<std::string>& skipped) {
  Database served;
  const std::vector<fs::path> files = files_to_serve(options, target);
  for (const std::string path : std::vector(files.rbegin(), files.rend())) {
    const Database database = Database::read(path);
    skipped.insert(skipped.end(), database.warnings().begin(), database.warnings().end());
    for (const auto& [key, entry] : database.entries()) {
      if (key.arch != target.arch) continue;
      if (const auto why = why_stale(entry)) {
        skipped.push_back(fmt::format("{}: the entry for {} is stale: {}", path, describe(key.problem), *why));
      } else {
        served.put(entry);
      }
    }
  }
  return served;
}

std::vector<Entry> one_entry_per_kernel(const Database& database) {
  std::set<std::string> sources;
  std::vector<Entry> entries;
  const auto add = [&](const Entry& entry) {
    if (sources.insert(digest({source_of(entry)})).second) entries.push_back(entry);
  };
  for (const auto& [key, entry] : database.entries()) {
    add(entry);
    if (const auto twin = for_host_layout(entry)) add(*twin);
  }
  return entries;
}

// What a model needs to get the entries' weights ready on the device: quantising and repacking them, and reading them.
std::vector<std::string> conversions_for(const Database& database) {
  std::set<std::tuple<Format, DType, Layout, Layout>> kinds;
  std::set<std::string> sources;
  for (const auto& [key, entry] : database.entries()) {
    const Problem& problem = key.problem;
    const DType values = is_unscaled(problem.a_dtype) ? problem.a_dtype : DType::bf16;
    if (problem.a_dtype == DType::fp8) sources.insert(fp8_quantiser_source(problem.k, values, problem.rule));
    kinds.emplace(format_of(problem.op), values, problem.b_layout, problem.b_scale_layout);
  }
  using enum Conversion::Kind;
  for (const auto& [format, values, codes, scales] : kinds) {
    const Rule rule = format == Format::mxfp4 ? Rule::even : Rule::modelopt;
    sources.insert(conversion_source({.kind = quantise, .format = format, .rule = rule, .value_dtype = values}));
    for (const Layout given : {Layout::plain, Layout::aiter}) {
      sources.insert(conversion_source({.kind = repack,
                                        .format = format,
                                        .input_codes = given,
                                        .input_scales = given,
                                        .output_codes = codes,
                                        .output_scales = scales}));
    }
    sources.insert(
        conversion_source({.kind = dequantise, .format = format, .input_codes = codes, .input_scales = scales}));
  }
  return {sources.begin(), sources.end()};
}

// Loading the code there makes the compiler export the disassembly that the simulator needs, so that a bundle can be
// tried with neither a compiler nor a GPU. A GPU needs none of it.
void export_listing(const CodeObject& code, const std::shared_ptr<Compiler>& compiler) {
  try {
    open_device("sim", compiler)->load(code);
  } catch (const Error& error) {
    log_info("the simulator will need hipRTC to run this bundle: {}", error.what());
  }
}

}  // namespace

fs::path database_named_by(const fs::path& path, const Target& target) {
  return is_folder(path) ? database_in(path, target) : path;
}

std::optional<std::string> why_bundle_stale(const fs::path& folder, const Target& target) {
  const auto manifest = read_file_if_present(manifest_in(folder, target), kLongestManifest);
  if (!manifest || manifest->starts_with(manifest_start(target))) return std::nullopt;
  return fmt::format(
      "the bundle {} is stale: another release made it, so its kernels must be compiled again; run `fp4jit precompile`",
      folder.native());
}

std::optional<Entry> for_host_layout(const Entry& entry) {
  if (!is_pair(entry.key.problem.b_layout)) return std::nullopt;
  Entry twin = entry;
  Problem& problem = twin.key.problem;
  problem.b_layout = problem.b_scale_layout = Layout::native;
  problem = resolve_layouts(problem);
  const Target target = card_of(entry).target;
  if (why_illegal(problem, twin.config, target)) twin.config = heuristic_config(problem, target);
  return twin;
}

BundleSummary precompile(const BundleOptions& options) {
  if (options.folder.empty()) reject("a bundle needs a folder to be written to");
  const Target target = target_for(options.arch);
  BundleSummary summary;
  const Database served = entries_to_serve(options, target, summary.skipped);
  if (served.entries().empty()) {
    reject("the databases have no usable entry for {}; tune for it first{}", target.arch,
           summary.skipped.empty() ? "" : " (" + summary.skipped.front() + ")");
  }

  const auto compiler = std::make_shared<Compiler>(CompilerOptions{.export_to = options.folder});
  const std::string identity = compiler->identity(target);
  const std::vector<Entry> kernels = one_entry_per_kernel(served);
  const std::vector<std::string> conversions = conversions_for(served);
  run_in_parallel(kernels.size() + conversions.size(), compiler->workers(), [&](std::size_t index) {
    const auto code = compiler->compile(
        index < kernels.size() ? source_of(kernels[index]) : conversions[index - kernels.size()], target);
    if (target.vendor == Vendor::amd) export_listing(*code, compiler);
  });

  // Last, so that an interrupted run promises no shape whose code is missing.
  update_database(database_in(options.folder, target), [&](Database& bundled) {
    for (const auto& [key, entry] : served.entries()) bundled.put(entry);
  });
  write_atomically(manifest_in(options.folder, target),
                   fmt::format("{}compiler {}\n", manifest_start(target), identity));
  summary.entries = served.entries().size();
  summary.kernels = kernels.size();
  return summary;
}

}  // namespace fp4jit
