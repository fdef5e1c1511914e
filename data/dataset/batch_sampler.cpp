#include "data/dataset/batch_sampler.h"

#include <algorithm>

#include "data/codecs/image_cache.h"
#include "data/codecs/prefetch.h"

namespace rung {
namespace {

using Indices = std::vector<std::int32_t>;

std::vector<Indices> group_training_by_class(const Dataset& dataset) {
    std::vector<Indices> classes(dataset.schema.get_class_count());
    for (const std::int32_t sample : dataset.get_split_indices(Split::train))
        classes[dataset.labels[sample]].push_back(sample);
    return classes;
}

// Fills `order` with equally many samples of each class, cycling through its shuffled samples.
void oversample_classes(const Dataset& dataset, Random random, Indices& order) {
    std::vector<Indices> classes = group_training_by_class(dataset);
    std::erase(classes, Indices());
    random.shuffle(std::span(classes));
    for (Indices& samples : classes) random.shuffle(std::span(samples));
    for (std::size_t i = 0; i < order.size(); ++i) {
        const Indices& samples = classes[i % classes.size()];
        order[i] = samples[i / classes.size() % samples.size()];
    }
}

}  // namespace

std::vector<double> compute_class_weights(const Dataset& dataset) {
    if (dataset.schema.options.balance != Balance::weights) return {};
    const std::vector<Indices> classes = group_training_by_class(dataset);
    const auto class_count = double(std::ssize(classes) - std::ranges::count(classes, Indices()));
    const auto sample_count = double(std::ranges::count(dataset.splits, Split::train));
    std::vector<double> weights;
    for (const Indices& samples : classes)
        weights.push_back(samples.empty() ? 1
                                          : sample_count / (class_count * double(samples.size())));
    return weights;
}

BatchSampler::BatchSampler(const Dataset& dataset, Index batch_size, std::uint64_t seed,
                           Index epoch)
    : dataset_(dataset),
      augmentation_random_(Random(seed).derive_stream("augment").derive_stream(epoch)),
      order_(dataset.get_split_indices(Split::train)),
      batch_count_(count_batches_per_epoch(std::ssize(order_), batch_size)),
      is_on_disk_(dataset.has_images() &&
                  !fits_memory_budget(dataset.get_input().values.get_byte_count(),
                                      dataset.schema.options.memory_mb)) {
    Random random = Random(seed).derive_stream("order").derive_stream(epoch);
    if (dataset.schema.options.balance == Balance::sampling)
        oversample_classes(dataset, random.derive_stream("balance"), order_);
    random.shuffle(std::span(order_));
}

Index BatchSampler::get_batch_offset(Index index) const {
    const Index min_size = std::ssize(order_) / batch_count_;
    const Index larger_count = std::ssize(order_) % batch_count_;
    return std::min(index, batch_count_) * min_size + std::min(index, larger_count);
}

Batch BatchSampler::get_batch(Index index) const {
    const Index first = get_batch_offset(index);
    const Index end = get_batch_offset(index + 1);
    const Index size = end - first;
    const PreparedInputs& input = dataset_.get_input();
    // The next batch is read from disk while this one trains.
    if (is_on_disk_)
        prefetch_rows(input.values,
                      {order_.data() + end, order_.data() + get_batch_offset(index + 2)});
    const ImageTransform* transform = dataset_.schema.preprocessing.find_image_transform();
    Batch batch{Tensor(DType::i32, {size}), Tensor(DType::i32, {size})};
    if (transform != nullptr)
        batch.augmentations = Tensor(DType::f32, {size, sampling_transform_size});
    for (Index i = 0; i < size; ++i) {
        const std::int32_t sample = order_[first + i];
        batch.indices.elements().get_pointer<std::int32_t>()[i] = sample;
        batch.labels.elements().get_pointer<std::int32_t>()[i] = dataset_.labels[sample];
        if (transform == nullptr) continue;
        sample_augmentation(dataset_.schema.options.augment, *transform, input.gains[sample],
                            augmentation_random_.derive_stream(first + i),
                            &batch.augmentations.values<float>()[i * sampling_transform_size]);
    }
    return batch;
}

}  // namespace rung
