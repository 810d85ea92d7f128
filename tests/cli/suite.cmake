add_dependencies(test_cli fp4jit_cli)
