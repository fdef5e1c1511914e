// Arrays of images and labels, in memory or in an .npz file.
#pragma once

#include "data/readers/sample_manifest.h"

namespace rung {

SampleManifest list_image_array(const ImageArray& array);

// A zip archive of .npy arrays in MedMNIST's layout: train_images, train_labels, val_images and so
// on. `memory_mb` is as in DataOptions.
SampleManifest list_npz(const std::filesystem::path& path, Index memory_mb);

}  // namespace rung
