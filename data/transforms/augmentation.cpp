#include "data/transforms/augmentation.h"

#include <cmath>
#include <numbers>

namespace rung {
namespace {

constexpr double degree = std::numbers::pi / 180;

double sample_offset(Random& random, double limit) { return random.uniform(-limit, limit); }

// With p an output pixel relative to the output's center,
//     source = center of the window + shift + rotation * shear * flips * p / zoom.
void sample_geometry(const Augmentation& augment, ImageSize size, ImageSize stored_size,
                     Random random, float* output) {
    const double flip_x = random.next_index(2) == 1 && augment.flip_horizontal ? -1 : 1;
    const double flip_y = random.next_index(2) == 1 && augment.flip_vertical ? -1 : 1;
    const double angle = sample_offset(random, augment.rotate * degree);
    const double shear = std::tan(sample_offset(random, augment.shear * degree));
    const double zoom = 1 + sample_offset(random, augment.scale);
    const double cosine = std::cos(angle) / zoom;
    const double sine = std::sin(angle) / zoom;
    const double matrix[2][2] = {{flip_x * cosine, flip_y * (cosine * shear - sine)},
                                 {flip_x * sine, flip_y * (sine * shear + cosine)}};

    const Index extents[] = {size.width, size.height};
    const Index margins[] = {stored_size.width - extents[0], stored_size.height - extents[1]};
    const double center[] = {double(extents[0] - 1) / 2, double(extents[1] - 1) / 2};
    for (const int axis : {0, 1}) {
        // Integer offsets, so that a crop or a shift alone does not blur the image.
        const auto corner = static_cast<double>(random.next_index(margins[axis] + 1));
        const double shift =
            std::round(sample_offset(random, augment.shift * double(extents[axis])));
        const double* row = matrix[axis];
        *output++ = static_cast<float>(row[0]);
        *output++ = static_cast<float>(row[1]);
        *output++ = static_cast<float>(corner + shift + center[axis] - row[0] * center[0] -
                                       row[1] * center[1]);
    }
}

// In order: hue rotates about the gray axis (Rodrigues' formula), saturation blends with the
// pixel's luma, brightness scales, and contrast scales about mid-gray.
void sample_color_jitter(const Augmentation& augment, float gain, Random random, float* output) {
    constexpr double luma[] = {0.299, 0.587, 0.114};
    const double angle = sample_offset(random, augment.hue * 360 * degree);
    const double saturation = 1 + sample_offset(random, augment.saturation);
    const double brightness = 1 + sample_offset(random, augment.brightness);
    const double contrast = 1 + sample_offset(random, augment.contrast);
    const double axial = (1 - std::cos(angle)) / 3;
    const double normal = std::sin(angle) / std::numbers::sqrt3;
    const double circulant[] = {axial + std::cos(angle), axial - normal, axial + normal};
    const auto get_hue = [&](int to, int from) { return circulant[(from - to + 3) % 3]; };
    for (int to = 0; to < 3; ++to) {
        for (int from = 0; from < 3; ++from) {
            const double gray = luma[0] * get_hue(0, from) + luma[1] * get_hue(1, from) +
                                luma[2] * get_hue(2, from);
            const double color = saturation * get_hue(to, from) + (1 - saturation) * gray;
            *output++ = static_cast<float>(contrast * brightness * color * gain);
        }
        *output++ = static_cast<float>((1 - contrast) / 2);
    }
}

}  // namespace

void sample_augmentation(const Augmentation& augment, const ImageTransform& transform, float gain,
                         Random random, float* output) {
    constexpr Index geometry_size = 6;
    sample_geometry(augment, transform.size, transform.stored_size, random.derive_stream(0),
                    output);
    sample_color_jitter(augment, gain, random.derive_stream(1), output + geometry_size);
}

}  // namespace rung
