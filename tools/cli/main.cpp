// The command line's grammar. Only this file includes CLI11, which is slow to compile.
#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <algorithm>
#include <cstdio>
#include <functional>

#include "commands.hpp"
#include "lib/tuning/child_runner.hpp"
#include "os/own_process.hpp"
#include "output.hpp"
#include "tune/tuner.hpp"

namespace fp4jit::cli {
namespace {

// The command that parsing selected.
using Action = std::function<int()>;

template <typename Flags>
std::pair<CLI::App&, Flags&> add_command(CLI::App& parent, Action& action, int (*run)(const Flags&), const char* name,
                                         const char* about) {
  const auto flags = std::make_shared<Flags>();
  CLI::App& command = *parent.add_subcommand(name, about);
  command.callback([&action, run, flags] { action = [run, flags] { return run(*flags); }; });
  return {command, *flags};
}

void add_fields(CLI::App& command, GivenFields& fields) {
  for (const Setting& setting : settings()) {
    std::string flag = "--" + std::string(setting.name);
    std::ranges::replace(flag, '_', '-');
    const auto set = [&fields, &setting](const std::string& value) { read_setting(fields, setting.name, value); };
    command.add_option_function<std::string>(
        flag, set, std::string(setting.help) + (setting.values.empty() ? "" : ": " + setting.values));
  }
}

void add_problems(CLI::App& command, ProblemFlags& flags) {
  command.add_option("--shape", flags.shapes, "MxNxK or MxNxKxL; repeatable");
  command.add_option("--shapes", flags.shape_files,
                     "A CSV file, server log, miss log or database; - is standard input");
  command.add_option("--moe", flags.layers, "TxHxI: a layer of experts, with --experts and --topk; repeatable");
  CLI::Option* model = command.add_option("--model", flags.model, "A Hugging Face config.json, or its folder");
  ModelOptions& options = flags.model_options;
  const auto set_engine = [&options](const std::string& name) { options.engine = parse_engine(name); };
  CLI::Option* engine = command
                            .add_option_function<std::string>(
                                "--engine", set_engine,
                                "Follow the model's quantisation, and give what this engine calls: vllm, transformers")
                            ->needs(model);
  command.add_option("--tp", options.tensor_parallel, "The model's tensor-parallel degree")->needs(model);
  command.add_option("--ep", options.expert_parallel, "The number of vLLM's ranks that share whole experts")
      ->needs(engine);
  command
      .add_flag("--fp8-activations", options.fp8_activations,
                "As the loaders' option: weight-only MXFP4 layers take the op mxfp4-w4a8")
      ->needs(engine);
  command.add_option("--m", options.batch_sizes, "The model's values of M")
      ->delimiter(',')
      ->needs(model)
      ->capture_default_str();
  add_fields(command, flags.fields);
}

constexpr const char* kAboutDevice = "auto, sim, hip:N or cuda:N";
constexpr const char* kAboutJson = "Print JSON";
constexpr const char* kAboutDatabases = "A database or bundle, ahead of FP4JIT_DB and the shipped ones; repeatable";

void add_devices(CLI::App& app, Action& action) {
  auto [command, flags] = add_command(app, action, run_devices, "devices", "List the GPUs and the simulator");
  command.add_option("--device", flags.device, kAboutDevice);
  command.add_flag("--self-test", flags.self_test, "Check the compiler and the device on small products");
  command.add_flag("--json", flags.json, kAboutJson);
}

void add_tune(CLI::App& app, Action& action) {
  auto [command, flags] = add_command(app, action, run_tune, "tune", "Find and store each problem's fastest variant");
  add_problems(command, flags.problems);
  command.add_option("--db", flags.database, "The database to add to")->required();
  command.add_option("--device", flags.devices, "auto (every GPU), sim, hip:N or cuda:N; repeatable")->delimiter(',');
  flags.budget_seconds = kDefaultBudgetSeconds;
  CLI::Option* budget =
      command.add_option("--budget", flags.budget_seconds, "Seconds per shape; a layer has two")->capture_default_str();
  command.add_flag("--exhaustive", flags.exhaustive, "Try every variant")->excludes(budget);
  command.add_flag("--retune", flags.retune, "Also tune the shapes that the database already holds");
  command.add_option("--config", flags.configs, "Try only this variant; repeatable");
  command.add_option("--family", flags.families, "Search only this kernel family; repeatable")->delimiter(',');
  command.add_option("--shard", flags.shard, "I/N: every Nth shape; taken from a Slurm job array by default");
  command.add_option("--jobs", flags.jobs, "Compiles at once; one per core by default");
  command.add_option("--timeout", flags.timeout_seconds, "Seconds after which a variant counts as hung");
  command.add_option("--trials", flags.trials_file, "Write every variant's outcome to this .csv or .json file");
  command.add_option("--report", flags.report_file, "Write a page with a plot of every variant to this HTML file");
  command.add_flag("--json", flags.json, kAboutJson);
}

void add_bench(CLI::App& app, Action& action) {
  auto [command, flags] = add_command(app, action, run_bench, "bench", "Check each problem's result, then time it");
  add_problems(command, flags.problems);
  command.add_option("--db", flags.databases, kAboutDatabases);
  command.add_option("--config", flags.configs, "Use this variant, or \"UP + DOWN\" for a layer; repeatable");
  command.add_option("--device", flags.device, kAboutDevice);
  auto* aiter = command.add_option("--aiter", flags.aiter_folder, "Also run the gfx950 kernels in this aiter folder");
  command.add_option("--aiter-kernel", flags.aiter_kernel, "Its file name without .co; default: the fastest")
      ->needs(aiter);
  command.add_flag("--aiter-only", flags.aiter_only, "Leave fp4jit's own kernels out")->needs(aiter);
  command.add_flag("--check-only", flags.check_only, "Make one call and time nothing, as under a sanitizer");
  command.add_flag("--json", flags.json, kAboutJson);
}

void add_explain(CLI::App& app, Action& action) {
  auto [command, flags] =
      add_command(app, action, run_explain, "explain", "Say which variant serves a problem and why");
  add_problems(command, flags.problems);
  command.add_option("--db", flags.databases, kAboutDatabases);
  CLI::Option* device = command.add_option("--device", flags.device, kAboutDevice);
  command.add_option("--arch", flags.arch, "Answer for this architecture's usual card")->excludes(device);
  command.add_flag("--variants", flags.variants, "Also list the variants that the tuner chooses from");
  command.add_flag("--json", flags.json, kAboutJson);
}

void add_emit(CLI::App& app, Action& action) {
  auto [command, flags] = add_command(app, action, run_emit, "emit", "Print a variant's self-contained source");
  add_problems(command, flags.problems);
  command.add_option("--arch", flags.arch, "gfx950 or sm_90, for example")->required();
  command.add_option("--config", flags.config, "The variant; by default the one that `explain` names");
  command.add_option("--db", flags.databases, kAboutDatabases);
}

void add_precompile(CLI::App& app, Action& action) {
  auto [command, flags] =
      add_command(app, action, run_precompile, "precompile", "Write a bundle for machines that have no compiler");
  command.add_option("--db", flags.databases, "The database whose entries to compile; repeatable")->required();
  command.add_option("--arch", flags.arch, "gfx950 or sm_90, for example")->required();
  command.add_option("--out", flags.folder, "The bundle's folder")->required();
  command.add_flag("--json", flags.json, kAboutJson);
}

void add_run(CLI::App& app, Action& action) {
  auto [command, flags] = add_command(app, action, run_product, "run", "Multiply tensors from .npy files");
  command.add_option("--shape", flags.shape, "MxNxK or MxNxKxL")->required();
  add_fields(command, flags.fields);
  command.add_option("--a", flags.a, "Activations: uint16 (bf16), float16 or uint8 (FP4 or FP8)")->required();
  command.add_option("--a-scale", flags.a_scale, "Their scales, if they are FP4 or FP8");
  command.add_option("--a-global-scale", flags.a_global_scale,
                     "The scale under which nvfp4 or the rule static quantises A");
  command.add_option("--b", flags.b, "FP4 weights")->required();
  command.add_option("--b-scale", flags.b_scale, "Their scales")->required();
  command.add_option("--alpha", flags.alpha, "A factor on the product");
  command.add_option("--bias", flags.bias, "N values to add");
  command.add_option("--limit", flags.limit, "Caps the results before the activation");
  command.add_option("--out", flags.out, "The result")->required();
  command.add_option("--config", flags.config, "Use this variant");
  command.add_option("--db", flags.databases, kAboutDatabases);
  command.add_option("--device", flags.device, kAboutDevice);
  command.add_flag("--json", flags.json, kAboutJson);
}

void add_quantize(CLI::App& app, Action& action) {
  auto [command, flags] = add_command(app, action, run_quantize, "quantize", "Quantise a tensor in a .npy file");
  command.alias("quantise");
  command.add_option("--format", flags.format, "mxfp4, nvfp4 or fp8")->required();
  command.add_option("--rule", flags.rule,
                     "mxfp4: even (the default), floor, rceil, ceil; nvfp4: modelopt, vllm; "
                     "fp8: token (the default), static, rceil, floor");
  command.add_option("--global-scale", flags.global_scale,
                     "nvfp4: g in value = code * scale * g; by default amax/2688. "
                     "The rule static: the scale; by default amax/448");
  command.add_option("--layout", flags.layout, "Of the codes, by default plain: " + find_setting("b_layout")->values);
  command.add_option("--scale-layout", flags.scale_layout,
                     "Of the scales, by default plain: " + find_setting("scale_layout")->values);
  command.add_option("--in", flags.in, "uint16 (bf16), float16 or float32")->required();
  command.add_option("--out", flags.out, "The codes; FP4 has two to a byte")->required();
  command.add_option("--out-scale", flags.out_scale, "The scales")->required();
  command.add_option("--device", flags.device, "auto, sim, hip:N or cuda:N; by default the host does it");
  command.add_flag("--json", flags.json, kAboutJson);
}

void add_database(CLI::App& app, Action& action) {
  CLI::App& group = *app.add_subcommand("db", "Check, show or merge tuning databases")->require_subcommand(1);
  const auto add = [&](int (*run)(const DatabaseFlags&), const char* name, const char* about) {
    const auto added = add_command(group, action, run, name, about);
    added.first.add_option("files", added.second.files, "Databases")->required();
    added.first.add_flag("--json", added.second.json, kAboutJson);
    return added;
  };
  add(run_db_check, "check", "Report bad and stale entries");
  add(run_db_show, "show", "List the entries");
  auto [merge, flags] = add(run_db_merge, "merge", "Join databases");
  merge.add_option("--out", flags.out, "The result; what it already holds is merged too")->required();
}

int parse_and_run(int count, char** arguments) {
  if (count == 2 && arguments[1] == std::string_view(kTrialServerCommand)) {
    serve_trials();
    return kDone;
  }
  CLI::App app("Generates, tunes and runs FP4 matrix products.", "fp4jit");
  app.set_version_flag("--version", FP4JIT_VERSION);
  Action action;
  for (const auto add :
       {add_devices, add_tune, add_bench, add_explain, add_emit, add_precompile, add_run, add_quantize, add_database}) {
    add(app, action);
  }
  app.require_subcommand(0, 1);
  try {
    app.parse(count, arguments);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? kDone : kBadUsage;
  }
  if (action) return action();
  std::fputs(app.help().c_str(), stderr);
  return kBadUsage;
}

}  // namespace
}  // namespace fp4jit::cli

int main(int count, char** arguments) {
  using namespace fp4jit;
  try {
    reserve_standard_streams();
    return cli::parse_and_run(count, arguments);
  } catch (const Error& error) {
    cli::say(error.what());
    return error.code() == ErrorCode::invalid_argument || error.code() == ErrorCode::bad_file ? cli::kBadUsage
                                                                                              : cli::kFailed;
  } catch (const std::bad_alloc&) {
    cli::say("the host has too little memory for this");
  } catch (const std::exception& error) {
    cli::say(error.what());
  }
  return cli::kFailed;
}
