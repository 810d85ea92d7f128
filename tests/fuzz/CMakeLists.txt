# A project of its own, since it needs clang and only the readers' sources. tests/fuzz/run builds and runs it.
cmake_minimum_required(VERSION 3.22)
project(fp4jit_fuzz LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
find_package(fmt REQUIRED)
find_package(nlohmann_json 3.10 REQUIRED)
add_compile_options(-O1 -gline-tables-only -D_GLIBCXX_ASSERTIONS -fsanitize=fuzzer-no-link,address,undefined
                    -fno-sanitize-recover=all)
add_link_options(-fsanitize=fuzzer,address,undefined)

set(src ${PROJECT_SOURCE_DIR}/../../src)
file(GLOB sources ${src}/core/*.cpp ${src}/tune/shapes/*.cpp)
list(FILTER sources INCLUDE REGEX "/(config|files|layouts|names|npy|problem|shapes/.*)\\.cpp$")
foreach(name database entry entry_json json text)
  list(APPEND sources ${src}/db/${name}.cpp)
endforeach()
add_library(readers STATIC ${sources})
target_include_directories(readers PUBLIC ${src} ${src}/include)
target_link_libraries(readers PUBLIC fmt::fmt nlohmann_json::nlohmann_json)

foreach(reader config database npy shapes)
  add_executable(fuzz_${reader} ${reader}.cpp)
  target_link_libraries(fuzz_${reader} PRIVATE readers)
endforeach()
