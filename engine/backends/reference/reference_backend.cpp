#include "engine/backends/reference/reference_backend.h"

#include "engine/backends/reference/all_kernels.h"

namespace rung {
namespace {

struct SerialLoop {
    Kernel operator()(Index count, auto body) const {
        return {[=](const KernelArguments& arguments) {
            const KernelArguments args = arguments;  // a copy that the body's stores cannot alias
            for (Index i = 0; i < count; ++i) body(args, i);
        }};
    }
};

Kernel make_copy_kernel(const SingleInputOp& /*op*/, const Node& node) {
    const Index bytes = node[Copy::y].get_type().get_byte_count();
    const auto copy_bytes = [bytes](const KernelArguments& args) {
        void* destination = args[Copy::y].data;
        if (destination != args[Copy::x].data) std::memcpy(destination, args[Copy::x].data, bytes);
    };
    return {.run = copy_bytes, .in_place_input = Copy::x};
}

Kernel make_zero_kernel(const Zero& /*op*/, const Node& node) {
    std::vector<Index> bytes;
    for (const Value output : node.outputs) bytes.push_back(output.get_type().get_byte_count());
    return {[bytes](const KernelArguments& args) {
        for (int i = 0; i < std::ssize(bytes); ++i) std::memset(args.outputs[i].data, 0, bytes[i]);
    }};
}

Kernel make_all_reduce_kernel(const AllReduce& op, const Node& node) {
    using enum AllReduce::Phase;
    const Index count = node[AllReduce::y].get_element_count();
    Kernel kernel = make_copy_kernel(op, node);
    kernel.run = [op, count, copy_input = kernel.run](const KernelArguments& args) {
        if (op.phase == wait) op.process_group->wait_all_reduce(args[AllReduce::x]);
        copy_input(args);
        if (op.phase == blocking) op.process_group->all_reduce(args[AllReduce::y], count);
        if (op.phase == start) op.process_group->start_all_reduce(args[AllReduce::y], count);
    };
    return kernel;
}

class ReferenceBackend : public Backend {
public:
    std::string get_description() const override { return "reference loops"; }
    Kernel create_kernel(const Node& node) override { return registry_.create_kernel(node); }

private:
    KernelRegistry registry_ = make_reference_registry();
};

}  // namespace

KernelRegistry make_reference_registry() {
    KernelRegistry registry("reference");
    reference::register_all_kernels(registry, {"reference", "", true}, SerialLoop());
    registry.register_kernel<Copy>(all_dtypes, {"memcpy"}, make_copy_kernel);
    registry.register_kernel<Reshape>(all_dtypes, {"memcpy"}, make_copy_kernel);
    registry.register_kernel<Zero>(all_dtypes, {"memset"}, make_zero_kernel);
    registry.register_kernel<AllReduce>(all_dtypes, {"process_group"}, make_all_reduce_kernel);
    return registry;
}

std::unique_ptr<Backend> make_reference_backend() { return std::make_unique<ReferenceBackend>(); }

}  // namespace rung
