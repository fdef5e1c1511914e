// rung init: infers a config from data, and prints it.
#include "tools/api/api.h"
#include "tools/cli/command.h"
#include "tools/config/json_text.h"

namespace rung {
namespace {

class InitCommand : public Command {
    void declare_options(OptionParser& parser) override {
        parser.set_help(
            "Infer a config from data, and print it",
            {"rung init photos/ > job.json", "rung init knee/labels.csv > job.json",
             "rung init cars.csv data.label=rating data.classes=[poor,fair,good] > job.json"});
        parser.add_argument("DATA", data_path_, "A table, an image directory or an .npz file");
        parser.add_arguments("KEY=VALUE", overrides_, "Config keys to set instead of inferring",
                             Presence::optional);
        parser.add_threads_option(thread_count_);
        parser.add_json_flag(is_json_);  // no effect: the config is always JSON
    }

    int run_command() override {
        const Config config = infer_config(data_path_, overrides_, {thread_count_, print_message});
        print_stdout_bytes(format_json_file(config_to_minimal_json(config)));
        return 0;
    }

    std::string data_path_;
    std::vector<std::string> overrides_;
};

}  // namespace

std::unique_ptr<Command> make_init_command() { return std::make_unique<InitCommand>(); }

}  // namespace rung
