#include "measure.hpp"

#include "base/text.hpp"
#include "device/buffer.hpp"
#include "dispatch/dispatcher.hpp"
#include "dispatch/layers.hpp"

namespace fp4jit::cli {
namespace {

constexpr int kReplays = 21;
constexpr std::uint8_t kScratchPoison = 0xFF;

// A layer's product has no public call of its own.
class LoneProduct {
 public:
  LoneProduct(Device& device, const Kernel& kernel, std::int64_t tokens, const Rig& rig)
      : kernel_(kernel), tokens_(tokens), routing_(rig.routing()), workspace_(device, kernel.workspace_bytes(tokens)) {
    device.fill(workspace_.data(), kScratchPoison, workspace_.size(), rig.stream());
    device.fill(workspace_.data(), 0, kCounterBytes, rig.stream());
  }

  [[nodiscard]] Contestant contestant() const {
    const auto call = [this](const Arguments& arguments, Stream stream) {
      kernel_.launch_alone(tokens_, {.arguments = arguments, .routing = routing_}, workspace_.data(), stream);
    };
    const Step& product = kernel_.program().product();
    return {call, static_cast<int>(product.groups.per_tile), product.kernel};
  }

 private:
  const Kernel& kernel_;
  std::int64_t tokens_;
  Routing routing_;
  Buffer workspace_;
};

template <typename Call>
Measurement run_stages(Rig& rig, const Call& call, Stages stages) {
  if (auto fault = stages == Stages::time ? std::nullopt : rig.check(call)) {
    return {Outcome::wrong, 0, std::move(*fault)};
  }
  return stages == Stages::check ? Measurement{} : rig.time(call, {.replays = kReplays});
}

// The simulator would take too long over every tile of a large layer, and a sample of one product cannot feed the next.
std::optional<std::string> check_alone(Dispatcher& dispatcher, const Problem& product, const Kernel& kernel) {
  Rig rig(dispatcher.device(), dispatcher.compiler(), product);
  const auto fault = rig.check(LoneProduct(dispatcher.device(), kernel, product.m, rig).contestant());
  return fault ? std::optional(describe(product) + ": " + *fault) : std::nullopt;
}

Measurement failure_of(const Error& error) {
  return {error.code() == ErrorCode::compiler ? Outcome::compile_failed : Outcome::faulted, 0, error.what()};
}

}  // namespace

std::vector<Config> parse_configs(std::string_view text) {
  const std::size_t plus = text.find('+');
  if (plus == std::string_view::npos) return {parse_config(text)};
  return {parse_config(trim(text.substr(0, plus))), parse_config(trim(text.substr(plus + 1)))};
}

Measured measure(const Handle& handle, Rig& rig, const Problem& problem, const std::string& config, Stages stages) {
  Dispatcher& dispatcher = Internals::dispatcher(handle);
  Measured measured{config};
  try {
    const Kernel& kernel = *dispatcher.prepare(problem, {.config = config, .stream = rig.stream()}).kernel;
    measured.config = to_string(kernel.config());
    if (is_routed(problem)) {
      measured.result = run_stages(rig, LoneProduct(dispatcher.device(), kernel, problem.m, rig).contestant(), stages);
    } else {
      const auto call = [&](const Arguments& arguments, Stream stream) {
        config.empty() ? handle.gemm(problem, arguments, stream)
                       : dispatcher.launch(kernel, problem.m, arguments, stream, nullptr);
      };
      measured.result = run_stages(rig, Contestant{call, kernel.config().split_k}, stages);
    }
    if (measured.result.us != 0) measured.counters = last_counters(dispatcher.device());
  } catch (const Error& error) {
    measured.result = failure_of(error);
  }
  return measured;
}

Measured measure(const Handle& handle, Rig& rig, const MoeProblem& layer, const std::string& config, Stages stages) {
  Dispatcher& dispatcher = Internals::dispatcher(handle);
  const Layer products = products_of(layer);
  Measured measured{config};
  try {
    const auto kernel_of = [&](const Problem& product, std::size_t index) -> const Kernel& {
      const std::string forced = config.empty() ? "" : to_string(parse_configs(config).at(index));
      return *dispatcher.prepare(product, {.config = forced, .stream = rig.stream()}).kernel;
    };
    const Kernel& up = kernel_of(products.up, 0);
    const Kernel& down = kernel_of(products.down, 1);
    measured.config = joined_configs(to_string(up.config()), to_string(down.config()));
    if (rig.samples() && stages != Stages::time) {
      auto fault = check_alone(dispatcher, products.up, up);
      if (!fault) fault = check_alone(dispatcher, products.down, down);
      if (fault) return {measured.config, {Outcome::wrong, 0, std::move(*fault)}};
      if (stages == Stages::check) return measured;
      stages = Stages::time;
    }
    const Target& target = dispatcher.device().info().target;
    const LayerCall call = [&](const MoeArguments& arguments, Stream stream) {
      if (config.empty()) return handle.moe(layer, arguments, stream);
      launch_layer(products, up, down, arguments, carve_layer(products, target, arguments.workspace), stream);
    };
    measured.result = run_stages(rig, call, stages);
  } catch (const Error& error) {
    measured.result = failure_of(error);
  }
  return measured;
}

}  // namespace fp4jit::cli
