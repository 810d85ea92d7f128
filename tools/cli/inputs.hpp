// From flags to problems, devices and handles.
#pragma once

#include <string>
#include <vector>

#include "commands.hpp"
#include "device/device.hpp"
#include "fp4jit/fp4jit.hpp"

namespace fp4jit::cli {

// The file that --model names, itself or by its folder.
std::string model_file(const ProblemFlags& flags);
// Where ModelOpt's file would lie beside it. Empty if that is no checkpoint's config.json.
std::string modelopt_file(const ProblemFlags& flags);

// In the order given, each once.
struct Work {
  std::vector<Problem> problems;
  std::vector<MoeProblem> layers;

  [[nodiscard]] std::size_t size() const { return problems.size() + layers.size(); }
};

// Never empty. The target decides what `native` stands for.
Work read_work(const ProblemFlags& flags, const Target& target);

// The same without those of M = 0, which a server's log may hold and which launch nothing.
Work read_nonempty_work(const ProblemFlags& flags, const Target& target);

// `auto` gives every GPU that is like the first, or else the simulator with a line that says so.
std::vector<DeviceInfo> find_devices(const std::string& id);
DeviceInfo find_device(const std::string& id);

// For --arch. An unknown name is bad usage here, unlike an unknown GPU.
DeviceInfo usual_card(const std::string& arch);

// Throws if an output would overwrite an input or another output. An empty name is a flag that was not given.
void require_distinct_files(std::vector<std::string> inputs, const std::vector<std::string>& outputs);

// Throws for a database that does not exist.
Options handle_options(const std::vector<std::string>& databases);
Handle open_handle(const std::string& device, const std::vector<std::string>& databases);

}  // namespace fp4jit::cli
