rung_library(rung_onnx_runner runner)
set_source_files_properties(runner/operators.cpp PROPERTIES COMPILE_OPTIONS -O1)
rung_test(export rung_onnx_runner rung_harness rung_predict)
