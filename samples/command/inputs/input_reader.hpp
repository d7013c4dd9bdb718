#pragma once

#include <gyre/stream_info.hpp>

#include "inputs/feeds.hpp"
#include "inputs/input_file.hpp"
#include "inputs/made_up.hpp"

#include <set>

namespace gyre::command {

/// Turns the command line's files and constants into values for a model's inputs. Each input gets at most one value,
/// so the order of the calls matters: openFeeds, then read, then makeUp.
class InputReader {
public:
    /// With `guessesSizes`, a constant's free sizes are guessed as a random input's are. Otherwise they are 1.
    InputReader(const Net& net, const InputOptions& options, bool guessesSizes = false);

    /// An input as the model declares it, with the sizes of --shape.
    const TensorInfo& declared(const std::string& name) const;

    /// Opens the files of --frames or --sequence. One without a name is for the first input.
    std::vector<Feed> openFeeds(const StreamingOptions& streaming);

    /// Reads the values of --input. One without a name is for the only input that lacks a value.
    std::vector<NamedTensor> read();

    /// The inputs without a default that have no value yet, in the model's order.
    std::vector<std::string> missing() const;

    /// The shape that makeUp gives by default. A state's free size that has no name is taken for the batch.
    Shape guessShape(const std::string& name);
    /// A random value, which counts as the input's.
    NamedTensor makeUp(const std::string& name) { return makeUp(name, guessShape(name)); }
    NamedTensor makeUp(const std::string& name, const Shape& shape);
    /// Zeros, with which a stream's state begins. Free sizes are taken for the batch.
    NamedTensor makeZeros(const std::string& name, const StreamInfo& stream);
    const std::vector<NamedTensor>& madeUp() const { return madeUp_; }

    /// Calls `work`. If that fails and inputs were made up, the error says so.
    void explainFailure(const std::function<void()>& work) const;

    /// It is an error if an option for pictures or sound has had nothing to act on.
    void requireOptionsUsed(const StreamingOptions& streaming) const;
    void requirePictureOptionsUsed() const;

private:
    struct Source {
        std::string name;
        std::shared_ptr<const InputFile> file;
        /// Where there is no file.
        std::string constant{};
    };

    /// Gives each argument its input, and an archive without a name one input for each of its arrays.
    std::vector<Source> assign(const std::vector<Argument>& arguments, bool areFeeds);
    void claim(const std::string& name);
    void learn(const std::string& name, const Shape& shape);
    /// It is an error if an array contradicts --shape.
    void learnFromFile(const std::string& name, const Shape& shape, const InputFile& file);
    std::int64_t batchSize(const StreamInfo& stream) const;

    Media openMedia(const InputFile& file);
    Tensor readFile(const InputFile& file, const std::string& name);
    Tensor readConstant(const std::string& word, const std::string& name);
    Feed openFeed(const InputFile& file, const std::string& name, const StreamingOptions& streaming);

    Net net_;
    InputOptions options_;
    bool guessesSizes_;
    std::map<std::string, TensorInfo> declared_;
    std::set<std::string> claimed_;
    FreeSizes sizes_;
    std::optional<Shape> firstShape_;
    std::optional<StreamInfo> stream_;
    cv::RNG random_;
    std::vector<NamedTensor> madeUp_;
    bool hasPicture_ = false;
    bool hasSound_ = false;
};

}  // namespace gyre::command
