// Jobs under mpirun, on this machine only and over shared memory.
#include <doctest/doctest.h>

#include <cmath>
#include <csignal>
#include <nlohmann/json.hpp>
#include <thread>

#include "engine/core/format.h"
#include "engine/core/platform.h"
#include "engine/io/safetensors.h"
#include "tests/tools/harness/harness.h"

namespace rung::testing {
namespace {

using nlohmann::json;

StringList make_mpirun_command(int ranks, const StringList& arguments,
                               const std::string& program = get_rung_path()) {
    StringList command = split_string(
        "--allow-run-as-root --oversubscribe --host localhost --bind-to none --mca plm isolated "
        "--mca pml ob1 --mca btl self,vader --mca oob_tcp_if_include lo "
        "--mca mpi_yield_when_idle 1 -n",
        ' ');
    command.insert(command.begin(), RUNG_MPIRUN);
    command.insert(command.end(), {std::to_string(ranks), program});
    command.append_range(arguments);
    return command;
}

struct MpiWorkspace : Workspace {
    ProcessResult run_mpi_job(int ranks, const StringList& arguments, double timeout = 300) const {
        return Process(make_mpirun_command(ranks, arguments), get_path()).wait_for_exit(timeout);
    }

    // Runs `command` on rank 0, and with `override_text` on `rank_count` more ranks. Checks for
    // exit status 2, and returns standard error.
    std::string run_mismatched_ranks(const StringList& command, const char* override_text,
                                     int rank_count = 1) const {
        StringList arguments = command;
        arguments.insert(arguments.end(), {":", "-n", std::to_string(rank_count), get_rung_path()});
        arguments.append_range(command);
        arguments.emplace_back(override_text);
        const ProcessResult result = run_mpi_job(1, arguments, 30);
        CHECK_MESSAGE(result.exit_status == 2, result.stderr_text);
        return result.stderr_text;
    }

    // Checks that training on 3 ranks gives the test NLL of one process.
    void check_test_nll(StringList arguments, double epsilon) const {
        arguments.insert(arguments.end(), {"--overwrite", "--json"});
        const double expected = run_rung(arguments).parse_json()["test"]["nll"];
        const double actual = run_mpi_job(3, arguments).parse_json()["test"]["nll"];
        CHECK(actual == doctest::Approx(expected).epsilon(epsilon));
    }
};

// Each rank writes its PID to the file rank<N>, then executes rung.
StringList make_pid_command(StringList arguments) {
    const char* script = R"(echo $$ > rank$OMPI_COMM_WORLD_RANK; exec "$0" "$@")";
    arguments.insert(arguments.begin(), {"-c", script, get_rung_path()});
    return make_mpirun_command(2, arguments, "sh");
}

void wait_for_epoch(const Process& job) {
    for (int i = 0; i < 30'000 && !contains(job.read_stderr(), "epoch"); ++i) {
        std::this_thread::sleep_for(std::chrono::milliseconds(2));
    }
}

int count_occurrences(const std::string& text, const std::string& part) {
    int count = 0;
    for (auto i = text.find(part); i != text.npos; i = text.find(part, i + 1)) ++count;
    return count;
}

// For each group of tensors, named up to the last slash: |actual - expected| / |expected|.
std::map<std::string, double> compute_relative_errors(const StateDict& actual,
                                                      const StateDict& expected) {
    std::map<std::string, double> errors, norms;
    for (const auto& [name, tensor] : expected) {
        const std::string group = name.substr(0, name.rfind('/') + 1);
        const TypedPointer values = actual.at(name).elements();
        double& error = errors[group];
        double& norm = norms[group];
        for (Index i = 0; i < tensor.get_element_count(); ++i) {
            error += std::pow(values[i] - tensor.elements()[i], 2);
            norm += std::pow(tensor.elements()[i], 2);
        }
    }
    for (auto& entry : errors) entry.second = std::sqrt(entry.second / norms[entry.first]);
    return errors;
}

TEST_CASE_FIXTURE(MpiWorkspace, "1 to 3 ranks give equal gradients with uneven or empty shards") {
    const auto get_file_name = [](int ranks, int rank) {
        return format_text("{}-{}.safetensors", ranks, rank);
    };
    for (int ranks = 1; ranks <= 3; ++ranks) {
        const StringList command = make_mpirun_command(ranks, {"."}, RUNG_RANK_GRADIENTS);
        const ProcessResult result = Process(command, get_path()).wait_for_exit();
        REQUIRE_MESSAGE(result.exit_status == 0, result.stderr_text);
        for (int rank = 1; rank < ranks; ++rank)
            CHECK((read_file(get_file_name(ranks, rank)) == read_file(get_file_name(ranks, 0))));

        const auto errors =
            compute_relative_errors(read_safetensors(get_path() / get_file_name(ranks, 0)).tensors,
                                    read_safetensors(get_path() / get_file_name(1, 0)).tensors);
        CHECK(errors.size() == 3 * 2 + 3 * 3);
        for (const auto& [name, error] : errors)
            CHECK_MESSAGE(error <= 1e-5, name << " on " << ranks);
    }
}

TEST_CASE_FIXTURE(MpiWorkspace, "ranks match one process, and only rank 0 prints and writes") {
    write_table_dataset();
    const json expected = run_and_parse_json({"train", "table.json", "--out=single"});
    const ProcessResult result = run_mpi_job(3, {"train", "table.json", "--json"});
    CHECK(count_occurrences(result.stderr_text, "epoch 10/10") == 1);
    const json actual = result.parse_json();
    for (const char* split : {"validation", "test"}) {
        CHECK(actual[split]["confusion"] == expected[split]["confusion"]);
        CHECK(actual[split]["nll"].get<double>() ==
              doctest::Approx(expected[split]["nll"].get<double>()).epsilon(1e-3));
    }
    CHECK(run_mpi_job(2, {"train", "table.json", "--json", "--resume"}).parse_json() == actual);
    CHECK(run_mpi_job(2, {"evaluate", "runs/table", "table.csv", "--json"}).parse_json()["nll"] ==
          actual["test"]["nll"]);
}

TEST_CASE_FIXTURE(MpiWorkspace, "with per-rank statistics, the saved model is the validated one") {
    write_image_dataset();
    const auto measure_validation_nll = [&](const std::string& scope) {
        const StringList arguments = {"train", "images.json", "train.batch_norm=" + scope,
                                      "--out", scope,         "--json"};
        return run_mpi_job(2, arguments).parse_json()["validation"]["nll"].get<double>();
    };
    const double per_rank = measure_validation_nll("per_rank");
    CHECK(per_rank != measure_validation_nll("global"));
    const json saved = run_and_parse_json({"evaluate", "per_rank", "images", "--split=validation"});
    CHECK(saved["nll"].get<double>() == doctest::Approx(per_rank).epsilon(1e-4));
}

TEST_CASE_FIXTURE(MpiWorkspace, "SWA and ensembles on several ranks match one process") {
    write_image_dataset();
    check_test_nll({"train", "images.json", "train.keep=average", "train.optimizer=sgd",
                    "ensemble.members=2", "ensemble.over=folds", "model.flips=horizontal"},
                   1e-3);
}

TEST_CASE_FIXTURE(MpiWorkspace, "a batch-level loss spans all ranks, even those without rows") {
    write_table_dataset(60);
    check_test_nll({"train", "table.json", R"(loss=["kappa","slace"])", "data.balance=weights",
                    "train.batch_size=2", "train.epochs=2"},
                   1e-4);
}

TEST_CASE_FIXTURE(MpiWorkspace, "compare distributes runs over ranks, and matches one process") {
    write_table_dataset();
    const StringList arguments = {"compare",   "table.json",  "--methods=proposed,sord",
                                  "--seeds=2", "--overwrite", "--json"};
    const json expected = run_rung(arguments).parse_json();
    CHECK(run_mpi_job(3, arguments).parse_json() == expected);
}

TEST_CASE_FIXTURE(MpiWorkspace, "ranks on one machine divide its cores") {
    const json result = run_mpi_job(2, {"bench", "--model=mlp", "--seconds=0.05"}).parse_json();
    CHECK(result["ranks"] == 2);
    CHECK(result["threads"] == std::max(1, get_available_core_count() / 2));
}

TEST_CASE_FIXTURE(MpiWorkspace, "an error on all or some ranks ends the job with one message") {
    write_table_dataset();
    const ProcessResult all = run_mpi_job(3, {"train", "table.json", "train.epoch=1"}, 30);
    CHECK(all.exit_status == 2);
    CHECK(count_occurrences(all.stderr_text, "Did you mean train.epochs?") == 1);

    // As when the data is missing on the other machines.
    const auto errors = run_mismatched_ranks({"train", "table.json"}, "data.path=absent.csv", 2);
    CHECK(count_occurrences(errors, "rung: ") == 1);
    CHECK_MESSAGE(contains(errors, "rung: on rank 1: "), errors);
    CHECK(contains(errors, "absent.csv"));
}

TEST_CASE_FIXTURE(MpiWorkspace, "ranks with different data fail") {
    write_table_dataset();
    std::string table = read_file("table.csv");
    table.insert(table.find(",0."), "1");
    write_file("edited.csv", table);
    const auto errors = run_mismatched_ranks({"train", "table.json"}, "data.path=edited.csv");
    CHECK_MESSAGE(contains(errors, "edited.csv differs from rank 0's"), errors);
}

TEST_CASE_FIXTURE(MpiWorkspace, "differing pretrained weights fail in train and compare") {
    write_image_dataset();
    run_expecting_success({"train", "images.json", "train.epochs=1", "--out", "a"});
    run_expecting_success({"train", "images.json", "train.epochs=1", "train.seed=1", "--out", "b"});
    for (StringList command : {StringList{"train"}, StringList{"compare", "--methods=normal"}}) {
        command.insert(command.end(), {"images.json", "model.weights=a"});
        const std::string errors = run_mismatched_ranks(command, "model.weights=b");
        CHECK_MESSAGE(contains(errors, "differs from rank 0's"), errors);
    }
}

TEST_CASE_FIXTURE(MpiWorkspace, "a signal to one rank saves a checkpoint that resumes exactly") {
    write_image_dataset();
    const auto make_arguments = [](const std::string& directory) {
        return StringList{"train",
                          "images.json",
                          "train.epochs=60",
                          "data.size=8",
                          "train.batch_norm=per_rank",
                          "train.keep=last",
                          "--threads=1",
                          "--resume",
                          "--out=" + directory};
    };
    REQUIRE(run_mpi_job(2, make_arguments("reference")).exit_status == 0);

    Process process(make_pid_command(make_arguments("resumed")), get_path());
    wait_for_epoch(process);
    REQUIRE(kill(std::stoi(read_file("rank1")), SIGTERM) == 0);
    const ProcessResult cancelled = process.wait_for_exit(60);
    CHECK(cancelled.exit_status != 0);
    CHECK_MESSAGE(count_occurrences(cancelled.stderr_text, "To resume") == 1,
                  cancelled.stderr_text);
    run_expecting_input_error(make_arguments("resumed"),
                              {"the world size is 1, but the stored run has 2"});

    const ProcessResult resumed = run_mpi_job(2, make_arguments("resumed"));
    CHECK_MESSAGE(count_occurrences(resumed.stderr_text, "Resuming from the checkpoint") == 1,
                  resumed.stderr_text);
    CHECK((read_file("resumed/model.safetensors") == read_file("reference/model.safetensors")));
}

TEST_CASE_FIXTURE(MpiWorkspace, "killing a rank ends the job") {
    write_table_dataset();
    Process job(make_pid_command({"train", "table.json", "train.epochs=1000000"}), get_path());
    wait_for_epoch(job);
    REQUIRE(kill(std::stoi(read_file("rank1")), SIGKILL) == 0);
    const ProcessResult result = job.wait_for_exit(30);
    CHECK(result.exit_status != 0);
    CHECK(contains(result.stderr_text, "rank 1"));
    CHECK_FALSE(has_file("runs/table/model.safetensors"));
}

}  // namespace
}  // namespace rung::testing
