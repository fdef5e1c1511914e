#include "engine/ops/collective.h"

#include <utility>

#include "engine/ops/autograd.h"

namespace rung {

static Value append_all_reduce(Value x, ProcessGroup* process_group, AllReduce::Phase phase) {
    if (process_group == nullptr) return x;
    const DType dtype = x.get_dtype();
    x.graph().check_operands(dtype == get_accumulator_dtype(dtype), "all_reduce", "f32 or f64",
                             {x});
    AllReduce op;
    op.process_group = process_group;
    op.phase = phase;
    return apply_single_input_op(op, x, x.get_shape());
}

Value all_reduce(Value x, ProcessGroup* process_group) {
    return append_all_reduce(x, process_group, AllReduce::Phase::blocking);
}

Value start_all_reduce(Value x, ProcessGroup* process_group) {
    return append_all_reduce(x, process_group, AllReduce::Phase::start);
}

Value wait_all_reduce(Value started, ProcessGroup* process_group) {
    return append_all_reduce(started, process_group, AllReduce::Phase::wait);
}

std::string AllReduce::get_name() const {
    constexpr const char* names[] = {"all_reduce", "start_all_reduce", "wait_all_reduce"};
    return names[std::to_underlying(phase)];
}

// The global loss is the sum of the ranks' losses, each of which may depend on y.
void AllReduce::build_gradient(BackwardContext& context) const {
    if (phase != Phase::blocking) Op::build_gradient(context);
    context.accumulate_gradient(x, all_reduce(context.get_output_gradient(), process_group));
}

}  // namespace rung
