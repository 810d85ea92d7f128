#include "python/session.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <map>

#include "base/error.hpp"
#include "dispatch/dispatcher.hpp"

namespace fp4jit::python {
namespace {

struct Opened {
  Handle handle;
  bool follows_options = true;
};

struct Session {
  Options options;
  bool simulator = false;
  std::map<Place, Opened> devices;

  // Each device takes them up at its next call, which is also the one that reports a bad database.
  void options_changed() {
    for (auto& [place, opened] : devices) opened.follows_options = false;
  }
};

// Never destroyed, since a framework's work may be in flight when Python exits.
Session& session() {
  static auto* const state = new Session;
  return *state;
}

void configure(const std::optional<std::vector<std::string>>& databases, std::optional<bool> shipped_databases,
               const std::optional<std::string>& cache_dir, const std::optional<std::string>& miss_log,
               std::optional<bool> no_compile, std::optional<bool> tune, std::optional<double> tune_seconds,
               std::optional<bool> simulator) {
  Options& options = session().options;
  if (databases) options.databases = *databases;
  if (shipped_databases) options.shipped_databases = *shipped_databases;
  if (cache_dir) options.cache_dir = *cache_dir;
  if (miss_log) options.miss_log = *miss_log;
  if (no_compile) options.no_compile = no_compile;
  if (tune) options.tune = tune;
  if (tune_seconds) options.tune_seconds = tune_seconds;
  if (simulator) session().simulator = *simulator;
  session().options_changed();
}

}  // namespace

bool simulates() { return session().simulator; }

const Handle& handle_for(const Tensor& tensor) {
  Session& state = session();
  const auto found = state.devices.find(tensor.place);
  if (found != state.devices.end() && found->second.follows_options) return found->second.handle;
  const bool on_host = tensor.place.kind == Place::host;
  if (on_host && !state.simulator) {
    reject("{} is on cpu; expected a GPU, unless fp4jit.configure(simulator=True) asks for the gfx950 simulator",
           tensor.name);
  }
  Options options = state.options;
  options.device = on_host ? "sim" : place_text(tensor.place);
  if (found == state.devices.end())
    return state.devices.emplace(tensor.place, Opened{Handle(options)}).first->second.handle;
  Internals::reconfigure(found->second.handle, options);
  found->second.follows_options = true;
  return found->second.handle;
}

void reread_databases(const std::filesystem::path& first) {
  Session& state = session();
  if (!first.empty()) {
    std::erase(state.options.databases, first.string());
    state.options.databases.insert(state.options.databases.begin(), first);
  }
  state.options_changed();
}

void bind_session(nb::module_& module) {
  module.def("configure", configure);
  module.def("simulates", simulates);
}

}  // namespace fp4jit::python
