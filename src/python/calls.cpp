// Products and layers: running them, plans, warm-up and explanations.
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include <map>

#include "base/error.hpp"
#include "core/names.hpp"
#include "core/problem_fields.hpp"
#include "python/moe_layer.hpp"
#include "python/product.hpp"
#include "python/session.hpp"

namespace fp4jit::python {
namespace {

struct PreparedPlan {
  const Handle* handle;
  Plan plan;
  GivenFields choices;
  Place place;
};

nb::tuple tuple_of(const Explanation& explanation) {
  return nb::make_tuple(explanation.config, name_of(explanation.origin), explanation.reason);
}

// Where a caller of run() finds a field of the problem.
std::string_view python_name(std::string_view field) {
  static const std::map<std::string_view, std::string_view> names{{"n", "the N of b"},
                                                                  {"k", "the K of b"},
                                                                  {"l", "the batch size of a"},
                                                                  {"a_dtype", "the dtype of a"},
                                                                  {"b_layout", "b.layout"},
                                                                  {"a_scale_layout", "a.scale_layout"},
                                                                  {"b_scale_layout", "b.scale_layout"}};
  const auto found = names.find(field);
  return found == names.end() ? field : found->second;
}

void require_planned(const PreparedPlan& prepared, const Product& product) {
  const Problem& planned = prepared.plan.problem();
  const Problem& given = product.problem();
  if (product.first().place != prepared.place) {
    reject("a is on {}; expected {}, as the plan was prepared", place_text(product.first().place),
           place_text(prepared.place));
  }
  if (given.m > planned.m) reject("a has {} rows; expected at most {}, as the plan was prepared", given.m, planned.m);
  for_each_field([&](const auto& field) {
    if (field.role == FieldRole::rows || !field.counts(planned) || field.of(given) == field.of(planned)) return;
    reject("{} is {}; expected {}, as the plan was prepared", python_name(field.name), value_text(field, given),
           value_text(field, planned));
  });
}

nb::object gemm(nb::handle a, nb::handle b, const nb::dict& choices, nb::handle out, nb::handle bias, nb::handle alpha,
                nb::handle a_global_scale, nb::handle limit, nb::handle groups) {
  Product product(a, b, read_choices(choices), out);
  return product.run(handle_for(product.first()), nullptr, {bias, alpha, a_global_scale, limit, nb::none(), groups});
}

PreparedPlan prepare(nb::handle a, nb::handle b, const nb::dict& choices, const std::string& config) {
  GivenFields given = read_choices(choices);
  const Product product(a, b, given);
  const Problem& problem = product.problem();
  const Handle& handle = handle_for(product.first());
  const Stream stream = current_stream(product.first());
  const nb::gil_scoped_release unlocked;
  return {&handle, handle.prepare(problem, {.config = config, .stream = stream}),
          given.set(&Problem::op, problem.op).set(&Problem::out_dtype, problem.out_dtype), product.first().place};
}

nb::object run(const PreparedPlan& prepared, nb::handle a, nb::handle b, nb::handle out, nb::handle bias,
               nb::handle alpha, nb::handle a_global_scale, nb::handle limit, nb::handle workspace) {
  Product product(a, b, prepared.choices, out);
  require_planned(prepared, product);
  return product.run(*prepared.handle, &prepared.plan, {bias, alpha, a_global_scale, limit, workspace, nb::none()});
}

void warm_up(nb::handle a, nb::handle b, const nb::dict& choices) {
  const Product product(a, b, read_choices(choices));
  const Handle& handle = handle_for(product.first());
  const Stream stream = current_stream(product.first());
  const nb::gil_scoped_release unlocked;
  handle.warm_up(product.problem(), 1, stream);
}

nb::tuple explain(nb::handle a, nb::handle b, const nb::dict& choices) {
  const Product product(a, b, read_choices(choices));
  return tuple_of(handle_for(product.first()).explain(product.problem()));
}

nb::object moe(nb::handle x, nb::handle experts, const nb::tuple& choices, nb::handle topk_ids, nb::handle topk_weights,
               nb::handle weight_on_input, nb::handle expert_map, nb::handle out, nb::handle workspace) {
  MoeLayer layer(x, experts, choices);
  return layer.run(handle_for(layer.first()), {topk_ids, topk_weights, weight_on_input, expert_map, out, workspace});
}

void warm_up_moe(nb::handle x, nb::handle experts, const nb::tuple& choices, nb::handle topk) {
  const MoeLayer layer(x, experts, choices);
  const MoeProblem problem = layer.problem(topk);
  const Handle& handle = handle_for(layer.first());
  const Stream stream = current_stream(layer.first());
  const nb::gil_scoped_release unlocked;
  handle.warm_up_moe(problem, 1, stream);
}

nb::tuple explain_moe(nb::handle x, nb::handle experts, const nb::tuple& choices, nb::handle topk) {
  const MoeLayer layer(x, experts, choices);
  return tuple_of(handle_for(layer.first()).explain_moe(layer.problem(topk)));
}

std::size_t moe_workspace_bytes(nb::handle x, nb::handle experts, const nb::tuple& choices, nb::handle topk) {
  const MoeLayer layer(x, experts, choices);
  return handle_for(layer.first()).moe_workspace_bytes(layer.problem(topk));
}

}  // namespace

void bind_products(nb::module_& module) {
  const auto any = nb::arg().none();
  module.def("gemm", gemm, any, any, nb::arg(), any, any, any, any, any, any);
  module.def("prepare", prepare, any, any, nb::arg(), nb::arg());
  module.def("warm_up", warm_up, any, any, nb::arg());
  module.def("explain", explain, any, any, nb::arg());
  module.def("moe", moe, any, any, nb::arg(), any, any, any, any, any, any);
  module.def("warm_up_moe", warm_up_moe, any, any, nb::arg(), any);
  module.def("explain_moe", explain_moe, any, any, nb::arg(), any);
  module.def("check_activation", [](nb::handle name) { read_layer_activation(name); }, any);
  module.def("moe_workspace_bytes", moe_workspace_bytes, any, any, nb::arg(), any);
  module.def("check_experts", [](nb::handle experts) { const Experts checked(experts); }, any);
  nb::class_<PreparedPlan>(module, "Plan")
      .def("run", run, any, any, any, any, any, any, any, any)
      .def("workspace_bytes", [](const PreparedPlan& prepared) { return prepared.plan.workspace_bytes(); })
      .def("explanation", [](const PreparedPlan& prepared) { return tuple_of(prepared.plan.explanation()); });
}

}  // namespace fp4jit::python
