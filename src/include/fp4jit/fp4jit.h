// The C interface (C99). It mirrors the C++ one, whose headers describe each field; docs/c.md is the manual.
//
// Start each struct from its _INIT macro, which sets struct_size and the defaults. Structs grow only at their end, and
// the library gives the fields beyond struct_size their defaults. Ops, types, layouts and rules go by the names that
// the CLI and the databases use, such as "mxfp4-w4a16", "bf16" and "aiter". A null name means the default.
#ifndef FP4JIT_FP4JIT_H
#define FP4JIT_FP4JIT_H

#include <stddef.h>
#include <stdint.h>

#define FP4JIT_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

// Later releases may add codes.
typedef enum fp4jit_status {
  FP4JIT_OK = 0,
  FP4JIT_ERROR_INVALID_ARGUMENT = 1,
  FP4JIT_ERROR_BAD_FILE = 2,
  FP4JIT_ERROR_UNSUPPORTED = 3,
  FP4JIT_ERROR_COMPILER = 4,
  FP4JIT_ERROR_DEVICE = 5,
  FP4JIT_ERROR_IO = 6,
  FP4JIT_ERROR_HOST_MEMORY = 7,
  FP4JIT_ERROR_INTERNAL = 8
} fp4jit_status;

// Why this thread's last failed call failed. Valid until its next failure; never null.
FP4JIT_API const char* fp4jit_last_error(void);

// The library's release, as in "0.2.0".
FP4JIT_API const char* fp4jit_version(void);

typedef struct fp4jit_handle fp4jit_handle;
typedef struct fp4jit_plan fp4jit_plan;
typedef struct fp4jit_memory fp4jit_memory;

// A stride that leaves no gaps.
#define FP4JIT_DENSE (-1)
// A switch that follows its environment variable.
#define FP4JIT_FROM_ENVIRONMENT (-1)

typedef struct fp4jit_options {
  size_t struct_size;
  const char* device;  // "cuda:N", "hip:N", "sim" or "auto"
  const char* const* databases;
  size_t database_count;
  const char* cache_dir;
  const char* miss_log;
  int64_t shipped_databases;  // 0 or 1
  int64_t no_compile;         // 0, 1 or FP4JIT_FROM_ENVIRONMENT
  int64_t tune;               // likewise
  double tune_seconds;        // above zero, or FP4JIT_FROM_ENVIRONMENT
} fp4jit_options;

typedef struct fp4jit_problem {
  size_t struct_size;
  const char* op;  // "mxfp4"
  int64_t m, n, k, l;
  const char *a_dtype, *out_dtype;                         // "bf16"
  const char *b_layout, *b_scale_layout, *a_scale_layout;  // "plain"
  const char* rule;                                        // "even", or for "mxfp4-w4a8" "token"
  const char *activation, *gate_layout, *grouping;         // "none", "halves", "none"
  int64_t experts, topk;
  const char* accumulate;  // "exact"
} fp4jit_problem;

typedef struct fp4jit_arguments {
  size_t struct_size;
  const void *a, *a_scale, *b, *b_scale;
  void* c;
  const void* bias;
  const char* bias_dtype;  // "fp32"
  float alpha, a_global_scale;
  const float *alpha_device, *a_global_scale_device;
  int64_t a_row_stride, a_batch_stride, a_scale_batch_stride;  // strides count bytes
  int64_t b_row_stride, b_batch_stride, b_scale_batch_stride;
  int64_t c_row_stride, c_batch_stride;
  void* workspace;
  size_t workspace_bytes;
  int64_t workspace_zeroed;  // 0 or 1
  const float* column_alpha;
  double limit;  // 0 for none
  const int32_t* groups;
  const float* expert_alpha;
} fp4jit_arguments;

typedef struct fp4jit_moe_problem {
  size_t struct_size;
  const char* op;  // "mxfp4"
  int64_t tokens, hidden, intermediate, experts, topk;
  const char* dtype;                          // "bf16"
  const char *activation, *gate_layout;       // "silu", "halves"
  const char *w13_layout, *w13_scale_layout;  // "plain"
  const char *w2_layout, *w2_scale_layout;    // likewise
  const char* rule;                           // "even", or for "mxfp4-w4a8" "token"
  const char* accumulate;                     // "exact"
} fp4jit_moe_problem;

typedef struct fp4jit_moe_arguments {
  size_t struct_size;
  const void* x;
  void* y;
  const void *topk_ids, *topk_weights;
  int64_t int64_ids;               // 0 or 1
  const char* topk_weights_dtype;  // "fp32"
  int64_t weight_on_input;         // 0 or 1
  const int32_t* expert_map;
  int64_t global_experts;
  const void *w13, *w13_scale, *w13_bias;
  const void *w2, *w2_scale, *w2_bias;
  const char *w13_bias_dtype, *w2_bias_dtype;  // "fp32"
  const float *w13_global, *w2_global, *x_global, *mid_global;
  float w13_alpha, w2_alpha;
  double limit;                        // 0 for none
  int64_t x_row_stride, y_row_stride;  // strides count bytes, and a batch is an expert
  int64_t w13_row_stride, w13_batch_stride, w13_scale_batch_stride;
  int64_t w2_row_stride, w2_batch_stride, w2_scale_batch_stride;
  void* workspace;
  size_t workspace_bytes;
} fp4jit_moe_arguments;

typedef struct fp4jit_plan_options {
  size_t struct_size;
  const char* config;
  void* stream;
} fp4jit_plan_options;

typedef struct fp4jit_tuning_options {
  size_t struct_size;
  double seconds;  // 15
  const char* database;
  void* stream;
} fp4jit_tuning_options;

// fp4jit_tune and fp4jit_tune_moe fill it in. Its strings are valid until the thread's next call of the same function.
typedef struct fp4jit_tuned {
  size_t struct_size;
  const char* config;
  double us;
  const char* source;  // "measured" or "estimated"
  const char* database;
} fp4jit_tuned;

// An FP4 tensor [l, rows, k] and its two buffers.
typedef struct fp4jit_tensor {
  size_t struct_size;
  const char* format;  // "mxfp4"
  int64_t rows, k, l;
  const char *layout, *scale_layout;  // "plain"; an output may ask for "native"
  void *codes, *scales;
} fp4jit_tensor;

// A conversion refuses the fields that are not for it.
typedef struct fp4jit_convert_options {
  size_t struct_size;
  void* stream;
  const char* dtype;                 // quantise, dequantise: of the values; "bf16"
  double global_scale;               // quantise, dequantise
  const char* rule;                  // quantise
  const float* global_scale_device;  // quantise
  int64_t row_stride;                // quantise
  int64_t column_major_scales;       // repack: 0 or 1
  const char* gate_layout;           // repack: of the input; "halves"
  const char* new_gate_layout;       // repack: of the output; "halves"
} fp4jit_convert_options;

// clang-format off
#define FP4JIT_OPTIONS_INIT {sizeof(fp4jit_options), NULL, NULL, 0, NULL, NULL, 1, \
    FP4JIT_FROM_ENVIRONMENT, FP4JIT_FROM_ENVIRONMENT, FP4JIT_FROM_ENVIRONMENT}
#define FP4JIT_PROBLEM_INIT {sizeof(fp4jit_problem), NULL, 0, 0, 0, 1, NULL, NULL, NULL, NULL, NULL, NULL, \
    NULL, NULL, NULL, 0, 0, NULL}
#define FP4JIT_ARGUMENTS_INIT {sizeof(fp4jit_arguments), NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1, 1, NULL, NULL, \
    FP4JIT_DENSE, FP4JIT_DENSE, FP4JIT_DENSE, FP4JIT_DENSE, FP4JIT_DENSE, FP4JIT_DENSE, FP4JIT_DENSE, FP4JIT_DENSE, \
    NULL, 0, 0, NULL, 0, NULL, NULL}
#define FP4JIT_MOE_PROBLEM_INIT {sizeof(fp4jit_moe_problem), NULL, 0, 0, 0, 0, 0, NULL, NULL, NULL, \
    NULL, NULL, NULL, NULL, NULL, NULL}
#define FP4JIT_MOE_ARGUMENTS_INIT {sizeof(fp4jit_moe_arguments), NULL, NULL, NULL, NULL, 0, NULL, 0, NULL, 0, \
    NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1, 1, 0, \
    FP4JIT_DENSE, FP4JIT_DENSE, FP4JIT_DENSE, FP4JIT_DENSE, FP4JIT_DENSE, FP4JIT_DENSE, FP4JIT_DENSE, FP4JIT_DENSE, \
    NULL, 0}
#define FP4JIT_PLAN_OPTIONS_INIT {sizeof(fp4jit_plan_options), NULL, NULL}
#define FP4JIT_TUNING_OPTIONS_INIT {sizeof(fp4jit_tuning_options), 15, NULL, NULL}
#define FP4JIT_TUNED_INIT {sizeof(fp4jit_tuned), NULL, 0, NULL, NULL}
#define FP4JIT_TENSOR_INIT {sizeof(fp4jit_tensor), NULL, 0, 0, 1, NULL, NULL, NULL, NULL}
#define FP4JIT_CONVERT_OPTIONS_INIT {sizeof(fp4jit_convert_options), NULL, NULL, 1, NULL, NULL, FP4JIT_DENSE, 0, \
    NULL, NULL}
// clang-format on

// Options may be null everywhere. A function that makes an object sets it to null when it fails, and one that destroys
// an object accepts null. Plans and memory keep what they need of their handle alive.
FP4JIT_API fp4jit_status fp4jit_handle_create(const fp4jit_options* options, fp4jit_handle** handle);
FP4JIT_API void fp4jit_handle_destroy(fp4jit_handle* handle);
// Each result is optional, and lives as long as the handle.
FP4JIT_API fp4jit_status fp4jit_handle_describe(const fp4jit_handle* handle, const char** device, const char** arch);

// `stream` is a hipStream_t or cudaStream_t.
FP4JIT_API fp4jit_status fp4jit_gemm(const fp4jit_handle* handle, const fp4jit_problem* problem,
                                     const fp4jit_arguments* arguments, void* stream);
FP4JIT_API fp4jit_status fp4jit_warm_up(const fp4jit_handle* handle, const fp4jit_problem* problem, int64_t first_m,
                                        void* stream);
// The result is optional.
FP4JIT_API fp4jit_status fp4jit_tune(const fp4jit_handle* handle, const fp4jit_problem* problem,
                                     const fp4jit_tuning_options* options, fp4jit_tuned* result);
FP4JIT_API fp4jit_status fp4jit_synchronize(const fp4jit_handle* handle, void* stream);

// The same for a mixture-of-experts layer.
FP4JIT_API fp4jit_status fp4jit_moe(const fp4jit_handle* handle, const fp4jit_moe_problem* problem,
                                    const fp4jit_moe_arguments* arguments, void* stream);
FP4JIT_API fp4jit_status fp4jit_warm_up_moe(const fp4jit_handle* handle, const fp4jit_moe_problem* problem,
                                            int64_t first_tokens, void* stream);
FP4JIT_API fp4jit_status fp4jit_tune_moe(const fp4jit_handle* handle, const fp4jit_moe_problem* problem,
                                         const fp4jit_tuning_options* options, fp4jit_tuned* result);
// Each result is optional, and is valid until the thread's next call of this function.
FP4JIT_API fp4jit_status fp4jit_explain_moe(const fp4jit_handle* handle, const fp4jit_moe_problem* problem,
                                            const char** config, const char** origin, const char** reason);
FP4JIT_API fp4jit_status fp4jit_moe_workspace_bytes(const fp4jit_handle* handle, const fp4jit_moe_problem* problem,
                                                    size_t* bytes);

FP4JIT_API fp4jit_status fp4jit_plan_create(const fp4jit_handle* handle, const fp4jit_problem* problem,
                                            const fp4jit_plan_options* options, fp4jit_plan** plan);
FP4JIT_API void fp4jit_plan_destroy(fp4jit_plan* plan);
FP4JIT_API fp4jit_status fp4jit_plan_run(const fp4jit_plan* plan, int64_t m, const fp4jit_arguments* arguments,
                                         void* stream);
FP4JIT_API fp4jit_status fp4jit_plan_workspace_bytes(const fp4jit_plan* plan, size_t* bytes);
// Each result is optional, and lives as long as the plan. The origin is "exact", "nearest", "heuristic" or "forced".
FP4JIT_API fp4jit_status fp4jit_plan_explain(const fp4jit_plan* plan, const char** config, const char** origin,
                                             const char** reason);

// Device memory, for programs that have no allocator of their own and for the simulator.
FP4JIT_API fp4jit_status fp4jit_memory_create(const fp4jit_handle* handle, size_t bytes, fp4jit_memory** memory);
FP4JIT_API void fp4jit_memory_destroy(fp4jit_memory* memory);
FP4JIT_API void* fp4jit_memory_data(const fp4jit_memory* memory);
FP4JIT_API fp4jit_status fp4jit_memory_upload(const fp4jit_memory* memory, const void* source, size_t bytes);
FP4JIT_API fp4jit_status fp4jit_memory_download(const fp4jit_memory* memory, void* destination, size_t bytes);

// The sizes of a tensor's buffers, padding included. Each result is optional.
FP4JIT_API fp4jit_status fp4jit_tensor_bytes(const fp4jit_tensor* tensor, size_t* code_bytes, size_t* scale_bytes);

// With a null handle these work on host memory. They set the layouts of an output to the concrete ones, as names that
// live as long as the library.
FP4JIT_API fp4jit_status fp4jit_quantise(const fp4jit_handle* handle, const void* values, fp4jit_tensor* output,
                                         const fp4jit_convert_options* options);
FP4JIT_API fp4jit_status fp4jit_dequantise(const fp4jit_handle* handle, const fp4jit_tensor* input, void* values,
                                           const fp4jit_convert_options* options);
FP4JIT_API fp4jit_status fp4jit_repack(const fp4jit_handle* handle, const fp4jit_tensor* input, fp4jit_tensor* output,
                                       const fp4jit_convert_options* options);

// The same for [rows, k] activations and FP8, as quantize_fp8 in fp4jit/tensors.hpp. The rule is "token" by default.
FP4JIT_API fp4jit_status fp4jit_quantize_fp8(const fp4jit_handle* handle, int64_t rows, int64_t k, const void* values,
                                             void* codes, void* scales, const fp4jit_convert_options* options);

// The FP4 calls, spelled as in Python and the CLI.
FP4JIT_API fp4jit_status fp4jit_quantize(const fp4jit_handle* handle, const void* values, fp4jit_tensor* output,
                                         const fp4jit_convert_options* options);
FP4JIT_API fp4jit_status fp4jit_dequantize(const fp4jit_handle* handle, const fp4jit_tensor* input, void* values,
                                           const fp4jit_convert_options* options);

#ifdef __cplusplus
}
#endif

#endif
