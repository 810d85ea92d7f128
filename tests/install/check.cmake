# Script: installs the build in BUILD, moves the installation, and builds and runs the examples against it.
set(work ${BUILD}/install-test)
set(prefix "${work}/moved here")
file(REMOVE_RECURSE ${work})

function(run)
  execute_process(COMMAND ${ARGN} COMMAND_ECHO STDOUT COMMAND_ERROR_IS_FATAL ANY)
endfunction()

run(${CMAKE_COMMAND} --install ${BUILD} --prefix ${work}/installed)
file(RENAME ${work}/installed ${prefix})

set(device sim)
if(DEFINED ENV{FP4JIT_TEST_DEVICE})
  set(device $ENV{FP4JIT_TEST_DEVICE})
endif()
# An empty cache makes the installed worker compile.
set(ENV{FP4JIT_CACHE_DIR} ${work}/cache)

run(${CMAKE_COMMAND} -S ${CMAKE_CURRENT_LIST_DIR}/../../docs/examples -B ${work}/examples -G ${GENERATOR}
    -DCMAKE_CXX_COMPILER=${COMPILER} -DCMAKE_CXX_FLAGS=${FLAGS} -DCMAKE_C_FLAGS=${FLAGS} -DCMAKE_PREFIX_PATH=${prefix})
run(${CMAKE_COMMAND} --build ${work}/examples)
run(${work}/examples/example_cpp ${device} ${work}/tuned.json)
run(${work}/examples/example_c ${device})
run(${prefix}/bin/fp4jit bench --device ${device} --shape 4x64x256)

file(GLOB shipped RELATIVE ${BUILD} ${BUILD}/share/fp4jit/tuning_db/*.json)
foreach(file ${shipped} bin/fp4jit-fetch-hiprtc)
  if(NOT EXISTS ${prefix}/${file})
    message(FATAL_ERROR "the installation lacks ${file}")
  endif()
endforeach()
file(REMOVE_RECURSE ${work})
