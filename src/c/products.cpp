// The C forms of fp4jit/fp4jit.hpp.
#include "c/boundary.hpp"
#include "core/problem_fields.hpp"

using namespace fp4jit;
using namespace fp4jit::c;

// NOLINTBEGIN(readability-identifier-naming): the C interface names them
struct fp4jit_plan : Plan {};
struct fp4jit_memory : Memory {};
// NOLINTEND(readability-identifier-naming)

namespace {

// The structs' first sizes, which stay valid.
constexpr std::size_t kFirstOptionsBytes = 80;
constexpr std::size_t kFirstProblemBytes = 96;
constexpr std::size_t kFirstArgumentsBytes = 176;
constexpr std::size_t kFirstPlanOptionsBytes = 24;

Options options_of(const fp4jit_options* pointer) {
  Options options;
  if (pointer == nullptr) return options;
  const auto given = sized(*pointer, FP4JIT_OPTIONS_INIT, kFirstOptionsBytes, "options");
  if (given.device != nullptr) options.device = given.device;
  for (std::size_t index = 0; index < given.database_count; ++index) {
    if (given.databases == nullptr || given.databases[index] == nullptr) {
      reject("options->databases[{}] is null, but database_count is {}", index, given.database_count);
    }
    options.databases.emplace_back(given.databases[index]);
  }
  if (given.cache_dir != nullptr) options.cache_dir = given.cache_dir;
  if (given.miss_log != nullptr) options.miss_log = given.miss_log;
  options.shipped_databases = read_switch(given.shipped_databases, "shipped_databases");
  if (given.no_compile != FP4JIT_FROM_ENVIRONMENT) options.no_compile = read_switch(given.no_compile, "no_compile");
  if (given.tune != FP4JIT_FROM_ENVIRONMENT) options.tune = read_switch(given.tune, "tune");
  if (given.tune_seconds != FP4JIT_FROM_ENVIRONMENT) options.tune_seconds = given.tune_seconds;
  return options;
}

Problem problem_of(const fp4jit_problem* pointer) {
  const auto given = sized(required(pointer, "problem"), FP4JIT_PROBLEM_INIT, kFirstProblemBytes, "problem");
  Problem problem;
  for_each_field([&]<typename SomeField>(const SomeField& field) {
    if constexpr (NumberField<SomeField>) {
      field.of(problem) = field.of(given);
    } else {
      read_name(field.of(given), field.of(problem));
    }
  });
  check_named_rule(problem.op, given.rule);
  return problem;
}

Arguments arguments_of(const fp4jit_arguments* pointer) {
  const auto given = sized(required(pointer, "arguments"), FP4JIT_ARGUMENTS_INIT, kFirstArgumentsBytes, "arguments");
  Arguments arguments{.a = given.a,
                      .a_scale = given.a_scale,
                      .b = given.b,
                      .b_scale = given.b_scale,
                      .c = given.c,
                      .bias = given.bias,
                      .alpha = given.alpha,
                      .alpha_device = given.alpha_device,
                      .a_global_scale = given.a_global_scale,
                      .a_global_scale_device = given.a_global_scale_device,
                      .a_strides = {given.a_row_stride, given.a_batch_stride, given.a_scale_batch_stride},
                      .b_strides = {given.b_row_stride, given.b_batch_stride, given.b_scale_batch_stride},
                      .c_strides = {given.c_row_stride, given.c_batch_stride},
                      .workspace = given.workspace,
                      .workspace_bytes = given.workspace_bytes,
                      .workspace_zeroed = read_switch(given.workspace_zeroed, "workspace_zeroed"),
                      .column_alpha = given.column_alpha,
                      .limit = read_limit(given.limit),
                      .groups = given.groups,
                      .expert_alpha = given.expert_alpha};
  read_name(given.bias_dtype, arguments.bias_dtype);
  return arguments;
}

PlanOptions plan_options_of(const fp4jit_plan_options* pointer) {
  if (pointer == nullptr) return {};
  const auto given = sized(*pointer, FP4JIT_PLAN_OPTIONS_INIT, kFirstPlanOptionsBytes, "options");
  return {.config = given.config == nullptr ? "" : given.config, .stream = given.stream};
}

template <typename Object, typename Make>
fp4jit_status create(Object** result, const char* name, Make make) {
  return guarded([&] {
    required(result, name) = nullptr;
    *result = new Object{make()};
  });
}

}  // namespace

fp4jit_status fp4jit_handle_create(const fp4jit_options* options, fp4jit_handle** handle) {
  return create(handle, "handle", [&] { return Handle(options_of(options)); });
}

void fp4jit_handle_destroy(fp4jit_handle* handle) { delete handle; }

fp4jit_status fp4jit_handle_describe(const fp4jit_handle* handle, const char** device, const char** arch) {
  return guarded([&] {
    give(device, required(handle, "handle").device().c_str());
    give(arch, handle->arch().c_str());
  });
}

fp4jit_status fp4jit_gemm(const fp4jit_handle* handle, const fp4jit_problem* problem, const fp4jit_arguments* arguments,
                          void* stream) {
  return guarded([&] { required(handle, "handle").gemm(problem_of(problem), arguments_of(arguments), stream); });
}

fp4jit_status fp4jit_warm_up(const fp4jit_handle* handle, const fp4jit_problem* problem, int64_t first_m,
                             void* stream) {
  return guarded([&] { required(handle, "handle").warm_up(problem_of(problem), first_m, stream); });
}

fp4jit_status fp4jit_tune(const fp4jit_handle* handle, const fp4jit_problem* problem,
                          const fp4jit_tuning_options* options, fp4jit_tuned* result) {
  return guarded([&] {
    check_result(result);
    thread_local Tuned last;
    last = required(handle, "handle").tune(problem_of(problem), tuning_options_of(options));
    give_tuned(result, last);
  });
}

fp4jit_status fp4jit_synchronize(const fp4jit_handle* handle, void* stream) {
  return guarded([&] { required(handle, "handle").synchronize(stream); });
}

fp4jit_status fp4jit_plan_create(const fp4jit_handle* handle, const fp4jit_problem* problem,
                                 const fp4jit_plan_options* options, fp4jit_plan** plan) {
  return create(plan, "plan",
                [&] { return required(handle, "handle").prepare(problem_of(problem), plan_options_of(options)); });
}

void fp4jit_plan_destroy(fp4jit_plan* plan) { delete plan; }

fp4jit_status fp4jit_plan_run(const fp4jit_plan* plan, int64_t m, const fp4jit_arguments* arguments, void* stream) {
  return guarded([&] { required(plan, "plan").run(m, arguments_of(arguments), stream); });
}

fp4jit_status fp4jit_plan_workspace_bytes(const fp4jit_plan* plan, size_t* bytes) {
  return guarded([&] { required(bytes, "bytes") = required(plan, "plan").workspace_bytes(); });
}

fp4jit_status fp4jit_plan_explain(const fp4jit_plan* plan, const char** config, const char** origin,
                                  const char** reason) {
  return guarded([&] { give_explanation(required(plan, "plan").explanation(), config, origin, reason); });
}

fp4jit_status fp4jit_memory_create(const fp4jit_handle* handle, size_t bytes, fp4jit_memory** memory) {
  return create(memory, "memory", [&] { return Memory(required(handle, "handle"), bytes); });
}

void fp4jit_memory_destroy(fp4jit_memory* memory) { delete memory; }

void* fp4jit_memory_data(const fp4jit_memory* memory) { return memory == nullptr ? nullptr : memory->data(); }

fp4jit_status fp4jit_memory_upload(const fp4jit_memory* memory, const void* source, size_t bytes) {
  return guarded([&] { required(memory, "memory").upload(source, bytes); });
}

fp4jit_status fp4jit_memory_download(const fp4jit_memory* memory, void* destination, size_t bytes) {
  return guarded([&] { required(memory, "memory").download(destination, bytes); });
}
