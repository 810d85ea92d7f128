# The threaded tests with the layers that they exercise under ThreadSanitizer. The rest comes from the usual archive,
# which spares a second build: `cmake --build build --target test_dispatch_tsan && build/bin/test_dispatch_tsan`.
file(GLOB sanitised CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/dispatch/*.cpp ${PROJECT_SOURCE_DIR}/src/jit/*.cpp)
add_executable(test_dispatch_tsan EXCLUDE_FROM_ALL dispatch/threads_test.cpp dispatch/fixture.cpp support/processes.cpp
                                                   ${sanitised})
target_compile_options(test_dispatch_tsan PRIVATE -fsanitize=thread -g1)
target_link_options(test_dispatch_tsan PRIVATE -fsanitize=thread)
target_link_libraries(test_dispatch_tsan PRIVATE fp4jit_test_support)
add_dependencies(test_dispatch_tsan test_dispatch)
# Otherwise clang-tidy would check these files twice.
set_target_properties(test_dispatch_tsan PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
