// An augmentation is one affine transform of coordinates and one of colors. This file samples
// them; the engine's `sample_images` applies them.
#pragma once

#include "data/transforms/image_transform.h"
#include "engine/core/random.h"

namespace rung {

// The ranges of the random transforms of training images. Each default is the identity.
struct Augmentation {
    bool flip_horizontal = false;
    bool flip_vertical = false;
    // In [0.25, 1]. Images are stored at size / crop, and training uses a random window of `size`.
    double crop = 1;
    double rotate = 0;      // maximum angle in degrees, in [0, 180]
    double shear = 0;       // maximum angle in degrees, in [0, 45]
    double shift = 0;       // maximum fraction of the width and of the height, in [0, 0.5]
    double scale = 0;       // the zoom factor is within 1 +- scale, in [0, 0.9]
    double brightness = 0;  // these three factors are within 1 +- the value, in [0, 1]
    double contrast = 0;
    double saturation = 0;
    double hue = 0;  // maximum fraction of a full hue rotation, in [0, 0.5]
};

// Writes `sampling_transform_size` values. `gain` is from ImageTransform::compute_gain.
void sample_augmentation(const Augmentation& augment, const ImageTransform& transform, float gain,
                         Random random, float* output);

}  // namespace rung
