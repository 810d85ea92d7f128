# Tests spend their time in the library and the simulator, so their own code is built for compile speed.
add_compile_options(-O0)

file(GLOB support_sources CONFIGURE_DEPENDS support/*.cpp)
add_library(fp4jit_test_support STATIC ${support_sources})
target_include_directories(fp4jit_test_support PUBLIC .)
target_link_libraries(fp4jit_test_support PUBLIC fp4jit_tools fp4jit_hip_headers fp4jit_cuda_headers Catch2::Catch2)
target_compile_definitions(fp4jit_test_support PUBLIC FP4JIT_CATCH2_VERSION=${Catch2_VERSION_MAJOR})

# One program per folder: build/bin/test_<folder>.
foreach(suite os core codegen jit device db kernel tune dispatch c sim cli)
  file(GLOB suite_sources CONFIGURE_DEPENDS ${suite}/*.cpp)
  if(NOT suite_sources)
    continue()
  endif()
  add_executable(test_${suite} ${suite_sources})
  target_link_libraries(test_${suite} PRIVATE fp4jit_test_support)
  add_dependencies(test_${suite} fp4jit_sim)
  add_test(NAME ${suite} COMMAND test_${suite})
  include(${suite}/suite.cmake OPTIONAL)
endforeach()

# The fuzzers are a project of their own; this target tells clang-tidy how to read them.
file(GLOB fuzzer_sources fuzz/*.cpp)
add_library(fuzzers OBJECT EXCLUDE_FROM_ALL ${fuzzer_sources})
target_link_libraries(fuzzers PRIVATE fp4jit_tools)

if(TARGET fp4jit_python)
  find_package(Python REQUIRED COMPONENTS Interpreter)
  add_test(NAME python COMMAND ${Python_EXECUTABLE} -m pytest -q -rs WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(python PROPERTIES ENVIRONMENT PYTHONPATH=${PROJECT_BINARY_DIR}/python)
endif()
add_executable(run_kernel python/run_kernel.cpp)
target_link_libraries(run_kernel PRIVATE fp4jit_test_support)
add_dependencies(run_kernel fp4jit_sim)

foreach(script fetch-hiprtc layers)
  add_test(NAME ${script} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/scripts/${script})
endforeach()
add_executable(idle_tests scripts/idle_tests.cpp)
target_link_libraries(idle_tests PRIVATE fp4jit_test_support)
add_dependencies(idle_tests fp4jit_sim)
add_test(NAME skips COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/scripts/skips $<TARGET_FILE:idle_tests>)

add_test(NAME install
         COMMAND ${CMAKE_COMMAND} -DBUILD=${PROJECT_BINARY_DIR} -DGENERATOR=${CMAKE_GENERATOR}
                 -DCOMPILER=${CMAKE_CXX_COMPILER} -DFLAGS=${CMAKE_CXX_FLAGS} -P
                 ${CMAKE_CURRENT_SOURCE_DIR}/install/check.cmake)
# That test builds the examples itself; this target tells clang-tidy how.
add_executable(example_cpp EXCLUDE_FROM_ALL ../docs/examples/example.cpp)
target_link_libraries(example_cpp PRIVATE fp4jit::fp4jit)
