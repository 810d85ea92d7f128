if(TARGET fp4jit_sim)
  add_dependencies(test_kernel fp4jit_sim)
endif()
# The longest suite starts first.
set_tests_properties(kernel PROPERTIES COST 1000)
