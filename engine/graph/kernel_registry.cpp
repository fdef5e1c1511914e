#include "engine/graph/kernel_registry.h"

#include <ranges>
#include <utility>

#include "engine/core/error.h"

namespace rung {

static unsigned to_dtype_mask(DTypeList dtypes) {
    unsigned mask = 0;
    for (DType dtype : dtypes) mask |= 1U << std::to_underlying(dtype);
    return mask;
}

void KernelRegistry::add_entry(std::type_index op, DTypeList dtypes, KernelInfo info,
                               KernelFactory factory) {
    entries_.push_back({op, to_dtype_mask(dtypes), std::move(info), std::move(factory)});
}

void KernelRegistry::register_kernel(KernelKey key, KernelInfo info, KernelFactory factory) {
    add_entry(key.op, {key.dtype}, std::move(info), std::move(factory));
}

void KernelRegistry::import_entries(const KernelRegistry& source, std::type_index op,
                                    DTypeList dtypes, const NodePredicate& accepts) {
    for (const Entry& entry : source.entries_) {
        if (entry.op != op) continue;
        add_entry(op, dtypes, entry.info, [accepts, factory = entry.factory](const Node& node) {
            return !accepts || accepts(node) ? factory(node) : Kernel();
        });
        entries_.back().dtype_mask &= entry.dtype_mask;
    }
}

Kernel KernelRegistry::create_kernel(const Node& node) const {
    const Op& op = *node.op;
    const KernelKey key{typeid(op), node.get_dispatch_dtype()};
    const unsigned key_mask = to_dtype_mask({key.dtype});
    for (const auto& [entry_op, dtype_mask, info, factory] : std::views::reverse(entries_)) {
        if (entry_op != key.op || !(dtype_mask & key_mask)) continue;
        Kernel kernel = factory(node);
        if (!kernel.run) continue;
        const std::string name = kernel.info.name.empty() ? info.name : kernel.info.name;
        kernel.info = {name, info.isa, info.is_reference};
        return kernel;
    }
    throw make_unsupported_error("no {} kernel for {} with dtype {} and ISA {}{}", backend_name_,
                                 op.get_name(), to_string(key.dtype), isa_,
                                 node.label.empty() ? "" : " (layer " + node.label + ")");
}

}  // namespace rung
