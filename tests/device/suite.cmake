if(TARGET fp4jit_sim)
  add_dependencies(test_device fp4jit_sim)
endif()
