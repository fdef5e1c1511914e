// A test fixture that loads a dataset once, and trains on it with different overrides.
#pragma once

#include "tests/tools/harness/harness.h"
#include "tools/training/trainer.h"

namespace rung::testing {

struct Experiment : Workspace {
    void load_config(const std::string& name, const StringList& overrides = {}) {
        config = read_config(get_path() / name, overrides);
        dataset = make_dataset(load_samples(config.data, {}, 1), config.get_split_options());
    }

    void load_table(const StringList& overrides = {}, int row_count = 200) {
        write_table_dataset(row_count);
        load_config("table.json", overrides);
    }

    void load_images(const StringList& overrides = {}, int image_count = 45) {
        write_image_dataset(image_count);
        load_config("images.json", overrides);
    }

    ResolvedConfig resolve_overrides(const StringList& overrides = {}) const {
        return resolve_config(apply_overrides(config, overrides), dataset.schema);
    }

    TrainingResult train_model(const StringList& overrides = {}) const {
        TrainingCallback callback;
        return run_training(resolve_overrides(overrides), dataset, {}, callback);
    }

    Config config;
    Dataset dataset;
};

}  // namespace rung::testing
