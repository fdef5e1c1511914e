rung_add_test(cuda rung_cuda rung_op_table rung_models)
