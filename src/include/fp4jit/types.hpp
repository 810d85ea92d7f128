// What a product is made of. Structs grow only at their end, and every field has a default:
// set fields by name.
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <stdexcept>
#include <string>

#define FP4JIT_API __attribute__((visibility("default")))

namespace fp4jit {

enum class ErrorCode {
  invalid_argument,  // a shape, pointer, config or option breaks a rule
  bad_file,          // a file is missing, damaged or from a newer release
  unsupported,       // this GPU or this build cannot do it
  compiler,          // no compiler was found, or a compile failed or was forbidden
  device,            // the driver or the simulator reported a fault
  io,                // the operating system refused something
};

// Every failure is thrown as this. The message names the cause and the way out.
class FP4JIT_API Error : public std::runtime_error {
 public:
  Error(ErrorCode code, const std::string& message) : std::runtime_error(message), code_(code) {}
  [[nodiscard]] ErrorCode code() const noexcept { return code_; }

 private:
  ErrorCode code_;
};

// B is FP4 in the named format. A is FP4 too, or FP8 under w4a8, and is quantised inside the call if it arrives in 16
// bits. Under w4a16 it stays as it is.
enum class Op { mxfp4, mxfp4_w4a16, nvfp4, nvfp4_w4a16, mxfp4_w4a8 };

enum class Format { mxfp4, nvfp4 };

// `fp8` is E4M3.
enum class DType { bf16, fp16, fp32, fp4, fp8 };

// `blocked` is for scales alone. `native` stands for the fastest layout on an architecture: repacking
// resolves it and returns the concrete layout, which is what calls take.
// `sm90_v1` is for NVIDIA GPUs alone, and holds the codes and the scales of weights together.
// `aiter_stacked` is for the scales of experts: one `aiter` shuffle over the rows of all the matrices.
enum class Layout { plain, aiter, blocked, native, sm90_v1, aiter_stacked };

// How scales are chosen. The first four are for MXFP4, and the next two for NVFP4. FP8 has a scale for each row
// (`token`), one given scale (`static_scale`, which text spells "static"), or MXFP8's blocks (`rceil` or `floor`).
enum class Rule { even, floor, rceil, ceil, modelopt, vllm, token, static_scale };

// For the op `mxfp4` alone. `fast` allows FP8 tensor cores, under the looser error bound of `mxfp4_w4a8`.
enum class Accumulate { exact, fast };

// What becomes of a product's results. With g and u those of a gate row and of its up row:
//
//   silu     g * sigmoid(g) * u                    gelu    g * Phi(g) * u, the erf form
//   gpt_oss  g * sigmoid(1.702 g) * (u + 1)        relu2   max(g, 0)^2, which has no up rows
enum class Activation { none, silu, gpt_oss, gelu, relu2 };

// The rows of gated weights: all gate rows and then all up rows, or one of each in turn, or 16 of each in turn.
enum class GateLayout { halves, interleaved, interleaved16 };

// How the rows of A are shared among `experts` matrices of weights, as Arguments::groups tells on the device.
enum class Grouping {
  none,
  offsets,  // A is [m, k], sorted by expert, and groups[e] is where expert e's rows end
  masked,   // A is [experts, m, k], and groups[e] counts expert e's rows
  // The two products of Handle::moe, as databases and miss logs name them. Their m counts tokens.
  moe_up,
  moe_down,
};

// C[l,m,n] = alpha * sum over k of A[l,m,k] * B[l,n,k] + bias[n], then the activation. A gated one halves C's columns.
struct Problem {
  Op op = Op::mxfp4;
  std::int64_t m = 0;
  std::int64_t n = 0;
  std::int64_t k = 0;
  std::int64_t l = 1;
  DType a_dtype = DType::bf16;
  DType out_dtype = DType::bf16;
  Layout b_layout = Layout::plain;
  Layout b_scale_layout = Layout::plain;
  Layout a_scale_layout = Layout::plain;  // counts only where A is FP4
  // How `mxfp4` quantises A; `nvfp4` follows Rule::vllm. For `mxfp4_w4a8` the default stands for Rule::token, and the
  // rule also tells which scales an FP8 A has.
  Rule rule = Rule::even;
  Activation activation = Activation::none;
  GateLayout gate_layout = GateLayout::halves;  // counts only where the activation is gated
  Grouping grouping = Grouping::none;
  std::int64_t experts = 0;  // only with a grouping
  std::int64_t topk = 0;     // only in the products of Handle::moe
  Accumulate accumulate = Accumulate::exact;

  friend bool operator==(const Problem&, const Problem&) = default;
};

// A hipStream_t or cudaStream_t. Null is the default stream.
using Stream = void*;

// A stride that leaves no gaps.
inline constexpr std::int64_t kDense = -1;

// Distances in bytes. A batch stride of 0 uses one matrix for every batch.
struct Strides {
  std::int64_t row = kDense;
  std::int64_t batch = kDense;
  std::int64_t scale_batch = kDense;
};

// One call's device pointers and scalars.
struct Arguments {
  const void* a = nullptr;
  const void* a_scale = nullptr;  // only where A is FP4, or FP8 under any rule but the static one
  const void* b = nullptr;
  const void* b_scale = nullptr;
  void* c = nullptr;

  const void* bias = nullptr;  // optional: n values of bias_dtype
  DType bias_dtype = DType::fp32;
  float alpha = 1.0F;
  const float* alpha_device = nullptr;  // optional: multiplies alpha

  // Only where A is quantised by `nvfp4` or under Rule::static_scale: its global scale g, with A = code * scale * g.
  // Put g in alpha too.
  float a_global_scale = 1.0F;
  const float* a_global_scale_device = nullptr;  // optional: replaces a_global_scale

  Strides a_strides;
  Strides b_strides;
  Strides c_strides;

  // Optional scratch of at least Plan::workspace_bytes(), for one call at a time. Without it the library keeps its own.
  void* workspace = nullptr;
  std::size_t workspace_bytes = 0;
  // Promises that the workspace was zeroed once and only fp4jit has used it since. That saves a memset per call.
  bool workspace_zeroed = false;

  // Optional: n values, each a further factor for one row of B. Under a grouping, this and the bias are [experts, n].
  const float* column_alpha = nullptr;
  // Before the activation, it caps the gate's results above, and the up rows' on both sides.
  float limit = std::numeric_limits<float>::infinity();

  // Only under a grouping, where b_strides steps from one expert to the next. Rows of C that no expert has stay as they
  // are.
  const std::int32_t* groups = nullptr;
  const float* expert_alpha = nullptr;  // optional: a factor for each expert; if gated, one for gate and one for up
};

}  // namespace fp4jit
