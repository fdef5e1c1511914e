// Kernels, and the registry from which a backend selects one for each node at compile time.
#pragma once

#include <compare>
#include <functional>
#include <typeindex>

#include "engine/graph/graph.h"

namespace rung {

// The addresses of a node's operands, as in args[Convolution::weight]. A null Value has null data.
struct KernelArguments {
    static constexpr int max_inputs = 10;
    static constexpr int max_outputs = 4;

    TypedPointer inputs[max_inputs];
    TypedPointer outputs[max_outputs];
    std::byte* scratchpad = nullptr;

    RUNG_HOST_DEVICE const TypedPointer& operator[](InputSlot slot) const {
        return inputs[get_index(slot)];
    }
    RUNG_HOST_DEVICE const TypedPointer& operator[](OutputSlot slot) const {
        return outputs[get_index(slot)];
    }
};

struct KernelInfo {
    std::string name;
    std::string isa;            // empty for portable code
    bool is_reference = false;  // a scalar f64 formula of backends/reference
};

struct Kernel {
    std::function<void(const KernelArguments&)> run;
    // Uninitialized temporary memory from the arena.
    Index scratchpad_bytes = 0;
    // An input whose buffer the primary output may reuse if the input has no later consumer.
    InputSlot in_place_input = InputSlot::none;
    // Kernels in different streams may overlap, if the device supports it. Stream 0 is the critical
    // path. Streams never change results.
    int stream_index = 0;
    // Set by the registry, which keeps a name that the factory has set.
    KernelInfo info;
};

struct KernelKey {
    std::type_index op;
    DType dtype;  // see Op::get_dispatch_dtype
};

// A factory rejects a node by returning a Kernel whose `run` is empty.
using KernelFactory = std::function<Kernel(const Node&)>;
using NodePredicate = std::function<bool(const Node&)>;

using DTypeList = std::initializer_list<DType>;
inline constexpr DTypeList floating_dtypes = {DType::bf16, DType::f32, DType::f64};
inline constexpr DTypeList all_dtypes = {DType::u8,   DType::u16, DType::i32,
                                         DType::bf16, DType::f32, DType::f64};

class KernelRegistry {
public:
    // The arguments appear in the error for a missing kernel.
    explicit KernelRegistry(std::string backend_name, std::string isa = "portable")
        : backend_name_(std::move(backend_name)), isa_(std::move(isa)) {}

    void register_kernel(KernelKey key, KernelInfo info, KernelFactory factory);

    // `factory` has the signature Kernel(const SomeOp&, const Node&).
    template <class SomeOp, class Factory>
    void register_kernel(DTypeList dtypes, const KernelInfo& info, Factory factory) {
        add_entry(typeid(SomeOp), dtypes, info, [factory](const Node& node) -> Kernel {
            return factory(static_cast<const SomeOp&>(*node.op), node);
        });
    }

    // Copies entries from `source`. If `accepts` is set, they reject the nodes that it rejects.
    template <class... Ops>
    void import_kernels(const KernelRegistry& source, DTypeList dtypes,
                        const NodePredicate& accepts = {}) {
        (import_entries(source, typeid(Ops), dtypes, accepts), ...);
    }

    // Uses the last registered entry that accepts the node. Throws `unsupported` if there is none.
    Kernel create_kernel(const Node& node) const;

private:
    // One entry serves several dtypes, which keeps a backend cheap enough to create per batch.
    struct Entry {
        std::type_index op;
        unsigned dtype_mask;
        KernelInfo info;
        KernelFactory factory;
    };
    void add_entry(std::type_index op, DTypeList dtypes, KernelInfo info, KernelFactory factory);
    void import_entries(const KernelRegistry& source, std::type_index op, DTypeList dtypes,
                        const NodePredicate& accepts);

    std::string backend_name_, isa_;
    std::vector<Entry> entries_;  // in order of registration
};

}  // namespace rung
