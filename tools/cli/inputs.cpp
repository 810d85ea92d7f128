#include "inputs.hpp"

#include <algorithm>
#include <array>
#include <filesystem>
#include <map>
#include <set>

#include "base/error.hpp"
#include "core/problem.hpp"
#include "db/json.hpp"
#include "jit/compiler.hpp"
#include "os/environment.hpp"
#include "os/files.hpp"
#include "output.hpp"

namespace fp4jit::cli {
namespace {

std::vector<Problem> problems_of(const ShapeList& list, const GivenFields& fields, const Target& target) {
  std::vector<Problem> problems;
  std::vector<std::string> skipped;
  for (const Shape& shape : list.shapes) {
    try {
      problems.push_back(make_problem(shape, fields, &target));
    } catch (const Error& error) {
      if (!shape.generated) throw;
      skipped.push_back(fmt::format("skipped {}", error.what()));
    }
  }
  std::ranges::for_each(list.notes, say);
  say_some(skipped);
  if (problems.empty()) reject("no shape of that file can be computed");
  return problems;
}

ModelShapes read_model(const ProblemFlags& flags) {
  const std::vector<std::int64_t>& batch_sizes = flags.model_options.batch_sizes;
  if (batch_sizes.empty() || std::ranges::min(batch_sizes) < 0) reject("--m takes values of M, as in --m 1,16,256");
  const std::string file = model_file(flags);
  const auto read_modelopt = [&] {
    const std::string beside = modelopt_file(flags);
    return beside.empty() ? std::nullopt : read_file_if_present(beside, kMaxTextBytes);
  };
  ModelShapes model =
      parse_model({file, read_file(file, kMaxTextBytes), read_modelopt}, flags.model_options, flags.fields);
  std::ranges::for_each(model.notes, say);
  return model;
}

// A user cannot edit a layer out of a model, so one that FP4 cannot hold does not stop the others.
Work work_of_model(const ModelShapes& model, const GivenFields& fields, const GivenFields& layer_fields,
                   const Target& target) {
  Work work;
  std::map<std::string, std::string> refusals;  // by layer
  const auto add = [&](const std::vector<Shape>& shapes, auto& problems, const auto& make) {
    for (const Shape& shape : shapes) {
      try {
        problems.push_back(make(shape));
      } catch (const Error& error) {
        refusals.emplace(shape.origin, error.what());
      }
    }
  };
  add(model.shapes, work.problems, [&](const Shape& shape) { return make_problem(shape, fields, &target); });
  add(model.layers, work.layers, [&](const Shape& shape) { return make_layer(shape, layer_fields, &target); });
  if (work.size() == 0) reject("{}", refusals.begin()->second);
  for (const auto& [layer, why] : refusals) say("skipped " + why);
  return work;
}

// Beside layers of experts, the flags that describe experts are theirs alone.
GivenFields without_fields_of_layers(const GivenFields& given) {
  constexpr std::array<std::string_view, 4> kOfLayers{"experts", "topk", "activation", "gate_layout"};
  const Problem values = given.over({});
  GivenFields fields;
  for_each_field([&](const auto& field) {
    if (!given.has(field) || std::ranges::count(kOfLayers, field.name) != 0) return;
    read_setting(fields, field.name, value_text(field, values));
  });
  return fields;
}

bool is_same_file(const std::string& left, const std::string& right) {
  std::error_code absent;
  if (left.empty() || right.empty() || std::filesystem::is_character_file(left, absent)) return false;
  const auto resolved = [](const std::string& file) {
    std::error_code error;
    const auto path = std::filesystem::weakly_canonical(std::filesystem::absolute(file), error);
    return error ? std::filesystem::path(file) : path;
  };
  return resolved(left) == resolved(right);
}

}  // namespace

std::string model_file(const ProblemFlags& flags) {
  const std::filesystem::path path = flags.model;
  return is_folder(path) ? path / "config.json" : path;
}

std::string modelopt_file(const ProblemFlags& flags) {
  std::filesystem::path path = model_file(flags);
  return path.filename() == "config.json" ? path.replace_filename(kModelOptFile).string() : "";
}

Work read_work(const ProblemFlags& flags, const Target& target) {
  Work work;
  const auto add_layer = [&](const MoeProblem& layer) {
    if (std::ranges::count(work.layers, layer) == 0) work.layers.push_back(layer);
  };
  for (const std::string& text : flags.layers) add_layer(make_layer(text, flags.fields, &target));
  std::set<Problem> seen;
  const auto add = [&](const std::vector<Problem>& more) {
    for (const Problem& problem : more) {
      if (seen.insert(problem).second) work.problems.push_back(problem);
    }
  };
  const ModelShapes model = flags.model.empty() ? ModelShapes() : read_model(flags);
  const bool has_layers = !flags.layers.empty() || !model.layers.empty();
  const GivenFields fields = has_layers ? without_fields_of_layers(flags.fields) : flags.fields;
  for (const std::string& text : flags.shapes) add({make_problem(parse_shape(text), fields, &target)});
  for (const std::string& file : flags.shape_files) {
    add(problems_of(parse_shapes(read_file(file == "-" ? "/dev/stdin" : file, kMaxLogBytes), file), fields, target));
  }
  if (!flags.model.empty()) {
    const Work more = work_of_model(model, fields, flags.layers.empty() ? flags.fields : fields, target);
    add(more.problems);
    std::ranges::for_each(more.layers, add_layer);
  }
  if (work.size() == 0) {
    reject("no problem is given; use --shape MxNxK, --shapes FILE, --model config.json or --moe TxHxI");
  }
  const auto gated = [](const auto& problem) { return is_gated(problem.activation); };
  if (flags.fields.over({}).gate_layout != Problem{}.gate_layout && std::ranges::none_of(work.problems, gated) &&
      std::ranges::none_of(work.layers, gated)) {
    reject("--gate-layout means nothing without a gated --activation, such as silu");
  }
  return work;
}

Work read_nonempty_work(const ProblemFlags& flags, const Target& target) {
  Work work = read_work(flags, target);
  const auto empty = std::erase_if(work.problems, [](const Problem& problem) { return problem.m == 0; }) +
                     std::erase_if(work.layers, [](const MoeProblem& layer) { return layer.tokens == 0; });
  if (work.size() == 0) reject("with M = 0 nothing is launched, so there is nothing to time");
  if (empty != 0) say(fmt::format("skipped {} with M = 0, for which nothing is launched", empty));
  return work;
}

std::vector<DeviceInfo> find_devices(const std::string& id) {
  if (id != "auto") {
    const auto compiler = std::make_shared<Compiler>();
    return {open_device(id, compiler)->info()};
  }
  std::vector<DeviceInfo> devices = list_devices();
  if (devices.empty()) fail(ErrorCode::unsupported, "there is no GPU, and this installation has no simulator");
  const DeviceInfo first = devices.front();
  if (first.simulated) {
    say("no GPU was found, so this uses the gfx950 simulator; its times are estimates");
    return {first};
  }
  std::erase_if(devices, [&](const DeviceInfo& device) { return key_of({}, device) != key_of({}, first); });
  return devices;
}

// Some of a card's limits are known only once it is open.
DeviceInfo find_device(const std::string& id) {
  return find_devices(id == "auto" ? find_devices(id).front().id : id).front();
}

DeviceInfo usual_card(const std::string& arch) {
  try {
    return {.target = target_for(arch)};
  } catch (const Error& error) {
    reject("{}", error.what());
  }
}

void require_distinct_files(std::vector<std::string> inputs, const std::vector<std::string>& outputs) {
  std::ranges::move(environment_list("FP4JIT_DB"), std::back_inserter(inputs));
  for (const std::string& output : outputs) {
    if (std::ranges::any_of(inputs, [&](const std::string& input) { return is_same_file(input, output); })) {
      reject("{} is named twice and would be overwritten; give each output a file of its own", output);
    }
    inputs.push_back(output);
  }
}

Options handle_options(const std::vector<std::string>& databases) {
  for (const std::string& path : databases) {
    // Where the path cannot be examined, reading it gives the cause.
    std::error_code error;
    if (!std::filesystem::exists(path, error) && !error)
      fail(ErrorCode::bad_file, "{}: there is no such database", path);
  }
  return {.databases = databases};
}

Handle open_handle(const std::string& device, const std::vector<std::string>& databases) {
  Options options = handle_options(databases);
  options.device = device == "auto" ? find_devices(device).front().id : device;
  return Handle(options);
}

}  // namespace fp4jit::cli
