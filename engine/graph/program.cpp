#include "engine/graph/program.h"

#include <algorithm>
#include <ranges>

#include "engine/core/caching_allocator.h"
#include "engine/core/error.h"
#include "engine/distributed/process_group.h"
#include "engine/graph/buffer_assignment.h"

namespace rung {
namespace {

// Schedules the nodes that `outputs` depend on, and applies the backend's rewrites.
NodeSchedule lower_graph(Backend& backend, Graph& graph, const std::vector<Value>& outputs) {
    NodeSchedule schedule{graph, graph.nodes()};
    for (const Value output : outputs) {
        const Value result = schedule.results.emplace_back(graph.add_value(output.get_type()));
        schedule.nodes.push_back(make_node(Copy(), {{Copy::x, output}, {Copy::y, result}}));
    }
    schedule.eliminate_empty_nodes();
    schedule.eliminate_dead_nodes();
    backend.rewrite_schedule(schedule);
    schedule.eliminate_dead_nodes();
    schedule.hoist_early_nodes();
    return schedule;
}

// Moves the invariant nodes to the front, and returns their count.
int partition_invariant_nodes(NodeSchedule& schedule) {
    const std::vector<bool> invariant = schedule.find_invariant_values();
    const auto is_invariant = [&](Value value) { return value && invariant[value.get_id()]; };
    const auto other_nodes = std::ranges::stable_partition(schedule.nodes, [&](const Node& node) {
        return std::ranges::any_of(node.outputs, is_invariant);
    });
    return static_cast<int>(other_nodes.begin() - schedule.nodes.begin());
}

// A compiled node, which does not refer to the graph.
struct Instruction {
    Kernel kernel;
    std::shared_ptr<const Op> op;
    BufferLocation scratchpad;
    KernelProfile profile;
    std::vector<BufferLocation> inputs, outputs;

    BoundKernel bind_kernel(std::byte* arena) const {
        BoundKernel bound{kernel};
        const auto bind_operand = [&](const BufferLocation& location, bool is_written) {
            auto& ranges = is_written ? bound.write_ranges : bound.read_ranges;
            ranges.push_back(location.resolve_range(arena));
            return TypedPointer{ranges.back().data(), location.dtype};
        };
        for (int i = 0; i < std::ssize(inputs); ++i)
            bound.arguments.inputs[i] = bind_operand(inputs[i], op->mutates_input(InputSlot{i}));
        for (int i = 0; i < std::ssize(outputs); ++i)
            bound.arguments.outputs[i] = bind_operand(outputs[i], true);
        bound.arguments.scratchpad = bind_operand(scratchpad, true).get_pointer<std::byte>();
        return bound;
    }
};

}  // namespace

struct Program::Executable {
    Backend& backend;
    std::string listing;
    BufferAssignment buffers;
    std::vector<Instruction> invariant_steps, regular_steps;
    // The variables that those two lists read, and the mutated ones.
    std::vector<Variable> invariant_sources, regular_sources, mutated_variables;
    ProcessGroup* process_group = nullptr;  // of its collective ops

    std::byte* linked_arena = nullptr;
    std::function<void()> run_invariant_steps, run_regular_steps;
    Index invariant_version = -1;

    void add_instruction(const Node& node, const Kernel& kernel, int step, bool is_invariant) {
        const Op& op = *node.op;
        Instruction instruction{kernel, node.op, buffers.scratchpads[step]};
        instruction.profile = {op.get_name(), node.label, kernel.info, node.get_dispatch_dtype()};
        instruction.profile.flops = op.count_flops(node);
        instruction.profile.is_invariant = is_invariant;
        if (op.get_process_group() != nullptr) process_group = op.get_process_group();
        const auto add_operand = [&](std::vector<BufferLocation>& locations, Value value) {
            instruction.profile.bytes += value ? value.get_type().get_byte_count() : 0;
            locations.push_back(value ? buffers.values[value.get_id()] : BufferLocation());
        };
        for (const Value output : node.outputs) add_operand(instruction.outputs, output);
        auto& sources = is_invariant ? invariant_sources : regular_sources;
        for (int i = 0; i < std::ssize(node.inputs); ++i) {
            const Value input = node.inputs[i];
            add_operand(instruction.inputs, input);
            if (!input || !input.graph().get_source(input).variable) continue;
            auto& variables = op.mutates_input(InputSlot{i}) ? mutated_variables : sources;
            variables.push_back(input.graph().get_source(input).variable);
        }
        (is_invariant ? invariant_steps : regular_steps).push_back(std::move(instruction));
    }

    std::vector<BoundKernel> bind_kernels(const std::vector<Instruction>& steps) const {
        std::vector<BoundKernel> kernels;
        for (const Instruction& step : steps) kernels.push_back(step.bind_kernel(linked_arena));
        return kernels;
    }

    // NCCL requires all ranks to capture their collectives together, so if one relinks, all do.
    bool needs_relink(const std::byte* arena) const {
        double moved_count = arena != linked_arena ? 1 : 0;
        if (process_group != nullptr) process_group->all_reduce({&moved_count, DType::f64}, 1);
        return moved_count > 0;
    }

    // Relinks if another program has grown the arena, and recomputes stale invariant values.
    void prepare_run() {
        const CachingAllocator::Guard disable_caching(nullptr);
        if (std::byte* arena = backend.reserve_arena(buffers.arena_bytes); needs_relink(arena)) {
            linked_arena = arena;
            run_invariant_steps = backend.link_kernels(bind_kernels(invariant_steps));
            run_regular_steps = backend.link_kernels(bind_kernels(regular_steps));
        }
        Index version = 0;
        for (const Variable& variable : invariant_sources) version += variable.get_version();
        if (version != invariant_version) run_invariant_steps();
        invariant_version = version;
        for (const Variable& variable : mutated_variables) variable.increment_version();
    }

    // Replaces the inputs, and each buffer outside the arena that a run writes, by new buffers.
    void reallocate_written_buffers() {
        std::map<std::byte*, Buffer> replacements;
        const auto replace_buffer = [&](std::byte* address, Index bytes) {
            if (address == nullptr || replacements.contains(address)) return;
            buffers.owned_buffers.push_back(backend.allocate_staging_buffer(bytes));
            replacements[address] = buffers.owned_buffers.back();
            std::memset(replacements[address].get(), 0, bytes);
        };
        const auto replace_tensor = [&](Tensor& tensor) {
            replace_buffer(tensor.data(), tensor.get_byte_count());
            tensor = Tensor(tensor.get_type(), replacements.at(tensor.data()));
        };
        const auto update_location = [&](BufferLocation& location, bool is_written) {
            std::byte*& address = location.address;
            if (is_written) replace_buffer(address, location.bytes);
            if (replacements.contains(address)) address = replacements.at(address).get();
        };
        for (auto& [name, tensor] : buffers.inputs) replace_tensor(tensor);
        std::ranges::for_each(buffers.outputs, replace_tensor);
        for (Instruction& instruction : regular_steps) {
            for (BufferLocation& input : instruction.inputs) update_location(input, false);
            for (BufferLocation& output : instruction.outputs) update_location(output, true);
            update_location(instruction.scratchpad, true);
        }
    }
};

Program::Program(Backend& backend, Graph& graph, const std::vector<Value>& outputs,
                 const ProgramOptions& options)
    : executable_(new Executable{backend}) {
    const CachingAllocator::Guard disable_caching(nullptr);
    NodeSchedule schedule = lower_graph(backend, graph, outputs);
    const int invariant_count = partition_invariant_nodes(schedule);
    std::vector<Kernel> kernels;
    for (const Node& node : schedule.nodes) {
        if (node.inputs.size() > KernelArguments::max_inputs ||
            node.outputs.size() > KernelArguments::max_outputs) {
            throw make_internal_error("expected at most {} inputs and {} outputs, got {}",
                                      KernelArguments::max_inputs, KernelArguments::max_outputs,
                                      dump({node}));
        }
        kernels.push_back(backend.create_kernel(node));
    }
    executable_->listing = dump(schedule.nodes);
    executable_->buffers =
        assign_buffers(backend, schedule, kernels, invariant_count, options.reuse_memory);
    for (int i = 0; i < std::ssize(kernels); ++i)
        executable_->add_instruction(schedule.nodes[i], kernels[i], i, i < invariant_count);
}

Program::Program(std::unique_ptr<Executable> executable) : executable_(std::move(executable)) {}
Program::~Program() = default;
Program::Program(Program&&) noexcept = default;
Program& Program::operator=(Program&&) noexcept = default;

Program Program::create_replica(Backend& other) const {
    if (!executable_->mutated_variables.empty())
        throw make_internal_error("create_replica: the program mutates {} variables, expected 0",
                                  executable_->mutated_variables.size());
    if (!executable_->invariant_steps.empty()) executable_->prepare_run();
    auto replica = std::make_unique<Executable>(other, executable_->listing, executable_->buffers);
    replica->regular_steps = executable_->regular_steps;
    replica->regular_sources = executable_->regular_sources;
    replica->reallocate_written_buffers();
    return Program(std::move(replica));
}

const Tensor& Program::input(std::string_view name) const {
    const auto& inputs = executable_->buffers.inputs;
    if (const auto entry = inputs.find(name); entry != inputs.end()) return entry->second;
    throw make_internal_error("the program has no input named {}; expected one of {}", name,
                              std::views::keys(inputs));
}

const Tensor& Program::output(int index) const { return executable_->buffers.outputs.at(index); }

void Program::run() {
    executable_->prepare_run();
    executable_->run_regular_steps();
}

std::vector<KernelProfile> Program::profile_kernels() {
    executable_->prepare_run();
    const std::vector<Instruction>& steps = executable_->regular_steps;
    std::vector<KernelProfile> profiles;
    for (const double seconds : executable_->backend.time_kernels(executable_->bind_kernels(steps)))
        profiles.emplace_back(steps[profiles.size()].profile).seconds = seconds;
    return profiles;
}

std::vector<KernelProfile> Program::describe_kernels() const {
    std::vector<KernelProfile> profiles;
    for (const Instruction& step : executable_->invariant_steps) profiles.push_back(step.profile);
    for (const Instruction& step : executable_->regular_steps) profiles.push_back(step.profile);
    return profiles;
}

Index Program::get_arena_bytes() const { return executable_->buffers.arena_bytes; }
const std::string& Program::listing() const { return executable_->listing; }

}  // namespace rung
