// Quantises weights on the host, multiplies bf16 activations by them on a device, and checks the result.
//
//   example_c DEVICE     as in: example_c sim
#include <fp4jit/fp4jit.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { M = 4, N = 64, K = 256 };

static void check(fp4jit_status status) {
  if (status == FP4JIT_OK) return;
  fprintf(stderr, "%s\n", fp4jit_last_error());
  exit(1);
}

static fp4jit_memory* on_device(const fp4jit_handle* handle, const void* contents, size_t bytes) {
  fp4jit_memory* memory;
  check(fp4jit_memory_create(handle, bytes, &memory));
  check(fp4jit_memory_upload(memory, contents, bytes));
  return memory;
}

static uint16_t bf16(float value) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  return (uint16_t)(bits >> 16);
}

int main(int count, char** words) {
  // MXFP4 holds the integers from -4 to 4 exactly, so the product can be checked exactly.
  static float activations[M * K], weights[N * K], result[M * N];
  static uint16_t a_bits[M * K];
  for (int i = 0; i < M * K; ++i) a_bits[i] = bf16(activations[i] = (float)(rand() % 9 - 4));
  for (int i = 0; i < N * K; ++i) weights[i] = (float)(rand() % 9 - 4);
  memset(result, 0xFF, sizeof result);

  static uint8_t codes[N * K / 2], scales[N * K / 32];
  fp4jit_tensor tensor = FP4JIT_TENSOR_INIT;
  tensor.rows = N;
  tensor.k = K;
  tensor.codes = codes;
  tensor.scales = scales;
  fp4jit_convert_options from_floats = FP4JIT_CONVERT_OPTIONS_INIT;
  from_floats.dtype = "fp32";
  check(fp4jit_quantize(NULL, weights, &tensor, &from_floats));

  fp4jit_options options = FP4JIT_OPTIONS_INIT;
  if (count > 1) options.device = words[1];
  fp4jit_handle* handle;
  check(fp4jit_handle_create(&options, &handle));
  fp4jit_memory* a = on_device(handle, a_bits, sizeof a_bits);
  fp4jit_memory* b = on_device(handle, codes, sizeof codes);
  fp4jit_memory* b_scale = on_device(handle, scales, sizeof scales);
  fp4jit_memory* c = on_device(handle, result, sizeof result);

  fp4jit_problem problem = FP4JIT_PROBLEM_INIT;
  problem.m = M;
  problem.n = N;
  problem.k = K;
  problem.out_dtype = "fp32";
  fp4jit_arguments arguments = FP4JIT_ARGUMENTS_INIT;
  arguments.a = fp4jit_memory_data(a);
  arguments.b = fp4jit_memory_data(b);
  arguments.b_scale = fp4jit_memory_data(b_scale);
  arguments.c = fp4jit_memory_data(c);
  check(fp4jit_gemm(handle, &problem, &arguments, NULL));
  check(fp4jit_synchronize(handle, NULL));
  check(fp4jit_memory_download(c, result, sizeof result));

  int wrong = 0;
  for (int at = 0; at < M * N; ++at) {
    float sum = 0;
    for (int k = 0; k < K; ++k) sum += activations[at / N * K + k] * weights[at % N * K + k];
    wrong += result[at] != sum;
  }
  printf("%d of %d outputs are wrong\n", wrong, M * N);

  fp4jit_memory_destroy(a);
  fp4jit_memory_destroy(b);
  fp4jit_memory_destroy(b_scale);
  fp4jit_memory_destroy(c);
  fp4jit_handle_destroy(handle);
  return wrong != 0;
}
