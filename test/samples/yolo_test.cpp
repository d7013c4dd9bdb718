// gyre-detect on models that have YOLO's inputs and outputs, and give boxes that the test chose.

#include "samples/json_output.hpp"
#include "samples/run_sample.hpp"
#include "support/model_builder.hpp"

#include <opencv2/imgcodecs.hpp>

namespace gyre::test {
namespace {

/// The cells of the grids at strides 8, 16 and 32, over an input of 64 x 64.
constexpr int kCells = 64 + 16 + 4;

/// [1, count, columns]: these rows, and then zeros.
Tensor boxRows(int count, int columns, const std::vector<Floats>& rows) {
    Floats values;
    for (const Floats& row : rows) {
        values.insert(values.end(), row.begin(), row.end());
        values.resize(values.size() + columns - row.size());
    }
    values.resize(static_cast<size_t>(count) * columns);
    return {{1, count, columns}, values};
}

/// The same boxes with a column for each, as v8 gives them.
Tensor boxColumns(int count, int columns, const std::vector<Floats>& rows) {
    return runOperator("Transpose", {boxRows(count, columns, rows)}, {{"perm", Ints{0, 2, 1}}});
}

ModelBuilder modelGiving(const Tensor& boxes, const Shape& input = {1, 3, 64, 64}, DataType type = DataType::Float32) {
    ModelBuilder model;
    model.input("images", type, input);
    model.output(model.node("Cast", {model.constant(boxes)}, {{"to", static_cast<int>(type)}}), type,
                 Shape{-1, -1, -1});
    return model;
}

/// A model and a picture on disk. The default picture is halved for an input of 64 x 64, and has 16 rows above it.
class Scene {
public:
    explicit Scene(const ModelBuilder& model, const cv::Mat& picture = cv::Mat(64, 128, CV_8UC3, cv::Scalar())) {
        writeFile(folder_ / "model.onnx", model.bytes());
        cv::imwrite(folder_ / "in.png", picture);
    }

    Arguments with(Arguments options = {}) const {
        options.insert(options.end(), {folder_ / "in.png", "--model", folder_ / "model.onnx"});
        return options;
    }
    Arguments withLabels(const std::string& bytes) const {
        writeFile(folder_ / "labels.txt", bytes);
        return with({"--labels", folder_ / "labels.txt"});
    }

private:
    ScratchFolder folder_;
};

std::string detect(const ModelBuilder& model) { return outputOf("detect", Scene(model).with()); }

TEST_CASE("YOLOv5's score is its objectness times its best class's, and overlaps in a class are dropped", "[samples]") {
    ModelBuilder model = modelGiving(boxRows(3 * kCells, 7,
                                             {{21, 30, 10, 8, 0.8F, 0.1F, 0.9F},  // Overlaps the next.
                                              {20, 30, 10, 8, 0.9F, 0.1F, 0.9F},
                                              {20, 30, 10, 8, 1, 0.7F, 0.2F},
                                              {50, 30, 10, 8, 0.5F, 1, 0}}));
    if (GENERATE(false, true)) {
        const Shape rawGrid{1, 3, 2, 2, 7};
        model.output(model.constant(Tensor(DataType::Float32, rawGrid)), DataType::Float32, rawGrid);
    }
    CHECK(detect(model) == "frame 0: class 1 0.81 at [30,20,20,16], class 0 0.70 at [30,20,20,16]\n");
}

TEST_CASE("A YOLOv5 of one class isn't taken for an end-to-end model, and scores by its objectness", "[samples]") {
    const float classScore = GENERATE(1.0F, 0.5F);
    CHECK(detect(modelGiving(boxRows(3 * kCells, 6, {{20, 30, 10, 8, 0.9F, classScore}}))) ==
          "frame 0: class 0 0.90 at [30,20,20,16]\n");
}

TEST_CASE("YOLOv8's boxes are read in float32 and float16, with any strides, and named as COCO's", "[samples]") {
    const auto [cells, type] = GENERATE(table<int, DataType>({{kCells, DataType::Float32},
                                                              {kCells, DataType::Float16},
                                                              {256 + kCells, DataType::Float32},
                                                              {kCells + 1, DataType::Float32},
                                                              {16 + 4, DataType::Float32}}));
    CAPTURE(cells);
    const Tensor boxes =
        boxColumns(cells, 84, {{20, 30, 10, 8, 0.1F, 0.2F, 0.75F}, {21, 30, 10, 8, 0, 0, 0.7F}, {50, 30, 4, 4, 0.9F}});
    CHECK(detect(modelGiving(boxes, {1, 3, 64, 64}, type)) ==
          "frame 0: person 0.90 at [96,24,8,8], car 0.75 at [30,20,20,16]\n");
}

TEST_CASE("An end-to-end YOLO's boxes are corners, and are kept even where they overlap", "[samples]") {
    const Scene scene(modelGiving(boxRows(300, 6, {{16, 26, 26, 34, 0.7F, 2}, {15, 26, 25, 34, 0.9F, 2}})));
    CHECK(outputOf("detect", scene.with()) ==
          "frame 0: class 2 0.90 at [30,20,20,16], class 2 0.70 at [32,20,20,16]\n");
    CHECK(outputOf("detect", scene.with({"--labels", "coco", "--threshold", "0.8"})) ==
          "frame 0: car 0.90 at [30,20,20,16]\n");
    CHECK(detect(modelGiving(boxRows(0, 6, {}))) == "frame 0: nothing\n");
}

TEST_CASE("An end-to-end YOLO is recognised at sizes where two grids would have as many boxes", "[samples]") {
    const int rows = GENERATE(128, 256, 512);
    const cv::Mat picture(rows, rows * 5 / 4, CV_8UC3, cv::Scalar());
    const Scene scene(modelGiving(boxRows(300, 6, {{15, 26, 25, 34, 0.9F, 1}}), {1, 3, rows, picture.cols}), picture);
    CHECK(outputOf("detect", scene.with()) == "frame 0: class 1 0.90 at [15,26,10,8]\n");
}

TEST_CASE("A box is cut to the frame, and dropped if it lies in the letterbox's border", "[samples]") {
    CHECK(detect(modelGiving(boxRows(2, 6, {{0, 0, 64, 10, 0.9F, 0}, {-5, 10, 10, 20, 0.8F, 0}}))) ==
          "frame 0: class 0 0.80 at [0,0,20,8]\n");
}

TEST_CASE("A model that leaves its size free gets 640 x 640", "[samples]") {
    const Tensor boxes = boxColumns(8400, 5, {{200, 300, 100, 80, 0.9F}});
    CHECK(detect(modelGiving(boxes, {-1, 3, -1, -1})) == "frame 0: class 0 0.90 at [30,20,20,16]\n");
}

TEST_CASE("YOLO sees the picture in RGB from 0 to 1, in the middle of a grey border", "[samples]") {
    // The model gives one box for each of these pixels of its first channel, with the pixel's value as the score. The
    // picture is tall, so it fills the columns from 24 to 39 of an input that is 64 wide and 32 high.
    const Ints columns{23, 24, 39, 40};
    ModelBuilder model;
    const std::string pixels = model.node("Reshape", {model.input("images", DataType::Float32, Shape{1, 3, 32, 64}),
                                                      model.constant(Tensor({1}, Ints{-1}))});
    const std::string scores = model.node("Gather", {pixels, model.constant(Tensor({1, 4, 1}, columns))});
    const Floats box{28, 8, 32, 16};
    const std::string classes = model.constant(Tensor({1, 4, 1}, Floats{0, 1, 2, 3}));
    model.output(
        model.node("Concat", {model.constant(boxRows(4, 4, {box, box, box, box})), scores, classes}, {{"axis", 2}}),
        DataType::Float32, Shape{1, 4, 6});

    const Scene scene(model, cv::Mat(128, 64, CV_8UC3, cv::Scalar(10, 20, 204)));
    const Json detections = jsonOf("detect", scene.with({"--threshold", "0"})).at(0)["detections"];
    Floats seen(columns.size());
    for (const Json& detection : detections) {
        seen.at(detection["class"]) = 255 * detection["score"].get<float>();
        CHECK(boxOf(detection) == cv::Rect(16, 32, 16, 32));
    }
    CHECK_THAT(Tensor({4}, seen), IsCloseTo(Tensor({4}, Floats{114, 204, 204, 114}), 2e-3));
}

TEST_CASE("Outputs that only look like a YOLO detector's are refused", "[samples]") {
    const auto checkRefused = [](const ModelBuilder& model, const std::string& phrase) {
        checkFails("detect", Scene(model).with(), phrase);
    };
    checkRefused(modelGiving(boxRows(kCells, 9, {})), "float32[1, 84, 9] for a picture of 64 x 64, and YOLO gives");
    checkRefused(modelGiving(boxColumns(kCells, 8, {{20, 30, 10, 8, 0.9F, 22, 31, 1}})), "scores outside 0 to 1");
    checkRefused(modelGiving(boxRows(300, 6, {{15, 26, 25, 34, 2, 0.5F}})), "scores outside 0 to 1");
    checkRefused(modelGiving(boxRows(kCells, 6, {{20, 30, 10, 8, 0.9F, 0.5F}})), "gives 0.5 in its sixth column");

    ModelBuilder segmenter = modelGiving(boxColumns(kCells, 116, {}));
    const Shape masks{1, 32, 16, 16};
    segmenter.output(segmenter.constant(Tensor(DataType::Float32, masks)), DataType::Float32, masks);
    checkRefused(segmenter, "nor a YOLO detector's");
}

TEST_CASE("A file of labels gives the same names however it was saved", "[samples]") {
    using namespace std::string_literals;
    const std::string bytes = GENERATE("ox\nan elk"s, "ox\nan elk\n\n"s, "ox\ran elk\r"s,
                                       "\xEF\xBB\xBFox \r\nan elk\r\n\r\n"s, "\xFF\xFEo\0x\0\n\0a\0n\0 \0e\0l\0k\0"s);
    const Scene scene(modelGiving(boxColumns(kCells, 6, {{20, 30, 10, 8, 0.9F, 0}, {20, 30, 10, 8, 0, 0.8F}})));
    CHECK(outputOf("detect", scene.withLabels(bytes)) ==
          "frame 0: ox 0.90 at [30,20,20,16], an elk 0.80 at [30,20,20,16]\n");
}

TEST_CASE("Labels that don't fit the model are refused", "[samples]") {
    const Scene twoClasses(modelGiving(boxColumns(kCells, 6, {})));
    checkFails("detect", twoClasses.withLabels("a\nb\nc\n"), "labels.txt: has 3 labels, and the model has 2 classes");
    checkFails("detect", twoClasses.withLabels("\n \n"), "labels.txt: has no labels");
    const Scene endToEnd(modelGiving(boxRows(1, 6, {{15, 26, 25, 34, 0.9F, 2}})));
    checkFails("detect", endToEnd.withLabels("a\nb\n"), "labels.txt: has 2 labels, and the model gives class 2");
}

}  // namespace
}  // namespace gyre::test
