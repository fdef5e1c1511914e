#pragma once

#include "data/dataset/dataset.h"

namespace rung {

// A PNG with a row per class: training images without augmentation, then the same with it.
std::string render_contact_sheet(const Dataset& dataset);

}  // namespace rung
