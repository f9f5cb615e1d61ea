# These loop over every element of every output.
set_source_files_properties(tests/kernels/problem.cpp tests/kernels/values.cpp PROPERTIES COMPILE_OPTIONS -O2)
