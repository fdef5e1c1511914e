// One output pixel of sample_images, in float or double, on the CPU or the GPU.
#pragma once

#include <cmath>

#include "engine/ops/sample_images.h"

namespace rung {

template <class Number>
class ImageSampler {
public:
    ImageSampler(const ImageSampling& sampling, const Shape& images)
        : height_(static_cast<int>(images[1])),
          width_(static_cast<int>(images[2])),
          channels_(static_cast<int>(images[3])),
          pixel_scale_(1 / sampling.white_level) {
        for (int channel = 0; channel < 3; ++channel) {
            mean_[channel] = sampling.mean[channel];
            inverse_stddev_[channel] = 1 / sampling.stddev[channel];
        }
    }

    // `images` is any indexable array of pixel values.
    template <class Images>
    RUNG_HOST_DEVICE void sample_pixel(const Images& images, Index index, const float* transform,
                                       int x, int y, Number (&color)[3]) const {
        const Number source_x = Number(transform[0]) * x + Number(transform[1]) * y + transform[2];
        const Number source_y = Number(transform[3]) * x + Number(transform[4]) * y + transform[5];
        Number source[3] = {0, 0, 0};
        interpolate_bilinear(images, index * height_ * width_ * channels_, source_x, source_y,
                             source);
        for (int channel = 0; channel < 3; ++channel) {
            const float* matrix = transform + transform_color_offset + 4 * channel;
            Number value = matrix[0] * source[0] + matrix[1] * source[1] + matrix[2] * source[2];
            value = value * pixel_scale_ + matrix[3];
            value = value < 0 ? 0 : value > 1 ? 1 : value;
            color[channel] = (value - mean_[channel]) * inverse_stddev_[channel];
        }
    }

private:
    template <class Images>
    RUNG_HOST_DEVICE void interpolate_bilinear(const Images& images, Index image_start, Number x,
                                               Number y, Number (&source)[3]) const {
        if (!(x > -1 && x < width_ && y > -1 && y < height_)) return;
        const int left = static_cast<int>(std::floor(x));
        const int top = static_cast<int>(std::floor(y));
        for (int corner = 0; corner < 4; ++corner) {
            const int column = left + corner % 2;
            const int row = top + corner / 2;
            if (column < 0 || column >= width_ || row < 0 || row >= height_) continue;
            const Number weight = (1 - std::fabs(x - column)) * (1 - std::fabs(y - row));
            const Index first = image_start + (row * width_ + column) * Index{channels_};
            for (int channel = 0; channel < 3; ++channel) {
                source[channel] += weight * Number(images[first + (channels_ == 1 ? 0 : channel)]);
            }
        }
    }

    int height_, width_, channels_;
    Number pixel_scale_;
    Number mean_[3], inverse_stddev_[3];
};

}  // namespace rung
