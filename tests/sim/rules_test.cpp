#include "bench.hpp"
#include "support/test.hpp"

namespace fp4jit::test {
namespace {

using Catch::Contains;

struct Twins {
  std::string name;
  std::string instruction;  // what the error must name
  std::string reason;
  std::uint32_t workgroups = 1;
};

const std::vector<Twins> kTwins{
    {"stray_load", "global_load_ubyte", "offset 512 from one of 512 bytes"},
    {"stray_lds", "ds_write_b32", "outside the workgroup's 1024 bytes"},
    {"misaligned_atomic", "ds_add_u32", "misaligned LDS address"},
    {"scalar_offset", "buffer_load_dword", "the scalar offset"},
    {"unknown_instruction", "v_cubeid_f32", "lacks this instruction"},
    {"early_register", "v_mov_b32", "before a wait on vmcnt"},
    {"early_scalar", "s_mul_i32", "before a wait on lgkmcnt"},
    {"early_permute", "ds_bpermute_b32", "before a wait on lgkmcnt"},
    {"early_lds", "global_load_lds_dword", "before a wait on vmcnt"},
    {"early_addend", "global_atomic_pk_add_bf16", "before a wait on lgkmcnt"},
    {"wait_after_barrier", "global_load_lds_dword", "wait for it on vmcnt before the barrier"},
    {"read_after_write", "ds_write_b32", "no barrier lies between them"},
    {"write_after_read", "ds_read_b32", "no barrier lies between them"},
    {"read_in_flight", "ds_read_b32", "wait for it on lgkmcnt before the barrier"},
    {"used_before_write", "ds_write_b32", "no barrier lies between them"},
    {"used_after_write", "ds_write_b32", "no barrier lies between them"},
    {"atomic_after_write", "ds_write_b32", "no barrier lies between them"},
    {"atomic_in_flight", "ds_add_u32", "wait for it on lgkmcnt before the barrier"},
    {"uninitialised_lds", "ds_read_b32", "a result that depends on uninitialised LDS"},
    {"unwritten_memory", "global_load_dword", "a result that depends on never-written device memory"},
    {"uninitialised_counter", "ds_add_u32", "a result that depends on uninitialised LDS"},
    {"undefined_term", "ds_read_b32", "a result that depends on uninitialised LDS"},
    {"undefined_neighbour", "ds_read_b32", "a result that depends on uninitialised LDS"},
    {"undefined_branch", "ds_read_b32", "the EXEC mask depends on uninitialised LDS"},
    {"undefined_address", "ds_read_b32", "the address depends on uninitialised LDS"},
    {"undefined_matrix_row", "ds_read_b32", "a result that depends on uninitialised LDS"},
    {"undefined_fp8", "ds_read_b32", "a result that depends on uninitialised LDS"},
    {"undefined_fp4", "ds_read_b32", "a result that depends on uninitialised LDS"},
    {"stuck_barrier", "s_barrier", "can never complete"},
    {"endless_loop", "s_", "has not ended after"},
    {"matrix_result", "v_mfma_f32_16x16x32_bf16", "needs 8 wait states"},
    {"fp8_result", "v_mfma_f32_32x32x64_f8f6f4", "needs 20 wait states"},
    {"mixed_sums", "v_mfma_f32_16x16x128_f8f6f4", "needs 10 wait states"},
    {"converted_half", "v_cvt_pk_fp8_f32", "needs 1 wait states"},
    {"dpp_source", "v_mov_b32_dpp", "needs 2 wait states"},
    {"scalar_address", "global_load_dword", "needs 5 wait states"},
    {"converted_byte", "v_cvt_scalef32_pk_fp4_f32", "needs 1 wait states"},
    {"store_data", "global_store_dwordx4", "needs 2 wait states"},
    {"lds_base", "global_load_lds_dword", "a hazard on m0"},
    {"memory_between_waves", "global_store_dword", "no barrier lies between them"},
    {"undrained_stores", "buffer_store_dword", "no wait on vmcnt", 2},
    {"cached_store", "buffer_store_dword", "stays in its XCD", 2},
    {"cached_load", "buffer_load_dword", "no buffer_inv sc1", 2},
    {"undrained_release", "buffer_store_dword", "no wait on vmcnt", 2},
    {"missing_release", "buffer_store_dword", "stays in its XCD", 2},
    {"missing_acquire", "buffer_load_dword", "no buffer_inv sc1", 2},
};

}  // namespace

TEST_CASE("Each rule catches its faulty kernel and passes the corrected twin", "[rules]") {
  const std::string source = kernel_source("rules.hip");
  const Values in = random_values(128);
  const Settings settings;
  settings->set_instruction_budget(50'000);
  for (const Twins& twins : kTwins) {
    for (std::uint64_t seed = 0; seed < 4; ++seed) {
      CAPTURE(twins.name, seed);
      settings->set_seed(seed);
      const auto run = [&](const char* twin) {
        return Bench(simulator(), source, in, in.size()).run(twins.name + twin, {twins.workgroups, 128});
      };
      CHECK_THROWS_WITH(run("_faulty"), Contains("`" + twins.instruction) && Contains(twins.reason));
      CHECK(run("_fixed") == in);
    }
  }
}

}  // namespace fp4jit::test
