#include "kernel/workload.hpp"

#include <algorithm>
#include <cmath>

#include "base/error.hpp"
#include "core/reference.hpp"
#include "device/buffer.hpp"
#include "kernel/device_reference.hpp"

namespace fp4jit {
namespace {

// Copies of one operand, in one allocation that ends where the last copy does.
class Copies {
 public:
  Copies(Device& device, const Bytes& contents, int count)
      : count_(count), stride_(round_up(std::ssize(contents), kAlignment)) {
    if (contents.empty()) return;
    const auto extent = [&](int copies) { return (copies - 1) * stride_ + contents.size(); };
    memory_ = Buffer(device, extent(count));
    device.fill(memory_.data(), 0xFF, memory_.size(), nullptr);
    device.synchronize(nullptr);
    device.upload(memory_.data(), contents.data(), contents.size());
    for (int done = 1; done < count; done *= 2) {
      device.copy(memory_.data() + done * stride_, memory_.data(), extent(std::min(done, count - done)), nullptr);
    }
    device.synchronize(nullptr);
  }

  [[nodiscard]] const void* at(int copy) const { return memory_.data() + copy % count_ * stride_; }

 private:
  static constexpr std::int64_t kAlignment = 256;
  int count_;
  std::size_t stride_;
  Buffer memory_;
};

int count_copies(const Operands& operands, const WorkloadOptions& options) {
  const std::size_t bytes = is_swapped(operands.problem) ? operands.a.size() + operands.a_scale.size()
                                                         : operands.b.size() + operands.b_scale.size();
  const std::size_t wanted = (options.rotation_bytes + bytes - 1) / bytes;
  return static_cast<int>(std::clamp<std::size_t>(wanted, 1, std::max(options.max_copies, 1)));
}

std::optional<std::string> check_written(const Operands& operands, const Bytes& c, double least_share) {
  const Problem& problem = operands.problem;
  const std::int64_t total = problem.l * problem.m * problem.n;
  std::vector<std::int64_t> written;
  for (std::int64_t output = 0; output < total; ++output) {
    if (!is_poison(problem.out_dtype, c.data(), output)) written.push_back(output);
  }
  if (written.empty() || written.front() != 0) return "the first output is unwritten";
  if (written.back() != total - 1) return "the last output is unwritten";
  // Half an output absorbs the rounding of a share that was formed as a ratio of counts.
  const auto least = static_cast<std::size_t>(std::lround(least_share * static_cast<double>(total)));
  if (written.size() < least) {
    return fmt::format("{} of {} outputs were written, not the {} or more expected", written.size(), total, least);
  }
  return compare(operands, c.data(), reference(operands, written), written).fault;
}

}  // namespace

struct Workload::State {
  State(Device& owner, Compiler& jit, const Problem& problem, const WorkloadOptions& options)
      : device(owner),
        compiler(jit),
        operands(random_operands(problem, options.seed, options.spread)),
        copies(count_copies(operands, options)),
        reference_on_device(options.reference_on_device.value_or(!device.info().simulated)),
        a(device, operands.a, is_swapped(problem) ? copies : 1),
        a_scale(device, operands.a_scale, is_swapped(problem) ? copies : 1),
        b(device, operands.b, is_swapped(problem) ? 1 : copies),
        b_scale(device, operands.b_scale, is_swapped(problem) ? 1 : copies),
        c(device, bytes_of(problem.out_dtype, problem.l * problem.m * problem.n)) {}

  Device& device;
  Compiler& compiler;
  Operands operands;
  int copies;
  bool reference_on_device;
  Copies a;
  Copies a_scale;
  Copies b;
  Copies b_scale;
  Buffer c;
  std::optional<DeviceReference> device_reference;
  std::vector<Expected> expected;  // every output's, once the host has needed them
};

Workload::Workload(Device& device, Compiler& compiler, const Problem& problem, const WorkloadOptions& options) {
  validate(problem);
  if (problem.m == 0) reject("{}: with M = 0 there is nothing to run; give M from 1 up", describe(problem));
  const std::size_t output_bytes = bytes_of(problem.out_dtype, problem.l * problem.m * problem.n);
  const std::size_t input_bytes = bytes_of(problem.a_dtype, problem.l * problem.m * problem.k) +
                                  code_buffer_bytes(b_shape(problem)) + scale_buffer_bytes(b_shape(problem));
  if (input_bytes + output_bytes > device.info().memory_bytes) {
    reject("{}: the operands take {} MiB, and {} has {} MiB; use a smaller problem", describe(problem),
           (input_bytes + output_bytes) >> 20, device.info().id, device.info().memory_bytes >> 20);
  }
  state_ = std::make_unique<State>(device, compiler, problem, options);
}

Workload::~Workload() = default;

const Operands& Workload::operands() const { return state_->operands; }
int Workload::copies() const { return state_->copies; }

Arguments Workload::arguments(int copy) const {
  return {.a = state_->a.at(copy),
          .a_scale = state_->a_scale.at(copy),
          .b = state_->b.at(copy),
          .b_scale = state_->b_scale.at(copy),
          .c = state_->c.data(),
          .alpha = state_->operands.alpha,
          .a_global_scale = state_->operands.a_global_scale};
}

void Workload::poison(Stream stream) const {
  state_->device.fill(state_->c.data(), kOutputPoison, state_->c.size(), stream);
}

std::optional<std::string> Workload::check(Stream stream, double least_share) {
  State& state = *state_;
  state.device.synchronize(stream);
  if (least_share < 1) return check_written(state.operands, state.c.download(), least_share);
  if (state.reference_on_device) {
    if (!state.device_reference) {
      state.device_reference.emplace(state.device, state.compiler, state.operands, arguments(), stream);
    }
    if (state.device_reference->plainly_accepts(state.c.data(), stream)) return std::nullopt;
  }
  if (state.expected.empty()) {
    state.expected = state.device_reference ? state.device_reference->download() : reference(state.operands);
  }
  return compare(state.operands, state.c.download().data(), state.expected).fault;
}

}  // namespace fp4jit
