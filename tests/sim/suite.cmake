target_link_libraries(test_sim PRIVATE fp4jit_sim_core)
target_compile_definitions(test_sim PRIVATE FP4JIT_SIM_TEST_KERNELS="${CMAKE_CURRENT_LIST_DIR}/kernels")
# A machine without HIP's headers has no hipRTC either, as a rule.
if(NOT FP4JIT_WITH_HIP)
  set_tests_properties(sim PROPERTIES DISABLED ON)
endif()
