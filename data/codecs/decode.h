// Decoding of any format in the registry. Diagnostics have no location; the caller knows the file.
#pragma once

#include <expected>

#include "data/codecs/image.h"
#include "engine/core/diagnostic.h"

namespace rung {

// Applies the EXIF orientation and removes the alpha channel.
std::expected<Tensor, Diagnostic> decode_image(std::string_view bytes);

// Reads only the header. Returns the type of the decoded image, before EXIF orientation.
std::expected<TensorType, Diagnostic> probe_image(std::string_view bytes);

}  // namespace rung
