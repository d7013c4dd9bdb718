// classify MODEL PICTURE SIZE: a program in the manner of OpenCV's tutorials, built for both libraries.

#ifdef WITH_GYRE
#include <gyre/dnn.hpp>
namespace dnn = gyre::compat;
#else
#include <opencv2/dnn.hpp>
#endif

#include <opencv2/imgcodecs.hpp>

#include <cstdio>

using namespace cv;
using namespace dnn;

int main(int argc, char** argv) {
    if (argc != 4) CV_Error(Error::StsBadArg, "usage: classify MODEL PICTURE SIZE");
    const Mat picture = imread(argv[2]);
    const int side = std::stoi(argv[3]);
    const Scalar mean(124, 116, 104);

    Net net = readNet(argv[1], "", "");
    net.setPreferableBackend(DNN_BACKEND_OPENCV);
    net.setPreferableTarget(DNN_TARGET_CPU);
    Mat blob;
    blobFromImage(picture, blob, 1 / 58.0, Size(side, side), mean, true, false, DataType<float>::depth);
    net.setInput(blob);
    double score = 0;
    Point best;
    minMaxLoc(net.forward().reshape(1, 1), nullptr, &score, nullptr, &best);
    std::vector<double> timings;
    CV_Assert(net.getPerfProfile(timings) > 0);
    std::printf("Net: class %d, score %.2f\n", best.x, score);

    ClassificationModel model(net);
    model.setInputParams(1 / 58.0, Size(side, side), mean, true);
    const auto [classId, probability] = model.setEnableSoftmaxPostProcessing(true).classify(picture);
    std::printf("Model: class %d, probability %.2f\n", classId, probability);
}
