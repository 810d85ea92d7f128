# Builds the examples against an installed fp4jit, or, with -DFP4JIT_GIT=URL, against one that it fetches.
cmake_minimum_required(VERSION 3.22)
project(fp4jit_examples LANGUAGES C CXX)

if(FP4JIT_GIT)
  include(FetchContent)
  FetchContent_Declare(fp4jit GIT_REPOSITORY ${FP4JIT_GIT} GIT_TAG main)
  FetchContent_MakeAvailable(fp4jit)
else()
  find_package(fp4jit 0.1 REQUIRED)
endif()

add_executable(example_cpp example.cpp)
target_link_libraries(example_cpp PRIVATE fp4jit::fp4jit)
add_executable(example_c example.c)
target_link_libraries(example_c PRIVATE fp4jit::fp4jit)
