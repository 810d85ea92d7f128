file(GLOB core_sources CONFIGURE_DEPENDS execute/*.cpp check/*.cpp timing/*.cpp launch.cpp)
add_library(fp4jit_sim_core STATIC ${core_sources})
target_include_directories(fp4jit_sim_core PUBLIC .. ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(fp4jit_sim_core PUBLIC fmt::fmt Threads::Threads)

# Loops over a wave's lanes are the simulator's whole cost, so they get wide vectors where this machine has them.
set(lane_options -O3 -fno-math-errno -fno-trapping-math)
include(CheckCXXSourceRuns)
check_cxx_source_runs([[int main() { return !(__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")); }]]
                      FP4JIT_SIM_AVX2)
if(FP4JIT_SIM_AVX2)
  target_compile_options(fp4jit_sim_core PRIVATE -mavx2 -mfma)
  target_compile_definitions(fp4jit_sim_core PUBLIC FP4JIT_SIM_AVX2)
endif()
set_source_files_properties(execute/lanes.cpp execute/matrix.cpp execute/integer_table.cpp execute/float_table.cpp
                            PROPERTIES COMPILE_OPTIONS "${lane_options}")

file(GLOB runtime_sources CONFIGURE_DEPENDS runtime/*.cpp)
add_library(fp4jit_sim SHARED ${runtime_sources})
target_link_libraries(fp4jit_sim PRIVATE fp4jit_sim_core fp4jit_hip_headers)
# Its calls to its own exports must not reach a real HIP runtime, and threads keep its state until they end.
target_link_options(fp4jit_sim PRIVATE LINKER:-Bsymbolic LINKER:-z,nodelete)
add_dependencies(fp4jit fp4jit_sim)

if(NOT PROJECT_IS_TOP_LEVEL)
  return()
endif()
# Fits the timing model's constants to measured times of aiter's kernels.
add_library(fp4jit_sim_fitting STATIC fit/fit.cpp fit/bf16_kernels.cpp)
target_link_libraries(fp4jit_sim_fitting PUBLIC fp4jit_sim_core fp4jit_tools)
add_executable(fp4jit_sim_fit fit/main.cpp)
target_link_libraries(fp4jit_sim_fit PRIVATE fp4jit_sim_fitting)
