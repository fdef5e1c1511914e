// Binds prepared inputs to a graph, for both training and prediction.
//
// If the backend holds the whole image cache, a batch transfers only its row indices and sampling
// transforms. Otherwise, and for tables, the rows of each batch are gathered into a graph input.
#pragma once

#include "engine/graph/program.h"
#include "tools/inference/model_file.h"

namespace rung {

using RowIndices = std::span<const std::int32_t>;

// Returns 0, 1, ..., row_count - 1.
std::vector<std::int32_t> make_row_indices(Index row_count);

// Copies `rows` of `source` to the first rows of `target`.
void gather_rows(const Tensor& source, RowIndices rows, const Tensor& target);

class InputBinder {
public:
    // Accepts any inputs with the dtype and sample shape of `example`.
    InputBinder(const Model& model, const PreparedInputs& example);
    // Accepts only `inputs`, which `backend` caches if they are images and fit in its memory.
    InputBinder(const Model& model, const PreparedInputs& inputs, Backend& backend);

    // Returns the network input: [batch, features] or [batch, height, width, 3].
    Value declare_inputs(Graph& graph, Index batch_size, DType precision) const;
    // `transforms` is used only for images.
    void bind_batch(Program& program, const PreparedInputs& inputs, RowIndices rows,
                    const Tensor& transforms) const;

    // For prediction: the full sample, followed by each flip of test-time augmentation.
    std::vector<Value> declare_views(Graph& graph, Index batch_size, DType precision) const;
    void bind_views(Program& program, const PreparedInputs& inputs, RowIndices rows) const;
    // The same views with constant transforms for 8-bit images, so "samples" is the only input.
    std::vector<Value> declare_constant_views(Graph& graph, Index batch_size) const;

    bool accepts_inputs(const PreparedInputs& inputs) const;
    // One element per view, where `both` flips both axes.
    const std::vector<FlipTta>& get_views() const { return views_; }

private:
    TensorType get_batch_type(Index batch_size) const;
    // Returns one view per element of `transforms`, or the rows of a table, which has none.
    std::vector<Value> sample_views(Graph& graph, Index batch_size, std::vector<Value> transforms,
                                    DType precision) const;

    std::optional<ImageTransform> image_;
    Normalization normalization_;
    std::vector<FlipTta> views_;  // empty for a table
    TensorType type_;
    std::optional<Variable> device_cache_;
};

}  // namespace rung
