# The longest suite starts first.
set_tests_properties(kernel PROPERTIES COST 1000)
