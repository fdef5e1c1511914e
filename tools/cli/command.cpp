#include "tools/cli/command.h"

#include <CLI/CLI.hpp>

#include "models/registry/component.h"
#include "tools/config/strings.h"

namespace rung {
namespace {

constexpr int max_thread_count = 4096;

std::string format_examples(const std::vector<std::string>& examples) {
    return "Examples:\n  " + join_strings(examples, "\n  ");
}

// For a misspelled command, CLI11 would only report that a command is required.
void check_command_name(const std::string& name, const std::vector<std::string>& names) {
    if (name.starts_with('-') || std::ranges::contains(names, name)) return;
    throw make_argument_error("unknown command \"{}\"; expected {}", name, join_alternatives(names))
        .with_hint("Did you mean {}? See `rung --help`.", find_closest_match(name, names));
}

}  // namespace

void OptionParser::set_help(const std::string& summary, const std::vector<std::string>& examples) {
    app_.description(summary)->footer(format_examples(examples));
}

void OptionParser::add_argument(const std::string& name, std::string& value,
                                const std::string& help, Presence presence) {
    app_.add_option(name, value, help)->type_name("")->required(presence == Presence::required);
}

void OptionParser::add_arguments(const std::string& name, std::vector<std::string>& values,
                                 const std::string& help, Presence presence) {
    app_.add_option(name, values, help)->type_name("")->required(presence == Presence::required);
}

void OptionParser::add_flag(const std::string& name, bool& value, const std::string& help) {
    app_.add_flag(name, value, help);
}

void OptionParser::add_option(const std::string& name, const std::string& placeholder,
                              std::string& value, const std::string& help) {
    app_.add_option(name, value, help)->type_name(placeholder)->capture_default_str();
}

void OptionParser::add_option(const std::string& name, std::vector<std::string>& values,
                              const std::string& help) {
    app_.add_option(name, values, help)->type_name("A,B")->delimiter(',')->allow_extra_args(false);
}

void OptionParser::add_option(const std::string& name, std::string& value,
                              const std::vector<std::string>& choices, const std::string& help) {
    app_.add_option(name, value, help)
        ->type_name(join_strings(choices, "|"))
        ->check(CLI::IsMember(choices).description(""))
        ->capture_default_str();
}

void OptionParser::add_option(const std::string& name, int& value, int minimum, int maximum,
                              const std::string& help) {
    CLI::Option* option = app_.add_option(name, value, help)->type_name("N");
    option->check(CLI::Range(minimum, maximum).description(""));
    if (value >= minimum) option->capture_default_str();
}

void OptionParser::add_option(const std::string& name, double& value, double minimum,
                              double maximum, const std::string& help) {
    CLI::Option* option = app_.add_option(name, value, help);
    option->type_name("X")->check(CLI::Range(minimum, maximum).description(""));
    // An initial value outside the range means that the option has no default.
    if (value >= minimum && value <= maximum) option->capture_default_str();
}

void OptionParser::add_config_arguments(std::string& path, std::vector<std::string>& overrides) {
    add_argument("CONFIG", path, "A JSON config file; `rung keys` lists its keys");
    add_arguments("KEY=VALUE", overrides, "Overrides of config keys", Presence::optional);
}

void OptionParser::add_model_argument(std::string& path, Presence presence) {
    add_argument("MODEL", path, "A model file or a run directory", presence);
}

void OptionParser::add_device_options(DeviceOptions& value) {
    add_option("--device", value.device, device_names, "The device that runs the network");
    add_option("--precision", value.precision, precision_names,
               "Activation dtype; bf16 requires cuda");
    add_option("--blas", value.blas, blas_names, "GEMM implementation on the CPU");
}

void OptionParser::add_threads_option(int& value) {
    value = get_default_thread_count();
    add_option("--threads", value, 1, max_thread_count,
               "Number of threads; does not affect results");
}

void OptionParser::add_json_flag(bool& value) {
    add_flag("--json", value, "Print the result as one JSON object");
}

// make_NAME_command is defined in NAME.cpp.
#define RUNG_COMMAND(name)                                   \
    extern std::unique_ptr<Command> make_##name##_command(); \
    commands.emplace_back(#name, make_##name##_command())

// Each command with its name, in the order of `rung --help`.
static auto make_commands() {
    std::vector<std::pair<std::string, std::unique_ptr<Command>>> commands;
    RUNG_COMMAND(init);
    RUNG_COMMAND(check);
    RUNG_COMMAND(train);
    RUNG_COMMAND(evaluate);
    RUNG_COMMAND(predict);
    RUNG_COMMAND(compare);
    RUNG_COMMAND(score);
    RUNG_COMMAND(explain);
    RUNG_COMMAND(export);
    RUNG_COMMAND(report);
    RUNG_COMMAND(inspect);
    RUNG_COMMAND(keys);
    RUNG_COMMAND(bench);
    return commands;
}

std::unique_ptr<Command> parse_command_line(int argc, const char* const* argv) {
    CLI::App app("rung trains and runs ordinal regression models on images or table rows.", "rung");
    app.set_version_flag("--version", "rung " RUNG_VERSION);
    app.require_subcommand(0, 1);
    auto commands = make_commands();
    std::vector<std::string> names;
    for (const auto& [name, command] : commands) {
        OptionParser parser(*app.add_subcommand(name));
        command->declare_options(parser);
        names.push_back(name);
    }
    app.footer(format_examples({"rung train examples/abalone.json",
                                "rung predict runs/abalone examples/abalone/abalone.csv",
                                "rung train --help"}));

    if (argc > 1 && argv[1] == std::string("help")) {
        if (argc > 2) check_command_name(argv[2], names);
        print_result(argc > 2 ? app.get_subcommand(argv[2])->help("rung") : app.help());
        return nullptr;
    }
    if (argc > 1) check_command_name(argv[1], names);
    try {
        app.parse(argc, argv);
    } catch (const CLI::Success& request) {
        std::ostringstream text;
        app.exit(request, text);
        print_result(text.str());
        return nullptr;
    } catch (const CLI::ParseError& error) {
        const auto selected = app.get_subcommands();
        throw make_argument_error("{}", error.what())
            .with_hint("See `rung {}--help`.",
                       selected.empty() ? "" : selected[0]->get_name() + " ");
    }
    for (auto& [name, command] : commands) {
        if (app.got_subcommand(name)) return std::move(command);
    }
    throw make_argument_error("missing command; expected {}", join_alternatives(names))
        .with_hint("Usage:\n\n" + app.help());
}

}  // namespace rung
