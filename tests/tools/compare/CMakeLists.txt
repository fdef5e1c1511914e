rung_add_test(compare rung_api rung_harness REAL_DATA)
