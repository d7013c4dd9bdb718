// Pictures, video and sound, in formats simple enough to be written here byte by byte.

#include "command/command_folder.hpp"
#include "support/mp4.hpp"

namespace gyre::test {
namespace {

/// Red, green and blue count up from 1, pixel by pixel.
std::string ppm(int width, int height) {
    std::string bytes = "P6 " + std::to_string(width) + " " + std::to_string(height) + " 255\n";
    for (int k = 0; k < 3 * width * height; ++k) bytes += static_cast<char>(k + 1);
    return bytes;
}

#if GYRE_COMMAND_MEDIA

/// Frames of 2 x 2 grey pixels, all of which are the frame's level.
std::string y4m(const std::vector<int>& levels) {
    std::string bytes = "YUV4MPEG2 W2 H2 F25:1 Ip A1:1 Cmono XCOLORRANGE=FULL\n";
    for (const int level : levels) bytes += "FRAME\n" + std::string(4, static_cast<char>(level));
    return bytes;
}

/// The start of an AVI file that claims 100 frames of 4 x 1 pixels, and has `frames` of them.
std::string avi(int frames) {
    const auto words = [](std::initializer_list<std::size_t> values) {
        std::string bytes;
        for (const std::size_t value : values) bytes += littleEndian(value, 4);
        return bytes;
    };
    const auto chunk = [&](const std::string& tag, const std::string& body) {
        return tag + words({body.size()}) + body;
    };
    const std::string track = chunk("strh", "vids" + words({0, 0, 0, 0, 1, 25, 0, 100, 12, 0, 0, 0, 0})) +
                              chunk("strf", words({40, 4, 1, 24 << 16 | 1, 0, 12, 0, 0, 0, 0}));
    const std::string header =
        chunk("avih", words({40000, 0, 0, 0, 100, 0, 1, 12, 4, 1, 0, 0, 0, 0})) + chunk("LIST", "strl" + track);
    const std::string frame = chunk("00db", std::string(12, 'x'));
    std::string film = "movi";
    for (int k = 0; k < 100; ++k) film += frame;
    const std::string whole = chunk("RIFF", "AVI " + chunk("LIST", "hdrl" + header) + chunk("LIST", film));
    return whole.substr(0, whole.size() - (100 - frames) * frame.size());
}

/// 16-bit samples, with the same in every channel.
std::string wav(const std::vector<float>& samples, int rate = 8000, int channels = 1) {
    std::string data;
    for (const float sample : samples) {
        for (int k = 0; k < channels; ++k) data += littleEndian(std::lround(sample * 32768), 2);
    }
    return "RIFF" + littleEndian(36 + data.size(), 4) + "WAVEfmt " + littleEndian(16, 4) + littleEndian(1, 2) +
           littleEndian(channels, 2) + littleEndian(rate, 4) + littleEndian(2 * channels * rate, 4) +
           littleEndian(2 * channels, 2) + littleEndian(16, 2) + "data" + littleEndian(data.size(), 4) + data;
}

/// A quarter of a second at 200 Hz, which fades in and out.
std::vector<float> tone(int rate) {
    std::vector<float> samples(rate / 4);
    for (std::size_t k = 0; k < samples.size(); ++k) {
        const double time = static_cast<double>(k) / rate;
        samples[k] = static_cast<float>(0.5 * std::sin(4 * M_PI * time) * std::sin(400 * M_PI * time));
    }
    return samples;
}

#endif

}  // namespace

#if GYRE_COMMAND_MEDIA

TEST_CASE("A picture is fitted to the input's layout, and normalised", "[command][media]") {
    const CommandFolder folder;
    writeFile(folder / "two.ppm", ppm(2, 1));
    const auto fitted = [&](const Shape& shape, const std::string& options, DataType type = DataType::Float32) {
        folder.writeEcho(shape, type);
        return folder.output("run echo.onnx --input two.ppm " + options);
    };
    CHECK_THAT(fitted({-1, 3, -1, -1}, ""), IsEqualTo(floats({1, 3, 1, 2}, {3, 6, 2, 5, 1, 4})));
    CHECK_THAT(fitted({1, 1, -1, -1, 3}, "--rgb --scale 1/2 --mean 0.5,1,1.5 --std 0.25,0.5,1"),
               IsEqualTo(floats({1, 1, 1, 2, 3}, {0, 0, 0, 6, 3, 1.5})));
    CHECK_THAT(fitted({1, -1, -1, 3}, "--rgb", DataType::UInt8),
               IsEqualTo(floats({1, 1, 2, 3}, {1, 2, 3, 4, 5, 6}).convertedTo(DataType::UInt8)));
    CHECK_THAT(fitted({1, 1, -1, -1}, "--size 2x3"), IsEqualTo(floats({1, 1, 3, 2}, {2, 5, 2, 5, 2, 5})));
    CHECK(fitted({1, 3, 4, -1}, "").shape() == Shape{1, 3, 4, 8});

    writeFile(folder / "two.ppm", ppm(4, 2));
    CHECK_THAT(fitted({3, 2, 2}, "--crop"), IsEqualTo(floats({3, 2, 2}, {6, 9, 18, 21, 5, 8, 17, 20, 4, 7, 16, 19})));
    CHECK_THAT(folder.output("run echo.onnx --crop --input -", 0, "cat two.ppm |"),
               IsEqualTo(floats({3, 2, 2}, {6, 9, 18, 21, 5, 8, 17, 20, 4, 7, 16, 19})));
}

TEST_CASE("A picture that doesn't suit the input or the options is refused", "[command][media]") {
    const CommandFolder folder;
    writeFile(folder / "in.ppm", ppm(2, 2));
    writeFile(folder / "cut.ppm", ppm(2, 2).substr(0, 15));
    writeFile(folder / "table.csv", "1,2,3\n4,5,6\n");
    folder.writeEcho({1, 3, 2, 2});
    const std::string run = "run echo.onnx --input in.ppm ";
    folder.checkRefuses("run echo.onnx --input cut.ppm", 1, "cut.ppm: the picture is damaged or cut short");
    folder.checkRefuses("run echo.onnx --input table.csv", 1, "table.csv: not a .npy, .npz or .pb file, nor a picture");
    folder.checkRefuses(run + "--size 4x2", 1, "--size is 4 wide and 2 high, but the input 'x' is float32[1, 3, 2, 2]");
    folder.checkRefuses(run + "--size 99999", 2, "16384");
    folder.checkRefuses(run + "--mean 0.485,0.456,0.406", 2, "add --scale 1/255");
    folder.checkRefuses(run + "--mean 127.5 --scale 1/127.5", 2, "subtracted after --scale");
    folder.checkRefuses(run + "--mean 0,5", 2, "one number, or three");
    folder.checkRefuses(run + "--std 0", 2, "above 0");
    folder.checkRefuses(run + "--scale 1/0", 2, "--scale");
    folder.writeEcho({1, 2, 2, 3}, DataType::UInt8);
    folder.checkRefuses(run + "--scale 1/255", 1, "takes the pixels as they are");
    folder.writeEcho({1, 12});
    folder.checkRefuses(run, 1, "no place for a picture's 1 or 3 channels");
}

TEST_CASE("A video is streamed by frames, or by chunks of frames", "[command][media]") {
    const CommandFolder folder;
    writeFile(folder / "clip.y4m", y4m({10, 20, 40}));
    ModelBuilder model;
    model.input("x", DataType::Float32, Shape{1, -1, 1, 1, 1});
    model.output(model.node("CumSum", {"x", model.constant(scalar(int64_t{1}))}));
    writeFile(folder / "total.onnx", model.bytes());
    CHECK_THAT(folder.output("stream total.onnx --frames clip.y4m --scale 0.5"),
               IsEqualTo(floats({3, 1, 1, 1, 1, 1}, {5, 15, 35})));
    CHECK_THAT(folder.output("stream total.onnx --sequence - --chunk 2", 0, "cat clip.y4m |"),
               IsEqualTo(floats({1, 3, 1, 1, 1}, {10, 30, 70})));
    CHECK(mentions(folder.print("bench total.onnx --frames clip.y4m --seconds 0"), "a step stands for 40 ms"));
    folder.checkRefuses("run total.onnx --input clip.y4m", 1, "clip.y4m is a video: give it to gyre stream");

    writeFile(folder / "clip.avi", avi(100));
    CHECK(mentions(folder.print("stream total.onnx --frames clip.avi"), "float32[100, 1, 1, 1, 1, 1]"));
    writeFile(folder / "clip.avi", avi(50));
    folder.checkRefuses("stream total.onnx --frames clip.avi", 1, "cut short: it ends after 2.0 of its 4.0 s");
}

TEST_CASE("A sound gives the same samples at any rate and in stereo", "[command][media]") {
    const auto [rate, channels] = GENERATE(table<int, int>({{8000, 1}, {8000, 2}, {44100, 2}}));
    const CommandFolder folder;
    writeFile(folder / "tone.wav", wav(tone(rate), rate, channels));
    folder.writeEcho({-1, -1});
    CHECK_THAT(folder.output("run echo.onnx --input tone.wav --rate 8000"),
               IsCloseTo(floats({1, 2000}, tone(8000)), 1e-3));
}

TEST_CASE("A sound is streamed in chunks, or in frames that may overlap", "[command][media]") {
    const CommandFolder folder;
    writeFile(folder / "five.wav", wav({0.125, 0.25, 0.375, 0.5, -1}));
    folder.writeSums();
    CHECK_THAT(folder.output("stream sums.onnx --sequence five.wav --rate 8000 --chunk 2"),
               IsEqualTo(floats({1, 1, 5}, {0.125, 0.375, 0.75, 1.125, -0.125})));
    folder.writeEcho({-1, 3, 1});
    const std::string frames = "stream echo.onnx --independent --frames five.wav ";
    CHECK_THAT(folder.output(frames + "--rate 8000 --hop 2"),
               IsEqualTo(floats({3, 1, 3, 1}, {0, 0.125, 0.25, 0.25, 0.375, 0.5, 0.5, -1, 0})));

    folder.checkRefuses(frames, 1, "five.wav is a sound at 8000 Hz");
    folder.checkRefuses(frames + "--rate 8000 --hop 4", 1, "has only 3 samples");
    folder.checkRefuses("run echo.onnx --input five.wav --rate 8000", 1, "more samples than the 3");
    folder.checkRefuses("stream sums.onnx --frames five.wav --rate 8000", 1, "--shape x=");
    writeFile(folder / "none.wav", wav({}));
    folder.checkRefuses("stream sums.onnx --sequence none.wav --rate 8000 --chunk 2", 1, "none.wav: ");
    folder.writeEcho({1, -1, 80});
    folder.checkRefuses(frames + "--rate 8000", 1, "one channel of float samples");
}

TEST_CASE("Silero VAD finds the speech in a sound file", "[command][media][shared]") {
    const auto model = sharedPath("cases/real/silero_vad/model.onnx");
    const auto sound = sharedPath("media/jfk.wav");
    if (!model || !sound) return;
    const CommandFolder folder;
    const Tensor speech = folder.output("stream '" + *model + "' --frames '" + *sound +
                                        "' --rate 16000 --shape 1x576 --hop 512 --input sr=16000");
    REQUIRE(speech.shape() == Shape{344, 1, 1});
    // ONNX Runtime's count, over the chunks that need no padding.
    CHECK(std::count_if(speech.data<float>(), speech.data<float>() + 343, [](float p) { return p > 0.5F; }) == 233);
}

TEST_CASE("A compressed video gives all its frames, and one that is cut short is refused", "[command][media][shared]") {
    const auto video = sharedPath("media/signer.mkv");
    if (!video) return;
    const CommandFolder folder;
    folder.writeEcho({1, 3, 8, 8});
    const std::string stream = "stream echo.onnx --independent --frames ";
    CHECK(mentions(folder.print(stream + "'" + *video + "'"), "float32[109, 1, 3, 8, 8]"));
    writeFile(folder / "cut.mkv", readFile(*video).substr(0, 100'000));
    folder.checkRefuses(stream + "cut.mkv --output out.npz", 1, "cut short");
    CHECK(!std::filesystem::exists(folder / "out.npz"));
}

TEST_CASE("A video from a phone that was held upright is turned upright", "[command][media][shared]") {
    const auto video = sharedPath("media/walker.mp4");
    if (!video) return;
    const CommandFolder folder;
    writeFile(folder / "phone.mp4", withQuarterTurn(readFile(*video)));
    folder.writeEcho({1, -1, -1, 3});
    const std::string stream = "stream echo.onnx --independent --size 2 --frames ";
    const std::vector<float> stored = folder.output(stream + "'" + *video + "'").toVector<float>();
    const std::vector<float> upright = folder.output(stream + "phone.mp4").toVector<float>();
    const int kStoredCorners[] = {2, 0, 3, 1};
    for (int k = 0; k < 12; ++k) CHECK(upright[k] == Approx(stored[3 * kStoredCorners[k / 3] + k % 3]).margin(1));
}

#else

TEST_CASE("A command that was built without media says so", "[command][media]") {
    const CommandFolder folder;
    writeFile(folder / "in.ppm", ppm(2, 2));
    folder.writeEcho({1, 3, 2, 2});
    folder.checkRefuses("run echo.onnx --input in.ppm", 1, "GYRE_COMMAND_MEDIA=OFF");
}

#endif

}  // namespace gyre::test
