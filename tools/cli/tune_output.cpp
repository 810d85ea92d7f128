#include "tune_output.hpp"

#include <fmt/core.h>

#include <filesystem>
#include <map>
#include <nlohmann/json.hpp>

#include "base/text.hpp"
#include "core/names.hpp"
#include "core/problem.hpp"
#include "db/entry_json.hpp"
#include "db/lookup.hpp"
#include "os/files.hpp"
#include "output.hpp"
#include "subject.hpp"

namespace fp4jit::cli {
namespace {

constexpr std::size_t kLongestError = 300;

// ", 2 wrong, 1 hung", then the first failure of each kind.
std::string failures_text(const std::vector<Trial>& trials) {
  std::map<Outcome, std::vector<const Trial*>> failures;
  for (const Trial& trial : trials) {
    if (trial.result.outcome != Outcome::ok) failures[trial.result.outcome].push_back(&trial);
  }
  std::string counts;
  std::string examples;
  for (const auto& [outcome, failed] : failures) {
    counts += fmt::format(", {} {}", failed.size(), name_of(outcome));
    examples += fmt::format("\n  {}: {}: {}", name_of(outcome), to_string(failed.front()->config),
                            excerpt(failed.front()->result.error, kLongestError));
  }
  return counts + examples;
}

OrderedJson shape_json(const TunedShape& shape) {
  const TuneResult& result = shape.result;
  OrderedJson object = key_object(key_of(shape.problem, shape.device));
  object.update({{"config", nullptr}, {"us", nullptr}, {"source", name_of(time_source_of(shape.device))}});
  if (result.winner) {
    Entry known = *result.winner;
    known.unknown_fields.clear();
    object = entry_object(known);
  }
  object.update({{"resumed", shape.resumed},
                 {"tried", result.trials.size()},
                 {"variants", result.variants},
                 {"seconds", json_number(result.seconds)}});
  if (!shape.error.empty()) object["error"] = shape.error;
  return object;
}

OrderedJson layer_json(const TunedLayer& tuned, const DeviceInfo& device) {
  const auto& [up, down] = tuned.products;
  const bool timed = tuned.error.empty();
  OrderedJson object = subject_of(tuned.layer, device).key;
  object.update({{"config", timed ? OrderedJson(tuned.config) : OrderedJson()},
                 {"us", timed ? json_number(tuned.us) : OrderedJson()},
                 {"source", name_of(time_source_of(device))},
                 {"resumed", up.resumed && down.resumed},
                 {"tried", up.result.trials.size() + down.result.trials.size()},
                 {"variants", up.result.variants + down.result.variants},
                 {"seconds", json_number(up.result.seconds + down.result.seconds)}});
  if (!timed) object["error"] = tuned.error;
  object["products"] = OrderedJson::array({shape_json(up), shape_json(down)});
  return object;
}

std::vector<std::string> shape_row(const TunedShape& shape) {
  const auto& winner = shape.result.winner;
  return {stored_op(shape.problem),
          shape_text(shape.problem),
          winner ? time_text(winner->us) : "-",
          speed_up_text(shape),
          roofline_text(shape),
          std::to_string(shape.result.trials.size()),
          winner ? to_string(winner->config) : excerpt(shape.error)};
}

// The rows of its products, above it, have the configs.
std::vector<std::string> layer_row(const TunedLayer& tuned, const DeviceInfo& device) {
  const Subject subject = subject_of(tuned.layer, device);
  const bool timed = tuned.error.empty();
  return {subject.op,
          subject.shape,
          timed ? time_text(tuned.us) : "-",
          "-",
          roofline_share(subject, tuned.us),
          "-",
          timed ? "the two above" : excerpt(tuned.error)};
}

// Renames report.html to report.1.html, or to the first such name that is free.
void set_aside(const std::filesystem::path& file) {
  if (!std::filesystem::is_regular_file(std::filesystem::symlink_status(file))) return;
  std::filesystem::path kept = file;
  for (int number = 1; std::filesystem::exists(kept); ++number) {
    kept.replace_filename(fmt::format("{}.{}{}", file.stem().string(), number, file.extension().string()));
  }
  std::filesystem::rename(file, kept);
  say(fmt::format("the earlier run's {} is kept as {}", file.string(), kept.string()));
}

void write_trials(const TuneFlags& flags, const std::vector<TunedShape>& shapes, bool to_pipes) {
  const auto is_due = [&](const std::string& file) {
    std::error_code left_to_the_write;
    return !file.empty() && std::filesystem::is_other(std::filesystem::status(file, left_to_the_write)) == to_pipes;
  };
  if (is_due(flags.trials_file)) {
    const bool csv = lower_case(flags.trials_file).ends_with(".csv");
    write_atomically(flags.trials_file, csv ? trials_csv(shapes) : trials_json(shapes), Durability::unsynced);
  }
  if (is_due(flags.report_file)) write_atomically(flags.report_file, report_html(shapes), Durability::unsynced);
}

}  // namespace

std::string summary_of(const TunedShape& shape) {
  const TuneResult& result = shape.result;
  std::string text = describe(shape.problem) + ": ";
  text += shape.error.empty() && result.winner
              ? fmt::format("{} us {}", time_text(result.winner->us), name_of(result.winner->source))
              : shape.error;
  if (shape.resumed) return text + ", already in the database; --retune tunes it again";
  if (result.trials.empty()) return text;
  return text + fmt::format("; {} of {} variants in {:.1f} s{}", result.trials.size(), result.variants, result.seconds,
                            failures_text(result.trials));
}

void print_results(std::span<const TunedShape> shapes, const std::vector<TunedLayer>& layers, const DeviceInfo& device,
                   bool json) {
  OrderedJson objects = OrderedJson::array();
  TextTable table(
      {"op", "shape", time_heading(time_source_of(device)), "over default", "of roofline", "tried", "config"});
  for (const TunedShape& shape : shapes) {
    objects.push_back(shape_json(shape));
    table.add(shape_row(shape));
  }
  for (const TunedLayer& tuned : layers) {
    objects.push_back(layer_json(tuned, device));
    for (const TunedShape& product : tuned.products) table.add(shape_row(product));
    table.add(layer_row(tuned, device));
  }
  json ? print_json(objects) : print(card_text(device) + "\n" + table.text());
}

void set_trial_files_aside(const TuneFlags& flags) {
  for (const std::string& file : {flags.trials_file, flags.report_file}) set_aside(file);
}

void rewrite_trial_files(const TuneFlags& flags, const std::vector<TunedShape>& shapes) {
  write_trials(flags, shapes, false);
}

void write_trial_pipes(const TuneFlags& flags, const std::vector<TunedShape>& shapes) {
  write_trials(flags, shapes, true);
}

}  // namespace fp4jit::cli
