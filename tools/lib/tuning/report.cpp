#include "lib/tuning/report.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/text.hpp"
#include "core/problem_fields.hpp"
#include "db/entry_json.hpp"
#include "tune/rig.hpp"

namespace fp4jit {
namespace {

constexpr std::size_t kLongestErrorCell = 2000;

// One line, in quotes. A spreadsheet would run a cell that starts like a formula.
std::string csv_cell(std::string_view text) {
  const std::string line = excerpt(trim(text), kLongestErrorCell);
  std::string cell = line.find_first_of("=+-@") == 0 ? "\"'" : "\"";
  for (const char c : line) cell.append(c == '"' ? 2 : 1, c);
  return cell + '"';
}

bool is_winner(const TunedShape& shape, const Trial& trial) {
  return shape.result.winner && shape.result.winner->config == trial.config;
}

}  // namespace

std::string card_text(const DeviceInfo& device) {
  return fmt::format("{}{} ({})", device.simulated ? "simulated " : "", device.name, device.target.arch);
}

std::string speed_up_text(const TunedShape& shape) {
  const auto& winner = shape.result.winner;
  return winner && winner->default_us != 0 ? fmt::format("{:.2f}x", winner->default_us / winner->us) : "-";
}

std::string roofline_text(const TunedShape& shape) {
  const auto& winner = shape.result.winner;
  return winner ? fmt::format("{:.0f}%", 100 * roofline_us(shape.problem, shape.device.target) / winner->us) : "-";
}

std::string trials_csv(std::span<const TunedShape> shapes) {
  // A field has a column if any of the problems stores it.
  const auto field_cells = [&](const auto& cell_of) {
    std::string cells;
    for_each_field([&](const auto& field) {
      const auto stores = [&](const TunedShape& shape) { return field.is_stored(shape.problem); };
      if (field.always_stored || std::ranges::any_of(shapes, stores)) cells.append(cell_of(field)).append(",");
    });
    return cells;
  };
  std::string text = field_cells([](const auto& field) { return field.name; }) +
                     "arch,device,compute_units,config,outcome,us,source,finalist,winner,error,memory_gb_per_s\n";
  for (const TunedShape& shape : shapes) {
    const auto cell_of = [&](const auto& field) {
      return field.name == "op" ? stored_op(shape.problem) : value_text(field, shape.problem);
    };
    const std::string head = fmt::format("{}{},{},{}", field_cells(cell_of), shape.device.target.arch,
                                         csv_cell(shape.device.name), shape.device.target.compute_units);
    for (const Trial& trial : shape.result.trials) {
      const auto& [outcome, us, error] = trial.result;
      text += fmt::format("{},{},{},{},{},{:d},{:d},{},{:.0f}\n", head, csv_cell(to_string(trial.config)),
                          name_of(outcome), outcome == Outcome::ok ? fmt::format("{:.3f}", us) : "",
                          name_of(time_source_of(shape.device)), trial.finalist, is_winner(shape, trial),
                          csv_cell(error), shape.device.target.bytes_per_us / 1000);
    }
  }
  return text;
}

std::string trials_json(std::span<const TunedShape> shapes) {
  OrderedJson objects = OrderedJson::array();
  for (const TunedShape& shape : shapes) {
    for (const Trial& trial : shape.result.trials) {
      OrderedJson& object = objects.emplace_back(key_object(key_of(shape.problem, shape.device)));
      object["config"] = to_string(trial.config);
      object["outcome"] = name_of(trial.result.outcome);
      if (trial.result.outcome == Outcome::ok) {
        object["us"] = json_number(trial.result.us);
      } else {
        object["error"] = trial.result.error;
      }
      object["source"] = name_of(time_source_of(shape.device));
      object["finalist"] = trial.finalist;
      object["winner"] = is_winner(shape, trial);
    }
  }
  return spaced_json(objects, 1) + "\n";
}

}  // namespace fp4jit
