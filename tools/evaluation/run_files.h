// The names of the files in a run directory.
#pragma once

#include "tools/inference/model_file.h"

namespace rung {

inline constexpr char config_file_name[] = "config.json";
inline constexpr char split_file_name[] = "split.csv";
inline constexpr char history_file_name[] = "history.csv";
inline constexpr char predictions_file_name[] = "predictions.csv";
inline constexpr char metrics_file_name[] = "metrics.json";
inline constexpr char compared_file_name[] = "compared.json";  // only in the runs of a comparison
inline constexpr char checkpoint_file_name[] = "checkpoint.safetensors";
inline constexpr char report_file_name[] = "report.html";
inline constexpr char private_report_file_name[] = "report-private.html";
inline constexpr const char* run_file_names[] = {model_file_name,   metrics_file_name,
                                                 config_file_name,  split_file_name,
                                                 history_file_name, predictions_file_name};

}  // namespace rung
