cmake_minimum_required(VERSION 3.22)
project(fp4jit VERSION 0.1.0 DESCRIPTION "Just-in-time FP4 matrix products" LANGUAGES CXX)

option(FP4JIT_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(FP4JIT_WERROR "Treat compiler warnings as errors" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
  set(CMAKE_CXX_FLAGS_RELEASE "-O2" CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# No contraction: the host quantisers must round every step as the device does.
add_compile_options(-Wall -Wextra -Wshadow -Wno-missing-field-initializers -ffp-contract=off
                    $<$<BOOL:${FP4JIT_WERROR}>:-Werror>)

# The build tree mirrors an installation, so both find their parts by the same relative paths.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/share/fp4jit)
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/tuning_db ${PROJECT_BINARY_DIR}/share/fp4jit/tuning_db SYMBOLIC)

find_package(Threads REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json 3.10 REQUIRED)
include(tools/cmake/vendors.cmake)

add_subdirectory(src)
foreach(tool worker sim cli bench)
  if(EXISTS ${PROJECT_SOURCE_DIR}/tools/${tool}/CMakeLists.txt)
    add_subdirectory(tools/${tool})
  endif()
endforeach()
include(tools/cmake/install.cmake)
if(FP4JIT_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
