// Trains a GRU on the adding problem: each step shows a number and a flag, two steps are flagged, and after the last
// step the model must give the sum of their numbers. Always answering 1 has a mean squared error of 1/6.

#include <gyre/dnn.hpp>

#include "common/command_line.hpp"

#include <fmt/core.h>

#include <cmath>

namespace {

constexpr int kHidden = 32;
constexpr int kBatch = 32;

struct Batch {
    Batch(int steps, int size, cv::RNG& random) : x({steps, size, 2}, CV_32F, 0.0), sums(size, 1, 0.0F) {
        for (int sample = 0; sample < size; ++sample) {
            for (int step = 0; step < steps; ++step) x.at<float>(step, sample, 0) = random.uniform(0.0F, 1.0F);
            for (const int step : {random.uniform(0, steps / 2), random.uniform(steps / 2, steps)}) {
                x.at<float>(step, sample, 1) = 1;
                sums(sample) += x.at<float>(step, sample, 0);
            }
        }
    }

    cv::Mat x;
    cv::Mat1f sums;
};

/// Kingma and Ba's optimiser, for one array.
class Adam {
public:
    void update(cv::Mat& weights, const cv::Mat& gradient, double rate) {
        if (++steps_ == 1) {
            mean_ = cv::Mat::zeros(gradient.size(), CV_32F);
            square_ = mean_.clone();
        }
        mean_ = 0.9 * mean_ + 0.1 * gradient;
        square_ = 0.999 * square_ + 0.001 * gradient.mul(gradient);
        cv::Mat spread;
        cv::sqrt(square_ / (1 - std::pow(0.999, steps_)), spread);
        weights -= rate / (1 - std::pow(0.9, steps_)) * mean_ / (spread + 1e-8);
    }

private:
    cv::Mat mean_;
    cv::Mat square_;
    int steps_ = 0;
};

/// A GRU, and a weighted sum of its last state.
class Adder {
public:
    explicit Adder(cv::RNG& random) {
        const auto weights = [&](int rows, int columns) {
            cv::Mat values(rows, columns, CV_32F);
            random.fill(values, cv::RNG::UNIFORM, -0.2, 0.2);
            return values;
        };
        gyre::LayerParams params;
        params.blobs = {weights(3 * kHidden, kHidden), weights(3 * kHidden, 2), weights(1, 6 * kHidden)};
        // Update gates that start mostly shut keep the state, so that early steps get a gradient.
        params.blobs[2].colRange(0, kHidden) += 2;
        params.set("keep_tape", true);
        gru_ = gyre::GRULayer::create(params);
        readout_ = weights(kHidden, 1);
    }

    /// The mean squared error. With a rate above 0 it also learns.
    double run(const Batch& batch, double rate) {
        std::vector<cv::Mat> states;
        gru_->forward(std::vector{batch.x}, states, cv::noArray());
        const int last = states[0].size[0] - 1;
        const cv::Mat lastState(batch.sums.rows, kHidden, CV_32F, states[0].ptr(last));
        const cv::Mat errors = lastState * readout_ - batch.sums;
        if (rate > 0) {
            const cv::Mat dAnswers = errors * (2.0 / errors.rows);
            cv::Mat dStates = cv::Mat::zeros(3, states[0].size.p, CV_32F);
            cv::gemm(dAnswers, readout_.t(), 1, {}, 0, cv::Mat(lastState.size(), CV_32F, dStates.ptr(last)));
            const gyre::LayerGradients gradients = gru_->backward(batch.x, dStates);
            for (std::size_t k = 0; k < 3; ++k) optimisers_[k].update(gru_->blobs[k], gradients.blobs[k], rate);
            optimisers_[3].update(readout_, lastState.t() * dAnswers, rate);
        }
        return errors.dot(errors) / errors.rows;
    }

private:
    cv::Ptr<gyre::GRULayer> gru_;
    cv::Mat readout_;
    Adam optimisers_[4];
};

}  // namespace

int main(int argc, char** argv) {
    int steps = 40;
    int updates = 1000;
    int seed = 1;
    samples::CommandLine commandLine("Trains a small GRU to add the two flagged numbers of a sequence.");
    commandLine.add("--steps", steps, 2, 1000, "The length of a sequence");
    commandLine.add("--updates", updates, 1, 1'000'000, "How many batches to learn from");
    commandLine.add("--seed", seed, 0, INT_MAX, "The same seed gives the same run");
    return commandLine.run(argc, argv, [&] {
        commandLine.applyToLayers();
        cv::RNG random(seed);
        const Batch heldOut(steps, 1000, random);
        Adder adder(random);
        double loss = 0;
        for (int update = 1; update <= updates; ++update) {
            loss += adder.run(Batch(steps, kBatch, random), 0.02 * (1.01 - static_cast<double>(update) / updates));
            if (update % 100 == 0) fmt::print("update {:5}: loss {:.5f}\n", update, std::exchange(loss, 0) / 100);
        }
        const cv::Mat misses = heldOut.sums - 1;
        fmt::print("held-out error {:.5f}, against {:.5f} for always answering 1\n", adder.run(heldOut, 0),
                   misses.dot(misses) / misses.rows);
    });
}
