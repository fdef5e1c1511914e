// The transport loss is linear in p, so it rewards overconfidence and drives sigma to its lower
// bound. A maximum-likelihood fit on held-out rows replaces sigma by spread * sigma^power. The
// power is needed because easy rows reach the bound much earlier than hard rows.
#include "models/uncertainty/calibration.h"

#include <algorithm>
#include <cmath>

#include "engine/backends/cpu/cpu_backend.h"
#include "engine/core/error.h"
#include "engine/core/parallel.h"
#include "engine/ops/autograd.h"
#include "models/losses/losses.h"
#include "models/metrics/decoding.h"
#include "models/uncertainty/bfgs.h"

namespace rung {
namespace {

// Limits rows * classes. More elements would add time and memory to a fit, but no precision.
constexpr Index max_fit_elements = 500'000;
constexpr Index elements_per_chunk = 8192;
// A normal prior regularizes the calibration parameters that the data leave undetermined.
constexpr double prior_stddev = 3;

Index get_rebalanced_size(const Shape& parameters) { return 3 + parameters[1]; }

Value apply_calibration(const ConfiguredHead& configured, Value parameters, Value calibration) {
    Graph& graph = parameters.graph();
    Adjustment adjustment{column(calibration, 0), column(calibration, 1)};
    if (calibration.get_element_count() == 2) {
        adjustment.slope = graph.add_filled_constant(DType::f64, {1}, 1);
        adjustment.shift = graph.add_filled_constant(DType::f64, {parameters.get_shape()[1]}, 0);
    } else {
        adjustment.slope = column(calibration, 2);
        adjustment.shift = slice(calibration, 3, calibration.get_element_count() - 3);
    }
    return configured.head.calibrated(parameters, adjustment);
}

// Error-free rows would drive the spread to 0. So, following Platt (1999), each of n labels gets
// the mass (n + 1) / (n + 2), and its adjacent classes get the remainder. n counts all rows, since
// all classes share the spread.
ClassMatrix make_smoothed_targets(Index classes, Index rows) {
    const double smoothing = 1 / static_cast<double>(rows + 2);
    return make_class_matrix(classes, [&](double y, double i) {
        const double neighbor_count = y == 0 || std::lround(y) == classes - 1 ? 1 : 2;
        if (i == y) return 1 - smoothing;
        return std::abs(i - y) == 1 ? smoothing / neighbor_count : 0;
    });
}

// Samples at random, since a fixed stride could alias with a periodic row order.
std::pair<Tensor, Tensor> subsample_rows(const Tensor& parameters,
                                         std::span<const std::int32_t> labels, Index classes) {
    const Index total_rows = std::ssize(labels);
    const Index rows = std::min(total_rows, std::max<Index>(max_fit_elements / classes, 1000));
    const Tensor sampled_parameters(DType::f64, parameters.get_shape().with_dimension(0, rows));
    const Tensor sampled_labels(DType::i32, {rows});
    Random random(0);
    for (Index row = 0, kept = 0; kept < rows; ++row) {
        if (random.next_index(total_rows - row) >= rows - kept) continue;
        sampled_parameters.slice_rows(kept, 1).copy_from(parameters.slice_rows(row, 1));
        sampled_labels.values<std::int32_t>()[kept++] = labels[row];
    }
    return {sampled_parameters, sampled_labels};
}

// A grid search over the spread: at a much too large scale, the likelihood has no gradient.
std::vector<double> find_initial_point(const SmoothFunction& objective, Index size) {
    std::vector<double> best(size);
    double min_value = objective(best).value;
    for (const double log_spread : {-6, -3, 3}) {
        std::vector<double> point(size);
        point[0] = log_spread;
        if (const double value = objective(point).value; value < min_value) {
            min_value = value;
            best = point;
        }
    }
    return best;
}

// The heads are unimodal in exact arithmetic, but two adjacent probabilities that differ by less
// than the f64 rounding error may be misordered, and round to different f32 values.
void enforce_unimodality(std::span<float> p) {
    const Index mode = decode_grade(p, DecodingRule::mode);
    for (Index i = mode + 1; i < std::ssize(p); ++i) p[i] = std::min(p[i], p[i - 1]);
    for (Index i = mode; i > 0; --i) p[i - 1] = std::min(p[i - 1], p[i]);
}

}  // namespace

Calibration fit_calibration(const Architecture& architecture, const Tensor& parameters,
                            std::span<const std::int32_t> labels, bool rebalanced, int threads) {
    if (labels.empty()) return {};
    const ConfiguredHead configured(architecture.head, architecture.classes);
    const auto [rows, row_labels] = subsample_rows(parameters, labels, architecture.classes);
    const Index size = rebalanced ? get_rebalanced_size(parameters.get_shape()) : 2;

    // theta holds the logarithms of the spread, power and slope, so theta = 0 is the identity.
    Graph graph;
    const Value theta = graph.input("theta", {DType::f64, {size}});
    const Value calibration =
        rebalanced ? concatenate({exp(slice(theta, 0, 3)), slice(theta, 3, size - 3)}) : exp(theta);
    const Value inputs = graph.constant(rows);
    const Value log_p =
        configured.compute_log_probabilities(apply_calibration(configured, inputs, calibration));
    const LossInputs batch{configured, inputs, log_p, graph.constant(row_labels)};
    const Value q =
        batch.select_label_rows(make_smoothed_targets(architecture.classes, std::ssize(labels)));
    const Value neg_log_posterior = sum_all(square(theta / prior_stddev)) / 2 - sum_all(q * log_p);
    // The logarithm has the same minimizer, and is nearly linear where sigma is much too small.
    const Value objective = log(neg_log_posterior);

    const auto backend = make_cpu_backend({threads, GemmProvider::builtin});
    Program program(*backend, graph, {objective, gradients(objective, {theta})[0], calibration});
    const auto run_objective = [&](const std::vector<double>& point) -> ValueAndGradient {
        program.input("theta").copy_from(Tensor::of({size}, point));
        program.run();
        return {program.output(0).values<double>()[0],
                {std::from_range, program.output(1).values<double>()}};
    };
    run_objective(minimize_bfgs(run_objective, find_initial_point(run_objective, size)));
    return {std::from_range, program.output(2).values<double>()};
}

Value calibrate_parameters(const Architecture& architecture, const Calibration& calibration,
                           Value parameters) {
    if (calibration.empty()) return parameters;
    const Index size = std::ssize(calibration);
    const Index full_size = get_rebalanced_size(parameters.get_shape());
    if ((size != 2 && size != full_size) || !(calibration[0] > 0)) {
        throw make_model_error(
            "calibration has size {} and spread {}; expected size 2 or {} and spread > 0", size,
            calibration[0], full_size)
            .with_hint("Retrain the model.");
    }
    return apply_calibration(ConfiguredHead(architecture.head, architecture.classes), parameters,
                             parameters.graph().constant(Tensor::of({size}, calibration)));
}

Value compute_calibrated_log_probabilities(const Architecture& architecture,
                                           const Calibration& calibration, Value parameters) {
    const ConfiguredHead configured(architecture.head, architecture.classes);
    return configured.compute_log_probabilities(
        calibrate_parameters(architecture, calibration, parameters));
}

ProbabilityPass::ProbabilityPass(const Architecture& architecture, const Calibration& calibration,
                                 const Shape& max_shape)
    : always_unimodal_(is_always_unimodal(architecture)),
      backend_(make_cpu_backend({1, GemmProvider::builtin})) {
    Graph graph;
    const Value parameters = graph.input("parameters", {DType::f64, max_shape});
    const Value log_p = compute_calibrated_log_probabilities(architecture, calibration, parameters);
    program_.emplace(*backend_, graph, std::vector{exp(log_p)});
}

void ProbabilityPass::compute_probabilities(const Tensor& parameters, const Tensor& probabilities) {
    const Index rows = parameters.get_shape()[0];
    program_->input("parameters").slice_rows(0, rows).copy_from(parameters);
    program_->run();
    probabilities.copy_from(program_->output().slice_rows(0, rows));
    const Index classes = probabilities.get_shape()[1];
    for (Index row = 0; row < rows && always_unimodal_; ++row)
        enforce_unimodality(probabilities.values<float>().subspan(row * classes, classes));
}

Tensor compute_class_probabilities(const Architecture& architecture, const Calibration& calibration,
                                   const Tensor& parameters, int threads) {
    const Index rows = parameters.get_shape()[0];
    const Index chunk = ceil_div(elements_per_chunk, architecture.classes);
    Tensor probabilities(DType::f32, {rows, architecture.classes});
    parallel_for(threads, ceil_div(rows, chunk), [&](Index item, int /*worker*/) {
        const Index first = item * chunk;
        const Tensor inputs = parameters.slice_rows(first, std::min(chunk, rows - first));
        ProbabilityPass(architecture, calibration, inputs.get_shape())
            .compute_probabilities(inputs, probabilities.slice_rows(first, inputs.get_shape()[0]));
    });
    return probabilities;
}

}  // namespace rung
