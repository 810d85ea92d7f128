# Finds the vendors' headers. Their libraries are loaded at run time, so nothing here is linked.
# Gives the interface targets fp4jit_hip_headers and fp4jit_cuda_headers, and FP4JIT_WITH_HIP and FP4JIT_WITH_CUDA.
# -DFP4JIT_HIP_INCLUDE_DIR=OFF or -DFP4JIT_CUDA_INCLUDE_DIR=OFF leaves a vendor's GPUs out.

find_path(FP4JIT_HIP_INCLUDE_DIR hip/hiprtc.h
          HINTS $ENV{FP4JIT_HIPRTC_DIR}/usr $ENV{ROCM_PATH} /opt/rocm $ENV{XDG_CACHE_HOME}/fp4jit/hiprtc/usr
                $ENV{HOME}/.cache/fp4jit/hiprtc/usr
          PATH_SUFFIXES include)
find_path(FP4JIT_CUDA_INCLUDE_DIR nvrtc.h
          HINTS $ENV{CUDA_HOME} $ENV{CUDA_PATH} /usr/local/cuda $ENV{XDG_CACHE_HOME}/fp4jit/nvrtc
                $ENV{HOME}/.cache/fp4jit/nvrtc
          PATH_SUFFIXES include)

add_library(fp4jit_hip_headers INTERFACE)
set(FP4JIT_WITH_HIP OFF)
if(FP4JIT_HIP_INCLUDE_DIR)
  set(FP4JIT_WITH_HIP ON)
  # An unpacked Debian folder holds other headers too; show the host compiler hip/ alone.
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/vendor)
  file(CREATE_LINK ${FP4JIT_HIP_INCLUDE_DIR}/hip ${PROJECT_BINARY_DIR}/vendor/hip SYMBOLIC)
  target_include_directories(fp4jit_hip_headers SYSTEM INTERFACE ${PROJECT_BINARY_DIR}/vendor)
  target_compile_definitions(fp4jit_hip_headers INTERFACE __HIP_PLATFORM_AMD__ FP4JIT_WITH_HIP)
else()
  # Enough for the simulator and hipRTC, so that every package has them.
  target_include_directories(fp4jit_hip_headers SYSTEM INTERFACE ${PROJECT_SOURCE_DIR}/tools/hip_subset)
endif()

add_library(fp4jit_cuda_headers INTERFACE)
set(FP4JIT_WITH_CUDA OFF)
if(FP4JIT_CUDA_INCLUDE_DIR)
  set(FP4JIT_WITH_CUDA ON)
  target_include_directories(fp4jit_cuda_headers SYSTEM INTERFACE ${FP4JIT_CUDA_INCLUDE_DIR})
  target_compile_definitions(fp4jit_cuda_headers INTERFACE FP4JIT_WITH_CUDA)
endif()

if(NOT FP4JIT_WITH_HIP AND NOT FP4JIT_WITH_CUDA)
  message(FATAL_ERROR "fp4jit found neither HIP's nor CUDA's headers. Install ROCm 7 (ROCM_PATH) or the CUDA "
                      "toolkit (CUDA_HOME), or run tools/fetch-hiprtc or tools/fetch-nvrtc from a clone of fp4jit.")
endif()
message(STATUS "fp4jit back ends: HIP ${FP4JIT_WITH_HIP}, CUDA ${FP4JIT_WITH_CUDA}")
