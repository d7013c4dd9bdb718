// detect MODEL PICTURE SIZE: a program in the manner of OpenCV's tutorials, built for both libraries. The model's
// output is FastestDet's [1, 5 + classes, rows, columns]: objectness, the box's offset and size, and the classes'
// scores.

#ifdef WITH_GYRE
#include <gyre/dnn.hpp>
namespace dnn = gyre::compat;
#else
#include <opencv2/dnn.hpp>
#endif

#include <opencv2/imgcodecs.hpp>

#include <cmath>
#include <cstdio>

using namespace cv;
using namespace dnn;

int main(int argc, char** argv) {
    if (argc != 4) CV_Error(Error::StsBadArg, "usage: detect MODEL PICTURE SIZE");
    const Mat picture = imread(argv[2]);
    const int side = std::stoi(argv[3]);

    Net net = readNet(argv[1]);
    if (net.getLayer(0)->outputNameToIndex("im_info") != -1) CV_Error(Error::StsNotImplemented, "it is a Faster R-CNN");
    net.setInput(blobFromImage(picture, 1, Size(side, side), Scalar(), false, false, CV_8U), "", 1 / 255.0, Scalar());
    std::vector<Mat> outputs;
    net.forward(outputs, net.getUnconnectedOutLayersNames());

    const Size grid(outputs[0].size[3], outputs[0].size[2]);
    const Mat_<double> cells = Mat(outputs[0].reshape(1, outputs[0].size[1]).t());
    std::vector<int> classIds;
    std::vector<float> scores;
    std::vector<Rect> boxes;
    for (int k = 0; k < cells.rows; ++k) {
        double classScore = 0;
        Point best;
        minMaxLoc(cells.row(k).colRange(5, cells.cols), nullptr, &classScore, nullptr, &best);
        const Point cell(k % grid.width, k / grid.width);
        const double x = (cell.x + std::tanh(cells(k, 1))) / grid.width * picture.cols;
        const double y = (cell.y + std::tanh(cells(k, 2))) / grid.height * picture.rows;
        const double width = picture.cols / (1 + std::exp(-cells(k, 3)));
        const double height = picture.rows / (1 + std::exp(-cells(k, 4)));
        classIds.push_back(best.x);
        scores.push_back(static_cast<float>(std::pow(cells(k, 0), 0.6) * std::pow(classScore, 0.4)));
        boxes.push_back(Rect2d(x - width / 2, y - height / 2, width, height));
    }
    std::vector<int> kept;
    NMSBoxes(boxes, scores, 0.6F, 0.4F, kept);
    for (const int k : kept) {
        const Rect& box = boxes[k];
        std::printf("class %d, score %.2f, %d x %d at (%d, %d)\n", classIds[k], scores[k], box.width, box.height, box.x,
                    box.y);
    }
}
