// rung inspect: prints a model file's contents and the cost of one prediction.
#include "tools/api/api.h"
#include "tools/cli/command.h"
#include "tools/config/json_text.h"

namespace rung {
namespace {

// Formats one line per key, and one per object in an array.
std::string format_outline(const Json& json, const std::string& indent) {
    std::string text;
    for (const auto& [key, value] : json.items()) {
        // NOLINTNEXTLINE(readability-container-size-empty): a JSON string is never empty()
        if (value.empty() || value == "") continue;
        text += indent + key + ':';
        if (value.is_object()) {
            text += '\n' + format_outline(value, indent + "  ");
        } else if (value.is_array() && value[0].is_object()) {
            for (const Json& entry : value)
                text += '\n' + indent + "  " + format_truncated_json(entry);
            text += '\n';
        } else {
            text += format_text(
                " {}\n", value.is_string() ? value.get<std::string>() : format_compact_json(value));
        }
    }
    return text;
}

class InspectCommand : public Command {
    void declare_options(OptionParser& parser) override {
        parser.set_help("Show a model's architecture, classes, preprocessing and cost",
                        {"rung inspect runs/abalone", "rung inspect model.safetensors --json"});
        parser.add_model_argument(model_);
        parser.add_json_flag(is_json_);
    }

    int run_command() override {
        const Json description = describe_model(load_model(model_));
        is_json_ ? print_json(description) : print_result(format_outline(description, ""));
        return 0;
    }

    std::string model_;
};

}  // namespace

std::unique_ptr<Command> make_inspect_command() { return std::make_unique<InspectCommand>(); }

}  // namespace rung
