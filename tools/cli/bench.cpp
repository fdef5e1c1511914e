// rung bench: prints one line of JSON. Flags and keys match tools/bench/torch_step.py.
#include "engine/core/platform.h"
#include "tools/bench/workload.h"
#include "tools/cli/command.h"
#include "tools/inference/component_json.h"

namespace rung {
namespace {

double round_to_step(double value, double steps_per_unit) {
    return std::round(value * steps_per_unit) / steps_per_unit;
}

// Returns the lower median if the count is even.
double compute_median(std::vector<double> times) {
    std::ranges::sort(times);
    return times[(times.size() - 1) / 2];
}

double to_milliseconds(double seconds) { return round_to_step(seconds * 1e3, 1e4); }

Json serialize_profile(const std::vector<OpProfile>& ops, const std::optional<CpuPeak>& peak) {
    Json json = {
        {"peak_gflops", peak ? Json(round_to_step(peak->flops_per_second / 1e9, 10)) : Json()},
        {"peak_gbytes", peak ? Json(round_to_step(peak->bytes_per_second / 1e9, 10)) : Json()}};
    double total = 0;
    for (const OpProfile& op : ops) total += op.seconds;
    for (const OpProfile& op : ops) {
        const double giga = op.seconds * 1e9;
        json["ops"].push_back(
            {{"op", op.op},
             {"kernel", op.kernel},
             {"first layer", op.first_label},
             {"calls", op.call_count},
             {"ms", round_to_step(op.seconds * 1e3, 1e3)},
             {"% of step", round_to_step(100 * op.seconds / total, 10)},
             {"GFLOP/s", op.flops > 0 ? Json(round_to_step(op.flops / giga, 10)) : Json()},
             {"MB", round_to_step(op.bytes / 1e6, 1e3)},
             {"GB/s", round_to_step(op.bytes / giga, 10)},
             {"% of peak",
              peak ? Json(round_to_step(100 * op.compute_peak_fraction(*peak), 10)) : Json()}});
    }
    return json;
}

std::string format_profile_table(const Json& profile) {
    TextRows rows(1);
    for (const auto& cell : profile["ops"][0].items()) rows[0].push_back(cell.key());
    for (const Json& op : profile["ops"]) {
        rows.emplace_back();
        for (const Json& cell : op) {
            rows.back().push_back(cell.is_string() ? cell.get<std::string>()
                                  : cell.is_null() ? ""
                                                   : cell.dump());
        }
    }
    if (profile["peak_gflops"].is_null()) return format_table(rows);
    return format_text(
        "{}Measured peaks: {} GFLOP/s and {} GB/s. Winograd convolution and cache hits can exceed "
        "them.",
        format_table(rows), profile["peak_gflops"].dump(), profile["peak_gbytes"].dump());
}

class BenchCommand : public Command {
    void declare_options(OptionParser& parser) override {
        parser.set_help(
            "Benchmark a training step or a prediction batch",
            {"rung bench --model resnet18 --size 224 --batch 32 --precision fp32",
             "rung bench --batch 1 --infer --profile", "rung bench --model mlp --batch 64"});
        parser.add_option("--model", options_.model, get_backbone_names(), "The backbone");
        parser.add_option("--size", options_.image_size, 1, 4096,
                          "Image width and height in pixels");
        parser.add_option("--batch", options_.batch_size, 1, 1'000'000,
                          "Batch size, summed over all ranks");
        parser.add_option("--classes", options_.class_count, 2, 1000, "Number of classes");
        parser.add_device_options(options_.device);
        parser.add_flag("--infer", options_.infer, "Time prediction instead of training");
        parser.add_flag("--per-rank-norm", options_.local_statistics,
                        "Equivalent to train.batch_norm=per_rank");
        parser.add_option("--seconds", min_seconds_, 0, 86400, "Minimum measurement time");
        parser.add_option("--steps", min_step_count_, 1, 10'000'000,
                          "Minimum number of measured steps");
        parser.add_flag(
            "--profile", profile_,
            "Also print each op's kernel, time, throughput and fraction of the CPU peak");
        parser.add_threads_option(thread_count_);
        parser.add_json_flag(is_json_);
    }

    bool is_distributed() const override { return true; }

    int run_command() override {
        const ExecutionContext context{thread_count_, get_process_group()};
        if (context.process_group && options_.infer) {
            throw make_argument_error("--infer requires 1 process, got {}",
                                      context.process_group->get_world_size())
                .with_hint("Run without mpirun.");
        }
        const std::string precision = resolve_precision(options_.device, {options_.model});
        Workload workload(options_, context);
        const std::vector<double> times = workload.time_steps(min_step_count_, min_seconds_);
        const double seconds = compute_median(times);
        const Index tenth = ceil_div(std::ssize(times), 10);
        Json result = {
            {"model", options_.model},
            {"size", options_.image_size},
            {"batch", options_.batch_size},
            {"precision", precision},
            {"infer", options_.infer},
            {"mode", "rung"},
            {"torch", nullptr},
            {"step_ms", to_milliseconds(seconds)},
            {"first_tenth_ms",
             to_milliseconds(compute_median({times.begin(), times.begin() + tenth}))},
            {"last_tenth_ms", to_milliseconds(compute_median({times.end() - tenth, times.end()}))},
            {"samples_per_second", round_to_step(options_.batch_size / seconds, 10)},
            {"peak_rss_mib", get_peak_resident_bytes() >> 20},
            {"backend", workload.get_backend().get_description()},
            {"threads", thread_count_},
            {"ranks", context.process_group ? context.process_group->get_world_size() : 1}};
        if (profile_) {
            const std::vector<OpProfile> ops = workload.profile_ops();
            std::optional<CpuPeak> peak;
            if (options_.device.device == "cpu")
                peak = measure_cpu_peak({.threads = thread_count_});
            const Json profile = serialize_profile(ops, peak);
            if (is_json_) result["profile"] = profile;
            if (!is_json_) print_result(format_profile_table(profile));
        }
        print_json(result);
        return 0;
    }

    WorkloadOptions options_;
    double min_seconds_ = 5;
    int min_step_count_ = 3;
    bool profile_ = false;
};

}  // namespace

std::unique_ptr<Command> make_bench_command() { return std::make_unique<BenchCommand>(); }

}  // namespace rung
