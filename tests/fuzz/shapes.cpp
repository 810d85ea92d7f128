#include "lib/shapes/shapes.hpp"

#include "core/problem.hpp"
#include "fuzz.hpp"
#include "lib/shapes/model.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace fp4jit;
  const std::string text = fuzz::text_of(data, size);
  const auto engine = static_cast<Engine>(size % 3);
  const std::int64_t ranks = engine == Engine::transformers ? 1 : std::int64_t{1} << size % 4;
  const auto check = [](const std::vector<Shape>& shapes) {
    for (const Shape& shape : shapes) {
      const auto problem = fuzz::unless_refused([&] { return make_problem(shape, {}); });
      if (problem) fuzz::require(parse_shape(shape_text(*problem)).k == shape.k);
    }
  };
  if (const auto list = fuzz::unless_refused([&] { return parse_shapes(text, "input"); })) {
    fuzz::require(!list->shapes.empty());
    check(list->shapes);
  }
  const ModelOptions options{.engine = engine, .tensor_parallel = ranks, .batch_sizes = {16}};
  if (const auto model = fuzz::unless_refused([&] { return parse_model({"input", text}, options); })) {
    fuzz::require(!model->shapes.empty() || !model->layers.empty());
    check(model->shapes);
    for (const Shape& shape : model->layers) {
      const auto layer = fuzz::unless_refused([&] { return make_layer(shape, {}); });
      if (layer) fuzz::require(layer->intermediate == shape.k);
    }
  }
  return 0;
}
