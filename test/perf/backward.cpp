// The time of a forward and a backward pass, for backward.py, which races it against PyTorch.
//     perf_backward lstm|lstm-rerun|conv THREADS SECONDS

#include <gyre/dnn.hpp>

#include <algorithm>
#include <chrono>
#include <cstdio>

namespace {

cv::Mat random(const std::vector<int>& sizes, double bound) {
    cv::Mat values(sizes, CV_32F);
    cv::randu(values, -bound, bound);
    return values;
}

}  // namespace

int main(int argc, char** argv) {
    if (argc != 4) {
        std::fprintf(stderr, "usage: %s lstm|lstm-rerun|conv THREADS SECONDS\n", argv[0]);
        return 2;
    }
    cv::setNumThreads(std::stoi(argv[2]));
    gyre::LayerParams params;
    cv::Ptr<gyre::Layer> layer;
    std::vector<cv::Mat> inputs;
    if (std::string(argv[1]) != "conv") {
        params.blobs = {random({1024, 256}, 0.06), random({1024, 256}, 0.06), random({1, 1024}, 0.06)};
        params.set("keep_tape", std::string(argv[1]) == "lstm");
        layer = gyre::LSTMLayer::create(params);
        inputs = {random({50, 32, 256}, 1)};
    } else {
        params.blobs = {random({64, 64, 3, 3}, 0.04), random({1, 64}, 0.04)};
        params.set("pad", 1);
        layer = gyre::ConvolutionLayer::create(params);
        inputs = {random({8, 64, 56, 56}, 1)};
    }
    // In both, the output has the input's shape.
    const cv::Mat upstream = random({inputs[0].size.p, inputs[0].size.p + inputs[0].dims}, 1);

    using Clock = std::chrono::steady_clock;
    std::vector<double> times;
    std::vector<cv::Mat> outputs;
    for (double total = 0; times.size() < 7 || total < 1000 * std::stod(argv[3]); total += times.back()) {
        const auto start = Clock::now();
        outputs.clear();
        layer->forward(inputs, outputs, cv::noArray());
        layer->backward(inputs, upstream);
        times.push_back(std::chrono::duration<double, std::milli>(Clock::now() - start).count());
    }
    std::ranges::sort(times);
    std::printf("%.3f\n", times[times.size() / 2]);
}
