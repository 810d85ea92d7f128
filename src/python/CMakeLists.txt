find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
find_package(nanobind CONFIG)
if(NOT nanobind_FOUND)
  message(FATAL_ERROR "fp4jit's Python package needs nanobind; run: ${Python_EXECUTABLE} -m pip install nanobind")
endif()

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
nanobind_add_module(fp4jit_python NB_STATIC NOMINSIZE NB_SUPPRESS_WARNINGS NB_DOMAIN fp4jit ${sources})
# Its assertions would otherwise name the folder that it was installed in.
target_compile_options(nanobind-static PRIVATE -w PUBLIC -ffile-prefix-map=${NB_DIR}=nanobind)
target_link_libraries(fp4jit_python PRIVATE fp4jit_internal)
# A process may load libfp4jit too, perhaps of another release.
target_link_options(fp4jit_python PRIVATE LINKER:--exclude-libs,ALL)
add_dependencies(fp4jit_python fp4jit_cli fp4jit_sim)

# build/python is a package that can be imported where it lies.
set(package ${PROJECT_BINARY_DIR}/python/fp4jit)
set_target_properties(fp4jit_python PROPERTIES OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package})
file(MAKE_DIRECTORY ${package})
file(GLOB_RECURSE modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/fp4jit fp4jit/*.py)
foreach(name ${modules})
  get_filename_component(folder ${package}/${name} DIRECTORY)
  file(MAKE_DIRECTORY ${folder})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/fp4jit/${name} ${package}/${name} SYMBOLIC)
endforeach()
foreach(folder bin lib libexec share)
  file(CREATE_LINK ../../${folder} ${package}/${folder} SYMBOLIC)
endforeach()

# The wheel's part. scikit-build-core adds the Python files.
set(in_wheel COMPONENT python EXCLUDE_FROM_ALL)
fp4jit_set_rpath(fp4jit_python "")
install(TARGETS fp4jit_python LIBRARY DESTINATION fp4jit ${in_wheel})
fp4jit_install_runtime(fp4jit/ ${in_wheel})
