if(TARGET fp4jit_sim)
  add_dependencies(test_c fp4jit_sim)
endif()
