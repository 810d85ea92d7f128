// One product, worked out from Python's operands.
#pragma once

#include <optional>

#include "core/problem_fields.hpp"
#include "fp4jit/fp4jit.hpp"
#include "python/fp4_operand.hpp"

namespace fp4jit::python {

// The fields that operands do not tell, from a dict that has a value or None under each one's name.
GivenFields read_choices(const nb::dict& choices);

struct Extras {
  nb::handle bias;  // or None
  nb::handle alpha;
  nb::handle a_global_scale;  // or None
  nb::handle limit;           // or None
  nb::handle workspace;       // or None
  nb::handle groups;          // the offsets or counts of a grouped product
};

class Product {
 public:
  // `out` may be None.
  Product(nb::handle a, nb::handle b, const GivenFields& choices, nb::handle out = nb::none());

  [[nodiscard]] const Problem& problem() const { return problem_; }
  // The tensor that decides the device, the stream and the framework of the result.
  [[nodiscard]] const Tensor& first() const { return a_.codes; }

  // Enqueues it through the plan, or else the handle, and returns the output.
  nb::object run(const Handle& handle, const Plan* plan, const Extras& extras);

 private:
  void read_weights();
  void read_activations(nb::handle a);
  void read_fp8_activations(nb::handle a);
  void require_leading_axes() const;
  void choose_fields(const GivenFields& choices);
  void choose_output(nb::handle out, std::optional<DType> wanted);
  [[nodiscard]] Tensor read_bias(nb::handle object) const;
  [[nodiscard]] Tensor read_groups(nb::handle object) const;
  [[nodiscard]] const char* groups_name() const { return problem_.grouping == Grouping::masked ? "counts" : "offsets"; }
  void require_apart(const Arguments& call) const;

  Problem problem_;
  Fp4Operand b_;
  Fp4Operand a_;               // FP8 or 16-bit values are its `codes` too
  nb::object a_static_scale_;  // null unless A is FP8 under the static rule
  Leading leading_ = Leading::rows;
  Tensor out_;
};

}  // namespace fp4jit::python
