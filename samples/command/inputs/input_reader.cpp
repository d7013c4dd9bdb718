#include "inputs/input_reader.hpp"

#include <gyre/stream.hpp>

#include "inputs/constants.hpp"
#include "positions.hpp"

#include <algorithm>
#include <cmath>

namespace gyre::command {
namespace {

bool hasUnnamedFreeSize(const TensorInfo& input) {
    for (std::size_t axis = 0; input.shape && axis < input.shape->size(); ++axis) {
        if ((*input.shape)[axis] < 0 && input.axisNames[axis].empty()) return true;
    }
    return false;
}

/// What a stream with default options would do. A model that can't be opened as one has no state to find.
StreamInfo describeStream(const Net& net) {
    try {
        return net.openStream().describe();
    } catch (const InputError&) {
        return {};
    }
}

}  // namespace

InputReader::InputReader(const Net& net, const InputOptions& options, bool guessesSizes)
    : net_(net), options_(options), guessesSizes_(guessesSizes) {
    for (const TensorInfo& input : net.inputs()) declared_[input.name] = input;
    for (const TensorInfo& input : net.optionalInputs()) declared_[input.name] = input;
    if (auto unnamed = options_.shapes.extract(""); unnamed && !net.inputs().empty()) {
        unnamed.key() = net.inputs()[0].name;
        if (!options_.shapes.insert(std::move(unnamed)).inserted) failInput("--shape gives the first input two shapes");
    }
    for (const auto& [name, sizes] : options_.shapes) {
        const TensorInfo& input = declared(name);
        const auto fits = [](std::int64_t size, std::int64_t fixed) { return fixed < 0 || size == fixed; };
        if (input.shape && !std::ranges::equal(sizes, *input.shape, fits)) {
            failInput("--shape makes the input '{}' {}, but it is {}", name, toString(Shape(sizes)), toString(input));
        }
        learn(name, sizes);
        declared_[name].shape = Shape(sizes);
        declared_[name].axisNames.resize(sizes.size());
    }
}

const TensorInfo& InputReader::declared(const std::string& name) const {
    const auto found = declared_.find(name);
    if (found != declared_.end()) return found->second;
    const std::vector<std::string> optional = namesOf(net_.optionalInputs());
    failInput("the model has no input '{}'; its inputs: {}{}", name, listNames(namesOf(net_.inputs())),
              optional.empty() ? "" : "; with defaults: " + listNames(optional));
}

void InputReader::claim(const std::string& name) {
    declared(name);
    if (!claimed_.insert(name).second) failInput("the input '{}' is given twice", name);
}

void InputReader::learnFromFile(const std::string& name, const Shape& shape, const InputFile& file) {
    if (file.kind() != InputFile::Kind::Media && options_.shapes.contains(name) && shape != *declared(name).shape) {
        failInput("--shape makes the input '{}' {}, but {} gives it {}", name, toString(*declared(name).shape),
                  file.name(), toString(shape));
    }
    learn(name, shape);
}

void InputReader::learn(const std::string& name, const Shape& shape) {
    sizes_.learn(declared(name), shape);
    if (!net_.inputs().empty() && name == net_.inputs()[0].name) firstShape_ = shape;
}

std::vector<std::string> InputReader::missing() const {
    std::vector<std::string> names = namesOf(net_.inputs());
    std::erase_if(names, [&](const std::string& name) { return claimed_.contains(name); });
    return names;
}

std::vector<InputReader::Source> InputReader::assign(const std::vector<Argument>& arguments, bool areFeeds) {
    std::vector<Source> sources;
    for (const auto& [name, value] : arguments) {
        if (!name.empty()) claim(name);
        if (!areFeeds && isConstant(value)) {
            sources.push_back({name, nullptr, value});
            continue;
        }
        const auto file = std::make_shared<const InputFile>(value);
        std::vector<std::string> arrays;
        if (name.empty() && file->kind() == InputFile::Kind::Archive) arrays = file->openArchive().names();
        if (arrays.empty() || (arrays.size() == 1 && !declared_.contains(arrays[0]))) {
            sources.push_back({name, file});
            continue;
        }
        for (const std::string& array : arrays) {
            if (!declared_.contains(array)) {
                failInput("{}: the array '{}' is none of the model's inputs, {}; NAME={} reads one array alone",
                          file->name(), array, listNames(namesOf(net_.inputs())), value);
            }
            claim(array);
            sources.push_back({array, file});
        }
    }
    for (Source& source : sources) {
        if (!source.name.empty()) continue;
        const std::vector<std::string> open = areFeeds ? namesOf(net_.inputs()) : missing();
        if (open.empty() || (open.size() > 1 && !areFeeds)) {
            failInput("say which input {} is for, as NAME=FILE; the inputs without a value: {}",
                      source.file ? source.file->name() : source.constant, listNames(open));
        }
        source.name = open[0];
        claim(source.name);
    }
    return sources;
}

Media InputReader::openMedia(const InputFile& file) {
    Media media = file.openMedia(static_cast<int>(options_.rate));
    const bool isSound = media.kind == Media::Kind::Sound;
    if (isSound && (options_.rate < 1 || options_.rate != std::floor(options_.rate))) {
        failInput("{0} is a sound at {1} Hz, and a model doesn't say what rate it expects: give that, as in --rate {1}",
                  file.name(), static_cast<int>(media.rate));
    }
    (isSound ? hasSound_ : hasPicture_) = true;
    return media;
}

Tensor InputReader::readFile(const InputFile& file, const std::string& name) {
    if (file.kind() != InputFile::Kind::Media) return file.readTensor(name);
    const Media media = openMedia(file);
    if (media.kind == Media::Kind::Sound) return SoundFitter(media, declared(name)).takeAll();
    const cv::Mat picture = media.read();
    if (!media.read().empty()) failInput("{} is a video: give it to gyre stream, with --frames", file.name());
    return PictureFitter(declared(name), options_.picture)(picture);
}

Tensor InputReader::readConstant(const std::string& word, const std::string& name) {
    const TensorInfo& input = declared(name);
    const Tensor numbers = parseConstant(word, input);
    if (numbers.total() > 1) return arrange(numbers, input);
    return fill(numbers, !input.shape ? Shape() : guessesSizes_ ? guessShape(name) : sizes_.choose(input, 1));
}

std::vector<NamedTensor> InputReader::read() {
    std::vector<Source> sources = assign(options_.values, false);
    // A single number fills a shape that may depend on the other inputs, so those come last.
    std::stable_partition(sources.begin(), sources.end(), [](const Source& source) {
        return source.file || source.constant.find(',') != std::string::npos;
    });
    std::vector<NamedTensor> inputs;
    for (const auto& [name, file, constant] : sources) {
        inputs.push_back({name, file ? readFile(*file, name) : readConstant(constant, name)});
        const Shape& shape = inputs.back().tensor.shape();
        file ? learnFromFile(name, shape, *file) : learn(name, shape);
    }
    return inputs;
}

Feed InputReader::openFeed(const InputFile& file, const std::string& name, const StreamingOptions& streaming) {
    if (file.kind() != InputFile::Kind::Media) return tensorFeed({name, file.readTensor(name)});
    const Media media = openMedia(file);
    const bool isSequence = streaming.chunk > 0;
    if (media.kind == Media::Kind::Sound) {
        const SoundFitter sound(media, declared(name));
        return isSequence ? sampleFeed(name, sound, options_.rate, streaming.chunk)
                          : soundFrameFeed(name, sound, options_.rate, streaming.hop);
    }
    const PictureFitter fit(declared(name), options_.picture);
    if (media.kind == Media::Kind::Picture && isSequence) return tensorFeed({name, fit(media.read())});
    return videoFeed(name, media, fit, isSequence);
}

std::vector<Feed> InputReader::openFeeds(const StreamingOptions& streaming) {
    std::vector<Feed> feeds;
    for (const Source& source : assign(streaming.chunk > 0 ? streaming.sequences : streaming.frames, true)) {
        const Shape& shape = feeds.emplace_back(openFeed(*source.file, source.name, streaming)).shape;
        const bool hasFrames = streaming.chunk == 0 && !shape.empty();
        learnFromFile(source.name, hasFrames ? withoutLeadingAxis(shape) : shape, *source.file);
    }
    return feeds;
}

/// The size of the first input's first free axis that isn't time, or 1.
std::int64_t InputReader::batchSize(const StreamInfo& stream) const {
    const std::optional<Shape>& first = net_.inputs()[0].shape;
    if (!first || !firstShape_ || first->size() != firstShape_->size()) return 1;
    const int timeAxis = stream.inputs.empty() ? -1 : stream.inputs[0].timeAxis;
    for (int axis = 0; axis < std::ssize(*first); ++axis) {
        if ((*first)[axis] < 0 && axis != timeAxis) return (*firstShape_)[axis];
    }
    return 1;
}

Shape InputReader::guessShape(const std::string& name) {
    const TensorInfo& input = declared(name);
    if (!net_.inputs().empty() && name != net_.inputs()[0].name && hasUnnamedFreeSize(input)) {
        if (!stream_) stream_ = describeStream(net_);
        const auto role = std::ranges::find(stream_->inputs, name, &StreamInfo::Input::name);
        if (role != stream_->inputs.end() && !role->output.empty()) return sizes_.choose(input, batchSize(*stream_));
    }
    return sizes_.guess(input);
}

NamedTensor InputReader::makeUp(const std::string& name, const Shape& shape) {
    claim(name);
    learn(name, shape);
    return madeUp_.emplace_back(NamedTensor{name, randomTensor(typeFor(declared(name)), shape, random_)});
}

NamedTensor InputReader::makeZeros(const std::string& name, const StreamInfo& stream) {
    claim(name);
    const TensorInfo& input = declared(name);
    return {name, Tensor(typeFor(input), sizes_.choose(input, batchSize(stream)))};
}

void InputReader::explainFailure(const std::function<void()>& work) const {
    try {
        work();
    } catch (const CancelledError&) {
        throw;
    } catch (const UnsupportedError&) {
        throw;
    } catch (const Error& error) {
        if (madeUp_.empty()) throw;
        std::string list;
        for (const auto& [name, tensor] : madeUp_) {
            list += fmt::format("{}'{}' {}", list.empty() ? "" : ", ", name, toString(tensor));
        }
        failInput(
            "{}\n  gyre made up these inputs, with random values: {}\n  If they don't suit the model, set a shape as "
            "in "
            "--shape NAME=1x576, or a value as in --input NAME=16000",
            error.what(), list);
    }
}

void InputReader::requirePictureOptionsUsed() const {
    if (!hasPicture_ && !options_.picture.isDefault()) {
        failInput("--size, --crop, --rgb, --scale, --mean and --std are for pictures and video, and no input is one");
    }
}

void InputReader::requireOptionsUsed(const StreamingOptions& streaming) const {
    requirePictureOptionsUsed();
    if (!hasSound_ && (options_.rate > 0 || streaming.hop > 0)) {
        failInput("--rate and --hop are for sound, and no input is a sound");
    }
}

}  // namespace gyre::command
