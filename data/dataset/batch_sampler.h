// An epoch of n samples has ceil(n / b) batches whose sizes differ by at most one, so no sample is
// dropped. All random numbers are keyed on the seed, the epoch and the sample's index in the epoch.
#pragma once

#include "data/dataset/dataset.h"
#include "engine/core/random.h"

namespace rung {

struct Batch {
    Tensor indices;        // i32 [size]: rows of the dataset's inputs
    Tensor labels;         // i32 [size]
    Tensor augmentations;  // f32 [size, sampling_transform_size], for images only

    Index size() const { return indices.get_element_count(); }
};

inline Index count_batches_per_epoch(Index sample_count, Index batch_size) {
    return ceil_div(sample_count, batch_size);
}

// Weights that give each class of the training split the same total, with a mean of 1 over its
// samples. Empty unless `data.balance` is "weights".
std::vector<double> compute_class_weights(const Dataset& dataset);

// One epoch over the training split of `dataset`, which must outlive the sampler.
class BatchSampler {
public:
    BatchSampler(const Dataset& dataset, Index batch_size, std::uint64_t seed, Index epoch);

    Index size() const { return batch_count_; }
    // The larger batches come first.
    Batch get_batch(Index index) const;

private:
    Index get_batch_offset(Index index) const;  // into `order_`

    const Dataset& dataset_;
    Random augmentation_random_;
    std::vector<std::int32_t> order_;
    Index batch_count_;
    bool is_on_disk_;
};

}  // namespace rung
