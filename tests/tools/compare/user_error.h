#pragma once

#include <doctest/doctest.h>

#include "engine/core/error.h"

// Checks that `function` throws a user error whose message contains `expected_text`.
void check_user_error(const auto& function, const std::string& expected_text) try {
    function();
    FAIL_CHECK("expected an error that contains: " << expected_text);
} catch (const rung::Error& error) {
    CHECK(error.is_user_error());
    CHECK(doctest::String(error.what()) == doctest::Contains(expected_text.c_str()));
}
