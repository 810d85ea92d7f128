file(GLOB_RECURSE templates CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/kernels_templates/*.hip)
set(embedded ${PROJECT_BINARY_DIR}/generated/embedded_templates.inc)
add_custom_command(
  OUTPUT ${embedded}
  COMMAND ${CMAKE_COMMAND} -DTEMPLATES=${PROJECT_SOURCE_DIR}/kernels_templates -DOUTPUT=${embedded} -P
          ${PROJECT_SOURCE_DIR}/tools/cmake/embed_templates.cmake
  DEPENDS ${templates} ${PROJECT_SOURCE_DIR}/tools/cmake/embed_templates.cmake
  COMMENT "Embedding the kernel templates")

# A layer includes only the layers before it.
set(layers base os core codegen jit device db checkpoint kernel tune dispatch c)
set(sources ${embedded})
foreach(layer ${layers})
  file(GLOB_RECURSE layer_sources CONFIGURE_DEPENDS ${layer}/*.cpp)
  list(APPEND sources ${layer_sources})
endforeach()

# Only these see the vendors' headers, so that adding or dropping a vendor rebuilds little.
set(back_ends ${CMAKE_CURRENT_SOURCE_DIR}/device/cuda.cpp ${CMAKE_CURRENT_SOURCE_DIR}/device/hip.cpp)
list(REMOVE_ITEM sources ${back_ends})
add_library(fp4jit_back_ends OBJECT ${back_ends})
target_include_directories(fp4jit_back_ends PRIVATE . include)
target_link_libraries(fp4jit_back_ends PRIVATE fmt::fmt fp4jit_hip_headers fp4jit_cuda_headers)

# The CLI and the tests link this archive; users link the shared library, which exports include/ alone.
add_library(fp4jit_internal STATIC ${sources} $<TARGET_OBJECTS:fp4jit_back_ends>)
target_include_directories(fp4jit_internal PUBLIC . include ${PROJECT_SOURCE_DIR}/kernels_templates
                           PRIVATE ${PROJECT_BINARY_DIR}/generated)
target_compile_definitions(fp4jit_internal PUBLIC FP4JIT_VERSION="${PROJECT_VERSION}")
target_link_libraries(fp4jit_internal PUBLIC fmt::fmt nlohmann_json::nlohmann_json Threads::Threads ${CMAKE_DL_LIBS})

add_library(fp4jit SHARED $<TARGET_OBJECTS:fp4jit_internal> $<TARGET_OBJECTS:fp4jit_back_ends>)
add_library(fp4jit::fp4jit ALIAS fp4jit)
target_include_directories(fp4jit INTERFACE $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
                                            $<INSTALL_INTERFACE:include>)
target_compile_features(fp4jit INTERFACE cxx_std_20)
target_link_libraries(fp4jit PRIVATE fmt::fmt Threads::Threads ${CMAKE_DL_LIBS})
set(exports ${PROJECT_SOURCE_DIR}/tools/cmake/exports.map)
# A graph calls back into the library when it ends, which may be after a dlclose.
target_link_options(fp4jit PRIVATE LINKER:--version-script=${exports} LINKER:-z,nodelete)
# A minor release may grow the C++ structs, which carry no size, so it changes the soname.
set_target_properties(fp4jit PROPERTIES VERSION ${PROJECT_VERSION} LINK_DEPENDS ${exports}
                                        SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
