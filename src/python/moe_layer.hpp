// One mixture-of-experts layer, worked out from Python's operands.
#pragma once

#include "fp4jit/fp4jit.hpp"
#include "python/fp4_operand.hpp"

namespace fp4jit::python {

// One of the two matrices of an fp4jit.Experts, with what goes with it.
struct ExpertOperand {
  Fp4Operand weights;
  Tensor bias;
  Tensor global;
};

Activation read_layer_activation(nb::handle name);

// An fp4jit.Experts, checked. Its tensors lie on one device.
struct Experts {
  explicit Experts(nb::handle object);

  MoeProblem problem;  // as far as weights tell it
  ExpertOperand w13;
  ExpertOperand w2;
  Tensor x_global;
  Tensor mid_global;
  float limit = 0;
};

// The last three may be None.
struct MoeExtras {
  nb::handle topk_ids;
  nb::handle topk_weights;
  nb::handle weight_on_input;
  nb::handle expert_map;
  nb::handle out;
  nb::handle workspace;
};

class MoeLayer {
 public:
  // `choices` has the op, the rule and the way to accumulate. Each may be None.
  MoeLayer(nb::handle x, nb::handle experts, const nb::tuple& choices);

  // Checked.
  [[nodiscard]] MoeProblem problem(nb::handle topk) const;
  // The tensor that decides the device, the stream and the framework of the result.
  [[nodiscard]] const Tensor& first() const { return x_; }

  // Enqueues it and returns the output.
  nb::object run(const Handle& handle, const MoeExtras& extras);

 private:
  void choose_op(nb::handle op, nb::handle rule);
  [[nodiscard]] bool takes_input_scales() const;
  void read_routing(const MoeExtras& extras);
  void choose_output(nb::handle out);
  void set_pointers(MoeArguments& call) const;

  Experts experts_;
  MoeProblem problem_;
  Tensor x_;
  Tensor ids_;
  Tensor weights_;
  Tensor expert_map_;
  Tensor workspace_;
  Tensor out_;
};

}  // namespace fp4jit::python
