// A command is a class in its own file, listed in command.cpp. It parses options, calls the
// library and prints: results to standard output, everything else to standard error. Failures are
// thrown as Error, which main.cpp maps to the exit status.
#pragma once

#include <filesystem>
#include <memory>
#include <nlohmann/json.hpp>

#include "data/schema/text.h"
#include "engine/core/error.h"
#include "tools/cli/job.h"
#include "tools/cli/terminal.h"
#include "tools/config/device.h"

namespace CLI {
class App;
}

namespace rung {

enum class Presence { required, optional };

// Binds command-line arguments to variables, whose initial values are the defaults. Only
// command.cpp includes CLI11, which keeps the commands fast to compile.
class OptionParser {
public:
    explicit OptionParser(CLI::App& app) : app_(app) {}

    void set_help(const std::string& summary, const std::vector<std::string>& examples);
    void add_argument(const std::string& name, std::string& value, const std::string& help,
                      Presence presence = Presence::required);
    void add_arguments(const std::string& name, std::vector<std::string>& values,
                       const std::string& help, Presence presence = Presence::required);

    void add_flag(const std::string& name, bool& value, const std::string& help);
    void add_option(const std::string& name, const std::string& placeholder, std::string& value,
                    const std::string& help);
    // Parses a comma-separated list.
    void add_option(const std::string& name, std::vector<std::string>& values,
                    const std::string& help);
    void add_option(const std::string& name, std::string& value,
                    const std::vector<std::string>& choices, const std::string& help);
    void add_option(const std::string& name, int& value, int minimum, int maximum,
                    const std::string& help);
    void add_option(const std::string& name, double& value, double minimum, double maximum,
                    const std::string& help);

    // Options shared by several commands.
    void add_config_arguments(std::string& path, std::vector<std::string>& overrides);
    void add_model_argument(std::string& path, Presence presence = Presence::required);
    void add_device_options(DeviceOptions& value);
    void add_threads_option(int& value);
    void add_json_flag(bool& value);

private:
    CLI::App& app_;
};

class Command {
public:
    virtual ~Command() = default;

    virtual void declare_options(OptionParser& parser) = 0;
    // Whether every MPI rank runs the command. Otherwise only rank 0 does.
    virtual bool is_distributed() const { return false; }
    // Returns the exit status.
    virtual int run_command() = 0;

protected:
    int thread_count_ = 1;  // --threads
    bool is_json_ = false;  // --json
};

// Throws if `path` is a run's result file, one of `inputs`, an image under a directory in `inputs`,
// or an existing image, archive, model or report whose extension is not `extension`.
void check_output_path(const std::filesystem::path& path, std::string_view extension,
                       const std::vector<std::filesystem::path>& inputs);

// Extends the hint of a library error, which never names a flag.
inline Error append_hint(const Error& error, const std::string& hint) {
    const std::string& library_hint = error.get_diagnostic().hint;
    return error.with_hint(library_hint.empty() ? hint : library_hint + ' ' + hint);
}

// Returns the selected command with its options parsed, or null after printing help or the version.
std::unique_ptr<Command> parse_command_line(int argc, const char* const* argv);

}  // namespace rung
