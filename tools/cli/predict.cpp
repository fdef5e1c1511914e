// rung predict: writes one CSV row per input, chunk by chunk.
#include <future>

#include "engine/core/atomic_file_writer.h"
#include "tools/cli/prediction_options.h"
#include "tools/config/json_text.h"
#include "tools/evaluation/serialization.h"

namespace rung {
namespace {

class PredictCommand : public Command {
    void declare_options(OptionParser& parser) override {
        parser.set_help("Predict grades for images or table rows, and write CSV",
                        {"rung predict runs/abalone examples/abalone/abalone.csv --out grades.csv",
                         "rung predict runs/knee/model.safetensors scan.png more_scans/"});
        prediction_.declare_options(parser);
        parser.add_arguments("INPUT", inputs_, "Images, image directories, tables or .npz files");
        parser.add_option("--out", "FILE", output_path_,
                          "The output file; by default standard output");
        parser.add_flag("--at-least", at_least_, "Add P(grade >= class) for each class");
        parser.add_json_flag(is_json_);
    }

    int run_command() override {
        const Model model = prediction_.load_model_with_overrides();
        const InferenceOptions options = prediction_.get_inference_options();
        std::vector<std::filesystem::path> protected_paths(inputs_.begin(), inputs_.end());
        protected_paths.push_back(model.source);
        if (!output_path_.empty()) check_output_path(output_path_, ".csv", protected_paths);

        // Output begins with the first chunk, so an error in the model prints nothing, and the
        // temporary file is not listed as an input.
        std::optional<PredictionTable> table;
        const auto begin_table = [&](bool has_labels) {
            if (table) return;
            if (!output_path_.empty()) file_.emplace(output_path_);
            table.emplace(model, has_labels, at_least_);
            write_output(is_json_ ? R"({"predictions":[)" : table->format_header());
        };
        std::future<void> pending_write;  // overlaps with the prediction of the next chunk
        const auto write_chunk = [&](const PredictionChunk& chunk) {
            begin_table(chunk.has_labels);
            std::string text = is_json_
                                   ? format_json_rows(*table, chunk)
                                   : table->format_rows(chunk.rows, chunk.results,
                                                        chunk.probabilities, options.thread_count);
            if (pending_write.valid()) pending_write.get();
            pending_write = std::async(std::launch::async,
                                       [this, text = std::move(text)] { write_output(text); });
            count_rows(chunk);
        };
        const PredictionSummary summary =
            predict_inputs(model, {inputs_.begin(), inputs_.end()}, options, write_chunk);
        if (pending_write.valid()) pending_write.get();
        begin_table(summary.has_labels);
        if (is_json_) write_output("]}\n");
        if (file_) file_->commit();

        for (const std::string& message : summary.messages) print_message(message);
        if (file_)
            print_message("Wrote " + format_count(row_count_, "row") + " to " + output_path_);
        if (error_count_ == 0) return 0;
        throw make_data_error("{} of {} could not be read; see the column \"error\"", error_count_,
                              format_count(row_count_, "input"))
            .with_hint("The first is " + first_error_);
    }

    void write_output(std::string_view text) {
        file_ ? file_->write_bytes(text) : print_stdout_bytes(text);
    }

    std::string format_json_rows(const PredictionTable& table, const PredictionChunk& chunk) const {
        std::string text;
        for (Index i = 0; i < std::ssize(chunk.rows); ++i) {
            if (row_count_ + i > 0) text += ',';
            text += format_compact_json(
                table.serialize_row(chunk.rows[i], chunk.results[i], chunk.probabilities, i));
        }
        return text;
    }

    void count_rows(const PredictionChunk& chunk) {
        for (std::size_t i = 0; i < chunk.rows.size(); ++i) {
            if (!chunk.results[i] && error_count_++ == 0)
                first_error_ =
                    quote_text(chunk.rows[i].name) + ": " + to_string(chunk.results[i].error());
        }
        row_count_ += std::ssize(chunk.rows);
        if (file_) print_status(format_text("{} predicted", row_count_));
    }

    PredictionOptions prediction_;
    std::vector<std::string> inputs_;
    std::string output_path_;
    std::optional<AtomicFileWriter> file_;  // empty for standard output
    bool at_least_ = false;
    Index row_count_ = 0;
    Index error_count_ = 0;
    std::string first_error_;
};

}  // namespace

std::unique_ptr<Command> make_predict_command() { return std::make_unique<PredictCommand>(); }

}  // namespace rung
