// rung check: audits a config's data without training.
#include "engine/core/files.h"
#include "tools/api/api.h"
#include "tools/cli/command.h"
#include "tools/config/strings.h"
#include "tools/report/contact_sheet.h"

namespace rung {
namespace {

// --json lists all items.
constexpr std::size_t max_printed_items = 10;

std::string format_class_counts(const Json& report) {
    TextRows rows = {{"class"}};
    for (const Json& name : report["classes"]) rows.push_back({name.get<std::string>()});
    rows.push_back({"all"});
    for (const auto& [split, counts] : report["counts"].items()) {
        rows[0].push_back(split);
        Index total = 0;
        for (std::size_t i = 0; i < counts.size(); ++i) {
            total += counts[i].get<Index>();
            rows[i + 1].push_back(counts[i].dump());
        }
        rows.back().push_back(std::to_string(total));
    }
    return format_table(rows);
}

std::string join_first_items(const Json& items, const auto& format_item, const char* separator) {
    std::vector<std::string> texts;
    for (std::size_t i = 0; i < std::min(items.size(), max_printed_items); ++i)
        texts.push_back(format_item(items[i]));
    if (items.size() > max_printed_items)
        texts.push_back(format_text("and {} more", items.size() - max_printed_items));
    return join_strings(texts, separator);
}

std::string format_image_size(const Json& size) {
    return format_text("{}x{} ({})", size["width"].dump(), size["height"].dump(),
                       size["count"].dump());
}

std::string format_duplicate(const Json& copy) {
    return format_text("{} ({}, {})", escape_control_characters(copy["input"].get<std::string>()),
                       escape_control_characters(copy["label"].get<std::string>()),
                       copy["side"].get<std::string>());
}

void print_duplicates(const Json& sets, bool conflicting) {
    Json selected_sets = Json::array();
    for (const Json& set : sets) {
        if (set["conflicting"] == conflicting) selected_sets.push_back(set["copies"]);
    }
    if (selected_sets.empty()) return;
    const auto format_duplicate_set = [](const Json& copies) {
        return join_first_items(copies, format_duplicate, " = ");
    };
    print_result(format_text("Duplicates with {}:\n  {}",
                             conflicting ? "conflicting labels" : "identical labels",
                             join_first_items(selected_sets, format_duplicate_set, "\n  ")));
}

void print_report(const Json& report) {
    print_result(format_class_counts(report));
    for (const Json& message : report["notes"]) print_result(message.get<std::string>());
    if (const Json& sizes = report["sizes"]; !sizes.empty())
        print_result("Image sizes: " + join_first_items(sizes, format_image_size, ", ") + ".");
    if (const Index count = std::ssize(report["unreadable"]); count > 0)
        print_result(format_text("Unreadable: {}.", format_count(count, "image")));
    print_duplicates(report["duplicates"], true);
    print_duplicates(report["duplicates"], false);
    if (report["kept_apart"].is_string()) print_result(report["kept_apart"].get<std::string>());
    const Index error_count = std::ssize(report["faults"]);
    print_result(error_count == 0 ? "Found no errors."
                                  : format_count(error_count, "error") + " would stop training.");
}

class CheckCommand : public Command {
    void declare_options(OptionParser& parser) override {
        parser.set_help(
            "Audit a config's data without training",
            {"rung check job.json", "rung check job.json data.size=320 --sheet sheet.png"});
        parser.add_config_arguments(config_path_, overrides_);
        parser.add_option("--sheet", "FILE", sheet_path_,
                          "Write a PNG contact sheet of the network's input images");
        parser.add_threads_option(thread_count_);
        parser.add_json_flag(is_json_);
    }

    int run_command() override {
        const Config config = read_config(config_path_, overrides_);
        const DataAudit audit =
            check_data(config, config.data.path, {thread_count_, print_message});
        const Json report = serialize_audit(audit);
        is_json_ ? print_json(report) : print_report(report);
        for (const Diagnostic& error : audit.errors) print_message("rung: " + to_string(error));
        if (!sheet_path_.empty() && audit.dataset) save_contact_sheet(*audit.dataset);
        return audit.errors.empty() ? 0 : 2;
    }

    void save_contact_sheet(const Dataset& dataset) const {
        if (!dataset.has_images())
            throw make_argument_error("--sheet requires images, got a table")
                .with_location(dataset.samples->source_name);
        std::vector<std::filesystem::path> inputs = dataset.samples->files;
        inputs.insert(inputs.end(), {config_path_, dataset.schema.options.path});
        check_output_path(sheet_path_, ".png", inputs);
        write_file(sheet_path_, render_contact_sheet(dataset));
        print_message(
            format_text("Saved {}: one row per class; inference inputs on the left, augmented "
                        "training inputs on the right.",
                        sheet_path_));
    }

    std::string config_path_;
    std::vector<std::string> overrides_;
    std::string sheet_path_;
};

}  // namespace

std::unique_ptr<Command> make_check_command() { return std::make_unique<CheckCommand>(); }

}  // namespace rung
