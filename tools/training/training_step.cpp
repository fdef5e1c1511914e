#include "tools/training/training_step.h"

#include "engine/ops/collective.h"
#include "tools/inference/batch_memory.h"

namespace rung {

TrainingStep::TrainingStep(StepOptions options, Parameters& parameters, InputBinder input_binder,
                           const PreparedInputs& inputs)
    : options_(std::move(options)),
      parameters_(parameters),
      input_binder_(std::move(input_binder)),
      inputs_(inputs),
      optimizer_(parameters.get_backend(), options_.optimizer) {}

Program TrainingStep::compile_program(Index batch_size, bool updates_weights) {
    BatchShard shard = BatchShard::make_rank_shard(options_.process_group, batch_size);
    shard.local_statistics = options_.local_statistics;

    Graph graph;
    Layers layers(graph, parameters_, Mode::training, shard);
    const Value inputs = input_binder_.declare_inputs(graph, shard.row_count, options_.precision);
    const Value labels = graph.input("labels", {DType::i32, {shard.row_count}});
    const Value head = head_parameters(options_.architecture, inputs, layers);
    const Value loss =
        batch_loss(options_.architecture, options_.loss_config, head, labels, layers);
    if (updates_weights) optimizer_.minimize(loss, layers);
    return {parameters_.get_backend(), graph, {all_reduce(loss, options_.process_group)}};
}

Program& TrainingStep::get_program(Index batch_size, Index reserved_weight_copies) {
    if (!programs_.contains(batch_size)) {
        const auto compile_step = [this](Index size) { return compile_program(size, true); };
        const BatchMemoryOptions memory{options_.batch_size_hint, reserved_weight_copies};
        programs_.emplace(
            batch_size, compile_within_memory_limit(parameters_, batch_size, memory, compile_step));
    }
    return programs_.at(batch_size);
}

void TrainingStep::bind_batch(Program& program, const Batch& batch) const {
    const BatchShard shard = BatchShard::make_rank_shard(options_.process_group, batch.size());
    if (shard.row_count == 0) return;
    const auto slice_shard = [&](const Tensor& global) {
        return global ? global.slice_rows(shard.first_row, shard.row_count) : global;
    };
    input_binder_.bind_batch(program, inputs_, slice_shard(batch.indices).values<std::int32_t>(),
                             slice_shard(batch.augmentations));
    program.input("labels").copy_from(slice_shard(batch.labels));
}

double TrainingStep::run_step(const Batch& batch, double learning_rate) {
    Program& program = get_program(batch.size());
    bind_batch(program, batch);
    optimizer_.step(program, learning_rate);
    return program.output().elements()[0];
}

void TrainingStep::update_batch_norm_statistics(const Batch& batch) {
    const Index size = batch.size();
    if (!forward_programs_.contains(size))
        forward_programs_.emplace(size, compile_program(size, false));
    Program& program = forward_programs_.at(size);
    bind_batch(program, batch);
    program.input(Layers::step_input_name).elements().set(0, 0);
    program.run();
}

}  // namespace rung
