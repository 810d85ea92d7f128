// The reader of quantisation configs, for the loaders.
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <nlohmann/json.hpp>

#include "checkpoint/quantisation.hpp"
#include "core/names.hpp"
#include "python/session.hpp"

namespace fp4jit::python {
namespace {

nb::tuple scheme_for(const Quantisation& quantisation, const std::string& name, const std::string& alias) {
  const Scheme scheme = quantisation.scheme(name, alias);
  const std::string op(scheme.op ? name_of(*scheme.op) : "");
  const bool has_rule = scheme.op == Op::mxfp4 || scheme.op == Op::mxfp4_w4a8;
  return nb::make_tuple(op, std::string(has_rule ? name_of(scheme.rule) : ""), scheme.other);
}

}  // namespace

void bind_checkpoints(nb::module_& module) {
  nb::class_<Quantisation>(module, "Quantisation")
      .def_ro("convention", &Quantisation::convention)
      .def_ro("notes", &Quantisation::notes)
      .def("scheme", scheme_for);
  module.def("read_quantisation",
             [](const std::string& text) { return read_quantisation(parse_json(text, "config")); });
  nb::class_<NamePatterns>(module, "NamePatterns")
      .def(nb::init<>())
      .def("add", &NamePatterns::add)
      .def("covers", [](const NamePatterns& patterns, const std::string& name) { return patterns.covers(name); });
}

}  // namespace fp4jit::python
