// fp4jit.tune and tune_moe: one search in this process, saved and put to use.
#include <nanobind/stl/string.h>

#include "base/error.hpp"
#include "python/moe_layer.hpp"
#include "python/product.hpp"
#include "python/session.hpp"

namespace fp4jit::python {
namespace {

void raise_pending_signal(double /*fraction*/) {
  const nb::gil_scoped_acquire locked;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

template <typename Search>
nb::tuple tune_on_device_of(const Tensor& first, const std::string& db, double seconds, const Search& search) {
  const Handle& handle = handle_for(first);
  const TuningOptions options{
      .seconds = seconds, .database = db, .stream = current_stream(first), .on_progress = raise_pending_signal};
  Tuned tuned;
  {
    const nb::gil_scoped_release unlocked;
    tuned = search(handle, options);
  }
  reread_databases(db);
  return nb::make_tuple(tuned.config, tuned.us, tuned.source, tuned.database);
}

nb::tuple tune_product(nb::handle a, nb::handle b, const nb::dict& choices, const std::string& db, double seconds) {
  const Product product(a, b, read_choices(choices));
  if (product.problem().m == 0) reject("a has no rows; expected as many as the calls that are to be tuned");
  return tune_on_device_of(product.first(), db, seconds, [&](const Handle& handle, const TuningOptions& options) {
    return handle.tune(product.problem(), options);
  });
}

nb::tuple tune_moe(nb::handle x, nb::handle experts, const nb::tuple& choices, nb::handle topk, const std::string& db,
                   double seconds) {
  const MoeLayer layer(x, experts, choices);
  const MoeProblem problem = layer.problem(topk);
  if (problem.tokens == 0) reject("x has no tokens; expected as many as the calls that are to be tuned");
  return tune_on_device_of(layer.first(), db, seconds, [&](const Handle& handle, const TuningOptions& options) {
    return handle.tune_moe(problem, options);
  });
}

}  // namespace

void bind_tuning(nb::module_& module) {
  const auto any = nb::arg().none();
  module.def("tune", tune_product, any, any, nb::arg(), nb::arg(), nb::arg());
  module.def("tune_moe", tune_moe, any, any, nb::arg(), any, nb::arg(), nb::arg());
}

}  // namespace fp4jit::python
