// The commands that need no device: explain, emit and precompile.
#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "codegen/generate.hpp"
#include "codegen/variants.hpp"
#include "commands.hpp"
#include "core/experts.hpp"
#include "core/names.hpp"
#include "db/entry_json.hpp"
#include "db/lookup.hpp"
#include "dispatch/databases.hpp"
#include "dispatch/layers.hpp"
#include "inputs.hpp"
#include "output.hpp"
#include "subject.hpp"

namespace fp4jit::cli {
namespace {

std::vector<std::string> variant_names(const Problem& problem, const Target& target) {
  std::vector<std::string> names;
  for (const Config& config : candidates(problem, target)) names.push_back(to_string(config));
  return names;
}

// An answer in both of its forms.
struct Answer {
  Explanation explanation;
  OrderedJson object;
  std::string text;
};

Answer answer_of(const Subject& subject, const Explanation& explanation, const DeviceInfo& device) {
  const auto& [config, origin, reason] = explanation;
  Answer answer{explanation, subject.key,
                fmt::format("{} {} on {}\n  config  {}\n  origin  {}: {}\n", subject.name, subject.fields,
                            device.target.arch, config, name_of(origin), reason)};
  answer.object.update({{"config", config}, {"origin", name_of(origin)}, {"reason", reason}});
  return answer;
}

struct Explainer {
  const DeviceInfo& device;
  std::vector<Database> databases;
  bool with_variants;

  [[nodiscard]] Answer explain(const Problem& problem) const {
    const Choice choice = choose_config(databases, problem, device);
    say_some(choice.stale);
    Answer answer =
        answer_of(subject_of(problem, device), {to_string(choice.config), choice.origin, reason_for(choice)}, device);
    if (choice.entry) {
      answer.object["database"] = choice.database;
      answer.object["entry"] = entry_object(*choice.entry);
    }
    const auto variants = with_variants ? variant_names(problem, device.target) : std::vector<std::string>{};
    if (variants.empty()) return answer;
    answer.object["variants"] = variants;
    answer.text += fmt::format("  {} variants, in the cost model's order:\n", variants.size());
    for (const std::string& variant : variants) answer.text += fmt::format("    {}\n", variant);
    return answer;
  }

  [[nodiscard]] Answer explain(const MoeProblem& layer) const {
    const Layer products = products_of(layer);
    const Answer up = explain(products.up);
    const Answer down = explain(products.down);
    Answer answer = answer_of(subject_of(layer, device), joined_explanations(up.explanation, down.explanation), device);
    answer.object["products"] = OrderedJson::array({up.object, down.object});
    if (with_variants) answer.text += up.text + down.text;
    return answer;
  }
};

}  // namespace

int run_explain(const ExplainFlags& flags) {
  const DeviceInfo device = flags.arch.empty() ? find_device(flags.device) : usual_card(flags.arch);
  const Work work = read_work(flags.problems, device.target);
  const Explainer explainer{device, load_databases(handle_options(flags.databases), device.target), flags.variants};
  OrderedJson objects = OrderedJson::array();
  const auto show = [&](const Answer& answer) {
    flags.json ? objects.push_back(answer.object) : print(printable(answer.text));
  };
  for (const Problem& problem : work.problems) show(explainer.explain(problem));
  for (const MoeProblem& layer : work.layers) show(explainer.explain(layer));
  if (flags.json) print_json(objects);
  return kDone;
}

int run_emit(const EmitFlags& flags) {
  const DeviceInfo card = usual_card(flags.arch);
  const auto [problems, layers] = read_work(flags.problems, card.target);
  if (!layers.empty()) {
    const auto [up, down] = products_of(layers.front());
    reject(
        "a layer has two sources; in place of --moe, give --shape {} --grouping moe-up, or --shape {} --grouping "
        "moe-down without an activation",
        shape_text(up), shape_text(down));
  }
  if (problems.size() != 1) {
    reject("{} problems are given, but their kernels' names would clash in one source; emit one at a time",
           problems.size());
  }
  const Config config =
      flags.config.empty()
          ? choose_config(load_databases(handle_options(flags.databases), card.target), problems.front(), card).config
          : parse_config(flags.config);
  print(generate_source(problems.front(), config, card.target, Detail::commented));
  return kDone;
}

int run_precompile(const PrecompileFlags& flags) {
  const BundleSummary bundle =
      precompile({handle_options(flags.databases).databases, usual_card(flags.arch).target.arch, flags.folder});
  say_some(bundle.skipped);
  const OrderedJson object{
      {"entries", bundle.entries}, {"kernels", bundle.kernels}, {"skipped", bundle.skipped.size()}};
  print(flags.json ? spaced_json(object) + "\n"
                   : fmt::format("{} kernels serve {} entries; name {} in FP4JIT_DB to use them\n", bundle.kernels,
                                 bundle.entries, flags.folder));
  return kDone;
}

}  // namespace fp4jit::cli
