rung_add_test(models rung_models rung_cpu nlohmann_json::nlohmann_json)
