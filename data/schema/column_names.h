// Column name matching that ignores letter case and punctuation.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "engine/core/dtype.h"

namespace rung {

// "Patient ID", "patient_id" and "patientId" all give {"patient", "id"}.
std::vector<std::string> split_words(std::string_view name);

// Concatenates those words. This is the least strict form in which names are compared.
std::string make_name_key(std::string_view name);

// Returns the indices of the exact matches, else the case-insensitive ones, else those by key.
std::vector<Index> find_column_indices(const std::vector<std::string>& names,
                                       std::string_view name);

}  // namespace rung
