// fp4jit._core. The public signatures, with their keywords and types, are in the Python files.
#include <exception>

#include "python/session.hpp"

namespace nb = nanobind;

NB_MODULE(_core, module) {
  // Plans in global variables outlive the module, which is no leak.
  nb::set_leak_warnings(false);
  PyObject* const failure = PyErr_NewExceptionWithDoc(
      "fp4jit.Error", "A file, a compiler or a device failed. A bad argument raises TypeError or ValueError.",
      PyExc_RuntimeError, nullptr);
  if (failure == nullptr) throw nb::python_error();
  module.attr("Error") = nb::handle(failure);
  nb::register_exception_translator(
      [](const std::exception_ptr& thrown, void* type) {
        try {
          std::rethrow_exception(thrown);
        } catch (const fp4jit::Error& error) {
          const bool is_argument = error.code() == fp4jit::ErrorCode::invalid_argument;
          PyErr_Format(is_argument ? PyExc_ValueError : static_cast<PyObject*>(type), "%s", error.what());
        }
      },
      failure);
  module.attr("version") = FP4JIT_VERSION;
  fp4jit::python::bind_session(module);
  fp4jit::python::bind_products(module);
  fp4jit::python::bind_tuning(module);
  fp4jit::python::bind_conversions(module);
  fp4jit::python::bind_checkpoints(module);
}
