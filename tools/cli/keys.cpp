// rung keys: prints the reference of config keys.
#include "tools/cli/command.h"
#include "tools/config/reference.h"

namespace rung {
namespace {

class KeysCommand : public Command {
    void declare_options(OptionParser& parser) override {
        parser.set_help("List the config keys, with descriptions and defaults",
                        {"rung keys", "rung keys augment", "rung keys model.head"});
        parser.add_argument("PART", filter_, "List only the keys that contain this substring",
                            Presence::optional);
        parser.add_flag("--markdown", markdown_, "Print the full reference as Markdown");
    }

    int run_command() override {
        const std::string text = markdown_ ? format_config_page() : format_keys_help(filter_);
        if (text.empty()) {
            throw make_argument_error("0 config keys contain {}; expected at least 1",
                                      quote_text(filter_))
                .with_hint("`rung keys` lists all keys.");
        }
        print_result(text);
        return 0;
    }

    std::string filter_;
    bool markdown_ = false;
};

}  // namespace

std::unique_ptr<Command> make_keys_command() { return std::make_unique<KeysCommand>(); }

}  // namespace rung
