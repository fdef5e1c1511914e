// rung export: writes a model as ONNX or with fp16 weights.
#include "engine/core/files.h"
#include "tools/cli/command.h"
#include "tools/export/onnx_export.h"

namespace rung {
namespace {

class ExportCommand : public Command {
    void declare_options(OptionParser& parser) override {
        parser.set_help("Write a model as ONNX, or with fp16 weights",
                        {"rung export runs/knee --onnx knee.onnx",
                         "rung export runs/knee --half knee-half.safetensors"});
        parser.add_model_argument(model_);
        parser.add_option("--onnx", "FILE", onnx_,
                          "Write an ONNX graph from inputs to probabilities");
        parser.add_option("--half", "FILE", half_, "Write a rung model file with fp16 weights");
        parser.add_json_flag(is_json_);
    }

    int run_command() override {
        if (onnx_.empty() == half_.empty()) {
            throw make_argument_error("expected either --onnx FILE or --half FILE, got {}",
                                      onnx_.empty() ? "neither" : "both");
        }
        const Model model = load_model(model_);
        const std::string& path = onnx_.empty() ? half_ : onnx_;
        check_output_path(path, onnx_.empty() ? ".safetensors" : ".onnx", {model.source});
        nlohmann::ordered_json result = {{"file", path}};
        std::string text = "Wrote " + path;
        if (onnx_.empty()) {
            save_model(path, model, WeightPrecision::half);
        } else {
            const OnnxExport exported = export_onnx(model);
            write_file(path, exported.bytes);
            result["input"] = exported.input_description;
            text += ", with input " + exported.input_description;
        }
        is_json_ ? print_json(result) : print_message(text);
        return 0;
    }

    std::string model_;
    std::string onnx_;
    std::string half_;
};

}  // namespace

std::unique_ptr<Command> make_export_command() { return std::make_unique<ExportCommand>(); }

}  // namespace rung
