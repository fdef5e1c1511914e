// Draws synthetic leaves, graded 0 (healthy) to 4 by their blighted fraction, as an image data set
// that needs no download.
//
//     draw_leaves DIRECTORY [COUNT]
//
// Training images go to DIRECTORY/graded/<grade>/, and one more per grade to DIRECTORY/new/.
#include <stb_image_write.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <vector>

#include "engine/core/error.h"
#include "engine/core/random.h"

namespace {

using rung::Random;
using Color = std::array<double, 3>;

constexpr int image_size = 32;
constexpr int grades = 5;
constexpr double blight_per_grade = 0.12;

// In image coordinates that span [-1, 1] on both axes.
struct Ellipse {
    double x, y, length, width, angle;

    bool contains(int pixel) const {
        const int row = pixel / image_size;
        const double dx = (pixel % image_size + 0.5) * 2 / image_size - 1 - x;
        const double dy = (row + 0.5) * 2 / image_size - 1 - y;
        return std::hypot((dx * std::cos(angle) + dy * std::sin(angle)) / length,
                          (dy * std::cos(angle) - dx * std::sin(angle)) / width) < 1;
    }
};

enum Surface { ground, leaf, blight };

std::vector<Surface> sample_surface_map(double blighted_fraction, Random& random) {
    const Ellipse outline{random.uniform(-0.1, 0.1), random.uniform(-0.1, 0.1),
                          random.uniform(0.75, 0.95), random.uniform(0.5, 0.7),
                          random.uniform(0, M_PI)};
    std::vector<Surface> surfaces(std::size_t{image_size} * image_size);
    for (int i = 0; i < image_size * image_size; ++i)
        surfaces[i] = outline.contains(i) ? leaf : ground;
    const double target_area = blighted_fraction * double(std::ranges::count(surfaces, leaf));
    while (double(std::ranges::count(surfaces, blight)) < target_area) {
        const double radius = random.uniform(0.06, 0.14);
        const Ellipse spot{random.uniform(-1, 1), random.uniform(-1, 1), radius, radius, 0};
        for (int i = 0; i < image_size * image_size; ++i)
            if (surfaces[i] == leaf && spot.contains(i)) surfaces[i] = blight;
    }
    return surfaces;
}

// The ranges of adjacent grades meet, so leaves near a boundary are ambiguous.
void draw_leaf(const std::filesystem::path& file, int grade, Random random) {
    constexpr Color colors[] = {{200, 195, 185}, {70, 150, 60}, {120, 70, 30}};
    const double brightness = random.uniform(0.8, 1.15);
    const double blighted_fraction = blight_per_grade * (grade + random.uniform(-0.5, 0.5));
    std::vector<std::uint8_t> pixels;
    for (const Surface surface : sample_surface_map(blighted_fraction, random)) {
        for (const double level : colors[surface]) {
            const double noisy = level * brightness + 8 * random.next_normal();
            pixels.push_back(static_cast<std::uint8_t>(std::clamp(noisy, 0.0, 255.0)));
        }
    }
    std::filesystem::create_directories(file.parent_path());
    if (stbi_write_png(file.c_str(), image_size, image_size, 3, pixels.data(), 0) == 0)
        throw rung::make_io_error("cannot write {}", file.string());
}

}  // namespace

int main(int argc, char** argv) try {
    const int count = argc > 2 ? std::atoi(argv[2]) : 1000;
    if (argc < 2 || argc > 3 || argv[1][0] == '-' || count <= 0) {
        std::fputs("usage: draw_leaves DIRECTORY [COUNT]\n", stderr);
        return 2;
    }
    const std::filesystem::path directory = argv[1];
    const Random random(0);
    for (int i = 0; i < count; ++i) {
        draw_leaf(directory / rung::format_text("graded/{}/leaf{:04}.png", i % grades, i),
                  i % grades, random.derive_stream("graded").derive_stream(i));
    }
    for (int grade = 0; grade < grades; ++grade) {
        draw_leaf(directory / rung::format_text("new/grade{}.png", grade), grade,
                  random.derive_stream("new").derive_stream(grade));
    }
    std::fprintf(stderr, "Drew %d synthetic leaves in %s\n", count, directory.c_str());
    return 0;
} catch (const std::exception& error) {
    std::fprintf(stderr, "draw_leaves: %s\n", error.what());
    return 1;
}
