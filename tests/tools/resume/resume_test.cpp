// An interrupted and resumed run equals an uninterrupted one. write_faults.sh tests the same for
// I/O errors, and kills.sh for SIGKILL at random times.
#include <doctest/doctest.h>

#include <csignal>
#include <nlohmann/json.hpp>
#include <thread>

#include "engine/core/files.h"
#include "engine/core/format.h"
#include "tests/tools/training/experiment.h"
#include "tools/training/run_directory.h"

namespace rung::testing {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

StringList operator+(StringList arguments, const StringList& suffix) {
    arguments.append_range(suffix);
    return arguments;
}

void wait_until(const std::function<bool()>& is_done) {
    for (int i = 0; i < 30'000 && !is_done(); ++i) std::this_thread::sleep_for(2ms);
}

struct Crash {};

// Requests cancellation after `cancel_step` steps, or throws Crash at the end of an epoch.
struct FaultInjector : TrainingCallback {
    void on_step_end(Index, double) override {
        if (++steps == cancel_step) token.is_requested = true;
    }
    void on_epoch_end(const EpochRecord&) override {
        if (should_crash && steps > 0) throw Crash();
    }

    CancellationToken token;
    Index steps = 0;
    Index cancel_step = -1;
    bool should_crash = false;
};

// The model and the history, excluding timings.
std::string serialize_result(const TrainingResult& run, const Workspace& workspace) {
    save_model(workspace / "model", run.model);
    std::string text = workspace.read_file("model");
    for (const EpochRecord& record : run.history) {
        text += format_text("{} {} {} {}", record.member_index, record.epoch, record.learning_rate,
                            record.loss);
        for (const Metrics* metrics : record.get_metric_sets()) {
            for (const char* name : history_metric_names)
                text += format_text(" {}", (*metrics)[name].value_or(-9));
        }
    }
    for (const Index epoch : run.selected_epochs) text += std::to_string(epoch);
    return text;
}

void check_interrupted_runs(const Experiment& experiment) {
    const Dataset& dataset = experiment.dataset;
    FaultInjector uninterrupted;
    const auto reference = run_training(experiment.resolve_overrides(), dataset, {}, uninterrupted);

    for (const bool should_crash : {false, true}) {
        CAPTURE(should_crash);
        const fs::path file = experiment / checkpoint_file_name;
        fs::remove(file);
        ResolvedConfig config = reference.config;
        if (should_crash) config.train.checkpoint_seconds = 0;
        std::optional<TrainingResult> run;
        Index steps = 0;
        int attempt = 0;
        while (!run) {
            REQUIRE(++attempt < 100);
            FaultInjector injector;
            injector.cancel_step = should_crash ? -1 : 5;
            injector.should_crash = should_crash;
            Checkpointer checkpointer({file, ExistingRunPolicy::resume, &injector.token});
            try {
                run = run_training(config, dataset, {1 + attempt % 2}, injector, checkpointer);
            } catch (const CancelledError&) {
            } catch (const Crash&) {
            }
            steps += injector.steps;
        }
        CHECK(attempt > 3);
        CHECK(steps == uninterrupted.steps);
        CHECK((serialize_result(*run, experiment) == serialize_result(reference, experiment)));
    }
}

TEST_CASE_FIXTURE(Experiment, "an SWA ensemble with dropout and augmentation resumes exactly") {
    load_images({"ensemble.members=2", "train.keep=average", "data.size=8", "train.epochs=3",
                 "train.average_share=0.8"},
                30);
    check_interrupted_runs(*this);
}

TEST_CASE_FIXTURE(Experiment, "the selected epoch and the plateau schedule resume exactly") {
    load_table(
        {"ensemble.members=2", "ensemble.over=folds", "train.schedule=plateau", "train.patience=1",
         "train.rate_cut=0.7", "train.optimizer=sgd", "train.learning_rate=0.5", "train.epochs=8",
         "model.dropout=0.2", "data.balance=sampling"},
        100);
    const TrainingResult run = train_model();
    REQUIRE(run.history.back().learning_rate < 0.5);
    REQUIRE(std::ranges::min(run.selected_epochs) < 8);
    check_interrupted_runs(*this);
}

// A run of a million epochs, with helpers that interrupt it.
struct LongRun : Experiment {
    LongRun() { write_table_dataset(); }

    ProcessResult interrupt_process(const StringList& command, int signal,
                                    const std::string& trigger_text = "epoch") const {
        Process process(command, get_path());
        wait_until([&] { return contains(process.read_stderr(), trigger_text); });
        kill(process.get_pid(), signal);
        ProcessResult result = process.wait_for_exit(60);
        REQUIRE_MESSAGE(result.exit_status == 128 + signal, result.stderr_text);
        CHECK(result.stdout_text.empty());
        return result;
    }

    void create_checkpoint(const StringList& extra = {}) const {
        interrupt_process(rung + train + extra, SIGTERM);
        REQUIRE(has_file(checkpoint));
    }

    static std::string extract_resume_command(const ProcessResult& result) {
        const std::size_t offset = result.stderr_text.find("To resume:\n");
        REQUIRE_MESSAGE(offset != std::string::npos, result.stderr_text);
        return "exec " + result.stderr_text.substr(offset + 11);
    }

    const StringList rung = {get_rung_path()};
    const StringList train = {"train", "table.json", "train.epochs=1000000", "--threads=1"};
    const StringList resume = train + StringList{"--resume"};
    const std::string checkpoint = "runs/table/checkpoint.safetensors";
};

TEST_CASE_FIXTURE(LongRun, "SIGINT saves a checkpoint and prints a shell command that resumes it") {
    for (const std::string directory : {"it's $(touch injected) `x`; y", "bell\a'\nline"}) {
        const ProcessResult first =
            interrupt_process(rung + train + StringList{"--out", directory, "--overwrite"}, SIGINT);
        CHECK(has_file(directory + "/checkpoint.safetensors"));
        CHECK(extract_resume_command(first).ends_with(" --resume\n"));
        const ProcessResult second =
            interrupt_process({"bash", "-c", extract_resume_command(first)}, SIGTERM, "Resuming");
        CHECK(extract_resume_command(second) == extract_resume_command(first));
    }
    CHECK_FALSE(has_file("injected"));
}

TEST_CASE_FIXTURE(LongRun, "resuming with a changed config or dataset reports the difference") {
    create_checkpoint();
    const std::string saved = read_file(checkpoint);
    const std::string table = read_file("table.csv");
    run_expecting_input_error(train, {"unfinished run", "--resume", "--overwrite"});
    run_expecting_input_error(resume + StringList{"train.batch_size=8"},
                              {"train.batch_size is 8, but the stored run has 16"});

    std::string edited = table;
    edited.insert(edited.find(",0."), "1");
    write_file("table.csv", edited);
    run_expecting_input_error(resume, {"table.csv has changed", "samples"});
    edited = table;
    edited[edited.size() - 2] = edited[edited.size() - 2] == '1' ? '2' : '1';
    write_file("table.csv", edited);
    run_expecting_input_error(resume, {"table.csv has changed", "labels"});
    write_table_dataset(210);
    run_expecting_input_error(resume, {"table.csv has changed", "210, but the stored run has 200"});
    CHECK((read_file(checkpoint) == saved));

    write_file("moved/table.csv", table);
    const StringList keys = {"data.path=moved/table.csv", "train.checkpoint_seconds=7", "about=hi"};
    const ProcessResult resumed = interrupt_process(rung + resume + keys, SIGINT, "Resuming");
    CHECK(resumed.stderr_text.contains("Resuming from the checkpoint"));
}

TEST_CASE_FIXTURE(LongRun, "resuming fails if the pretrained weights have changed") {
    const StringList base = {"train", "table.json", "train.epochs=1", "--out=base", "--overwrite"};
    run_expecting_success(base);
    create_checkpoint({"model.weights=base"});
    run_expecting_input_error(resume, {"model.weights is not set"});
    run_expecting_success(base + StringList{"train.seed=1"});
    run_expecting_input_error(resume + StringList{"model.weights=base"},
                              {"model.weights", "base", "differs from its initial weights"});
}

TEST_CASE_FIXTURE(LongRun, "--overwrite keeps the old run until the new one is complete") {
    run_expecting_success({"train", "table.json"});
    const std::string model = read_file("runs/table/model.safetensors");
    create_checkpoint({"--overwrite"});
    CHECK((read_file("runs/table/model.safetensors") == model));
    CHECK(has_file("runs/table/metrics.json"));
    // The old result must not be reported as the new run's.
    interrupt_process(rung + resume, SIGINT, "Resuming");
}

TEST_CASE_FIXTURE(LongRun, "a run with partially replaced files is not finished") {
    run_expecting_success({"train", "table.json", "train.epochs=1"});
    // Renaming a file over a directory fails.
    fs::remove(get_path() / "runs/table/history.csv");
    fs::create_directory(get_path() / "runs/table/history.csv");
    CHECK(run_rung({"train", "table.json", "train.epochs=2", "--overwrite"}).exit_status == 1);
    CHECK_FALSE(has_file("runs/table/metrics.json"));

    fs::remove(get_path() / "runs/table/history.csv");
    const auto result =
        run_expecting_success({"train", "table.json", "train.epochs=2", "--resume"});
    CHECK(result.stderr_text.contains("already completed"));
    CHECK(read_lines("runs/table/history.csv").size() == 1 + 2);
}

TEST_CASE_FIXTURE(LongRun, "a run preserves unrelated files in its directory") {
    const StringList files = {"notes/results.new/notes.txt", "notes/results.partial"};
    for (const std::string& file : files) write_file(file, "user data");
    run_expecting_success({"train", "table.json", "train.epochs=1", "--out", "notes"});
    for (const std::string& file : files) CHECK_MESSAGE(has_file(file), file);
}

TEST_CASE_FIXTURE(LongRun, "--overwrite never replaces the run's data or config") {
    const StringList overwrite = {"train.epochs=1", "--out", ".", "--overwrite"};
    write_file("history.csv", read_file("table.csv"));
    run_expecting_input_error(
        StringList{"train", "table.json", "data.path=history.csv"} + overwrite,
        {"history.csv is an input", "--out"});
    write_file("config.json", read_file("table.json"));
    run_expecting_input_error(StringList{"train", "config.json"} + overwrite,
                              {"config.json is an input", "--out"});
    CHECK((read_file("history.csv") == read_file("table.csv")));
    CHECK(read_file("config.json") == read_file("table.json"));

    run_expecting_success({"train", "table.json", "train.epochs=1", "--out", "run"});
    run_expecting_success({"train", "run/config.json", "--out", "run", "--overwrite"});
}

TEST_CASE_FIXTURE(LongRun, "resuming fails if the directory was locked during data loading") {
    run_expecting_success({"train", "table.json", "train.epochs=1"});
    RunDirectory resumed(get_path() / "runs/table", ExistingRunPolicy::resume, {});
    const RunDirectory other(get_path() / "runs/table", ExistingRunPolicy::overwrite, {});
    write_file(checkpoint, "the other run's");
    load_config("table.json", {"train.epochs=1"});
    CHECK_THROWS_WITH_AS(resumed.load_finished_metrics(resolve_overrides(), dataset),
                         doctest::Contains("another rung"), RunDirectoryError);
}

TEST_CASE_FIXTURE(LongRun, "a comparison's runs are saved and resumed") {
    const StringList compare = {
        get_rung_path(), "compare",     "table.json",  "train.epochs=1000000",
        "--seeds=1",     "--threads=2", "--overwrite", "--methods=proposed,sord"};
    const std::string file = "runs/table-compare/proposed/seed0/checkpoint.safetensors";
    Process process(compare + StringList{"train.checkpoint_seconds=0.01"}, get_path());
    wait_until([&] { return has_file(file); });
    run_expecting_input_error({"compare", "table.json", "--methods=coral"}, {"another rung"});
    kill(process.get_pid(), SIGINT);
    const ProcessResult result = process.wait_for_exit(60);
    CHECK(result.exit_status == 128 + SIGINT);
    CHECK(extract_resume_command(result).ends_with(" --overwrite --resume\n"));
    interrupt_process({"bash", "-c", extract_resume_command(result)}, SIGINT,
                      "proposed seed0: Resuming");
}

TEST_CASE_FIXTURE(LongRun, "the config of a fold's run reproduces its model") {
    run_expecting_success(
        {"compare", "table.json", "train.epochs=1", "--methods=sord", "--folds=2", "--out=c"});
    run_expecting_success({"train", "c/sord/seed0-test2of2/config.json", "--out", "again"});
    CHECK((read_file("again/model.safetensors") ==
           read_file("c/sord/seed0-test2of2/model.safetensors")));
}

// These fixtures are never regenerated. A new format version adds a directory.
struct StoredCheckpoint : Workspace {
    explicit StoredCheckpoint(int version = checkpoint_format_version) {
        fs::copy(get_source_path(format_text("tests/fixtures/formats/checkpoint-{}", version)),
                 get_path());
        write_file("run/checkpoint.safetensors", read_file(checkpoint_file_name));
    }

    const StringList resume = {"train", "job.json", "--out", "run", "--resume", "--json"};
};

TEST_CASE("a stored checkpoint of each format version resumes to the stored result") {
    for (int version = 1; version <= checkpoint_format_version; ++version) {
        const StoredCheckpoint workspace(version);
        const ProcessResult result = workspace.run_rung(workspace.resume);
        CHECK(contains(result.stderr_text, "after step 10, in epoch 3 of member 2"));
        CHECK(result.parse_json()["test"]["nll"].get<double>() ==
              doctest::Approx(std::stod(workspace.read_file("test_nll.txt"))).epsilon(1e-4));
        CHECK(workspace.read_lines("run/history.csv").size() == 1 + 2 * 4);
        CHECK_FALSE(workspace.has_file("run/checkpoint.safetensors"));
    }
}

TEST_CASE_FIXTURE(StoredCheckpoint, "resuming fails if a row has moved to another split") {
    std::string table = read_file("table.csv");
    write_file("table.csv", table.replace(table.find("train"), 5, "test"));
    run_expecting_input_error(resume, {"table.csv has changed", "the split differs"});
}

TEST_CASE_FIXTURE(StoredCheckpoint, "a corrupt or newer checkpoint is rejected") {
    const std::string original = read_file(checkpoint_file_name);
    const Tensor bytes = map_file(get_path() / checkpoint_file_name);
    for (Index offset = 0; offset < bytes.get_element_count(); offset += offset < 16 ? 1 : 37) {
        const std::byte bit = std::byte{1} << offset % 8;
        bytes.data()[offset] ^= bit;
        try {
            read_checkpoint(bytes, "file");
            FAIL_CHECK("accepted a flipped bit at offset " << offset);
        } catch (const Error& error) {
            CHECK(error.is_user_error());
        }
        bytes.data()[offset] ^= bit;
    }
    CHECK(read_checkpoint(bytes, "file").finished_members.size() == 1);

    for (const std::size_t size : {std::size_t{0}, original.size() - 1}) {
        write_file("run/checkpoint.safetensors", original.substr(0, size));
        run_expecting_input_error(resume, {"run/checkpoint.safetensors is corrupt", "delete it"});
    }
    const std::string label = R"("rung_checkpoint":")";
    write_file("run/checkpoint.safetensors",
               std::string(original).replace(original.find(label) + label.size(), 1, "9"));
    run_expecting_input_error(resume, {"run/checkpoint.safetensors", "format '9'", "newer rung"});
    run_expecting_success({"train", "job.json", "--out", "run", "--overwrite"});
}

}  // namespace
}  // namespace rung::testing
