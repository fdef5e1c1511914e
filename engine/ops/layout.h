// Data movement ops, which do no arithmetic.
#pragma once

#include <optional>

#include "engine/graph/graph.h"

namespace rung {

Value reshape(Value x, const Shape& shape);
Value broadcast_to(Value x, const Shape& shape);
Value slice(Value x, Index first, Index count, int axis = -1);
// Zero padding along one axis.
Value pad(Value x, Index before, Index after, int axis = -1);
Value concatenate(const std::vector<Value>& parts, int axis = -1);
// Row i of the result is row indices[i] of `table`; `indices` is i32 [batch]. With a [K, K] table
// and the labels, it gives one-hot targets, soft targets or costs. Not differentiable.
Value index_select(Value table, Value indices);

inline Value column(Value x, Index index) { return slice(x, index, 1); }
inline Value drop_first(Value x) { return slice(x, 1, x.get_shape()[-1] - 1); }
inline Value drop_last(Value x) { return slice(x, 0, x.get_shape()[-1] - 1); }

// An f64 [count] constant, evenly spaced from `first` to `last`.
Value linspace(Graph& graph, double first, double last, Index count);

// The common shape of a and b under NumPy's broadcasting rules, or nullopt.
std::optional<Shape> broadcast_shapes(const Shape& a, const Shape& b);

// Maps each flat index of a broadcast result to the flat index of its source element.
class BroadcastView {
public:
    BroadcastView(const Shape& source, const Shape& result);

    RUNG_HOST_DEVICE Index get_source_index(Index index) const {
        Index source_index = 0;
        for (int group = 0; group + 1 < group_count_; ++group) {
            source_index += index % sizes_[group] * strides_[group];
            index /= sizes_[group];
        }
        return source_index + index * strides_[group_count_ - 1];
    }

private:
    // Innermost first. Adjacent axes form one group if all or none of them are broadcast.
    Index sizes_[Shape::max_rank] = {1};
    Index strides_[Shape::max_rank] = {0};
    int group_count_ = 0;
};

struct Reshape : SingleInputOp {
    std::string get_name() const override { return "reshape"; }
    void build_gradient(BackwardContext& context) const override;
    bool preserves_layout() const override { return false; }
};

struct Broadcast : SingleInputOp {
    std::string get_name() const override { return "broadcast"; }
    void build_gradient(BackwardContext& context) const override;
};

// y_i = x_(first + i), or zero if out of range. It both slices and pads, so it is its own gradient.
struct Slice : SingleInputOp {
    int axis = 0;
    Index first = 0;

    std::string get_name() const override { return "slice"; }
    void build_gradient(BackwardContext& context) const override;
};

struct IndexSelect : Op {
    static constexpr InputSlot table{0}, indices{1};
    static constexpr OutputSlot y{0};

    std::string get_name() const override { return "index_select"; }
};

}  // namespace rung
