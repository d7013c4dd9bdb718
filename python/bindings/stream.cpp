// gyre._engine.Stream, which python/gyre/stream.py wraps, and CancelToken.

#include "arrays.hpp"
#include "inference/stream/network_stream.hpp"
#include "running.hpp"

#include <nanobind/stl/string.h>
#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/vector.h>

namespace gyre::python {
namespace {

using namespace nb::literals;
using engine::NetworkStream;
using Seconds = std::chrono::duration<double>;

/// A value for each of the stream's frames.
using Frames = std::vector<ArrayLike>;
/// One for each of the model's outputs, with None for state.
using Results = std::vector<Array>;

Tensor frameTensor(Arguments& arguments, const NetworkStream& stream, nb::handle frame, size_t index) {
    return arguments.tensor(frame, "input", stream.frameInput(index).name);
}

Results toResults(std::vector<Tensor>& outputs) {
    Results results;
    for (Tensor& output : outputs) results.push_back(toArray(std::move(output)));
    return results;
}

Array step(NetworkStream& stream, const ArrayLike& frame) {
    Arguments arguments;
    const Tensor tensor = frameTensor(arguments, stream, frame, 0);
    Tensor result;
    runInterruptibly([&] { result = stream.step(tensor); });
    return toArray(std::move(result));
}

Array flush(NetworkStream& stream) {
    Tensor result;
    runInterruptibly([&] { result = stream.flush(); });
    return toArray(std::move(result));
}

Results flushAll(NetworkStream& stream) {
    std::vector<Tensor> outputs;
    runInterruptibly([&] { stream.flush(outputs); });
    return toResults(outputs);
}

void checkCounts(const std::vector<NetworkStream*>& streams, size_t frames) {
    if (streams.size() != frames) engine::failInput("{} streams were given frames for {}", streams.size(), frames);
}

Results stepTogether(const std::vector<NetworkStream*>& streams, const std::vector<ArrayLike>& frames) {
    checkCounts(streams, frames.size());
    Arguments arguments;
    std::vector<Tensor> tensors;
    for (size_t k = 0; k < frames.size(); ++k) tensors.push_back(frameTensor(arguments, *streams[k], frames[k], 0));
    std::vector<Tensor> outputs;
    runInterruptibly([&] { outputs = NetworkStream::stepTogether(streams, tensors); });
    return toResults(outputs);
}

std::vector<Results> stepAllTogether(const std::vector<NetworkStream*>& streams, const std::vector<Frames>& frames) {
    checkCounts(streams, frames.size());
    Arguments arguments;
    std::vector<std::vector<Tensor>> tensors(streams.size());
    for (size_t k = 0; k < frames.size(); ++k) {
        for (const ArrayLike& frame : frames[k]) {
            tensors[k].push_back(frameTensor(arguments, *streams[k], frame, tensors[k].size()));
        }
    }
    std::vector<std::vector<Tensor>> outputs;
    runInterruptibly([&] { NetworkStream::stepTogether(streams, tensors, outputs); });
    std::vector<Results> results;
    for (std::vector<Tensor>& ofStream : outputs) results.push_back(toResults(ofStream));
    return results;
}

nb::bytes save(const NetworkStream& stream) {
    std::vector<unsigned char> bytes;
    runWithoutGil([&] { bytes = stream.save(); });
    return nb::bytes(bytes.data(), bytes.size());
}

/// For a method that takes a path or a saved state.
template <auto Method>
void callWithBytes(NetworkStream& stream, const nb::bytes& bytes) {
    const std::string copy = toString(bytes);
    runWithoutGil([&] { (stream.*Method)(copy); });
}

StreamInfo describe(const NetworkStream& stream, const std::vector<std::vector<int64_t>>& frameShapes) {
    const std::vector<Shape> shapes(frameShapes.begin(), frameShapes.end());
    StreamInfo info;
    runWithoutGil([&] { info = stream.describe(shapes); });
    return info;
}

}  // namespace

void bindStream(nb::module_& module) {
    nb::class_<CancelToken>(module, "CancelToken",
                            "Lets any thread stop the runs of the Nets and streams that have it.")
        .def(nb::init<>())
        .def("cancel", &CancelToken::cancel, "Stops the runs under way, and every later run until reset().")
        .def(
            "cancelAfter", [](const CancelToken& token, double seconds) { token.cancelAfter(Seconds(seconds)); },
            "seconds"_a, "Cancels once this time has passed, which puts one deadline on several runs.")
        .def("isCancelled", &CancelToken::isCancelled)
        .def("reset", &CancelToken::reset, "Withdraws the cancellation and the deadline.");

    nb::class_<NetworkStream>(module, "Stream")
        .def("step", step, "frame"_a.none())
        .def("flush", flush)
        .def("flushAll", flushAll)
        .def_static("stepTogether", stepTogether, "streams"_a, "frames"_a)
        .def_static("stepAllTogether", stepAllTogether, "streams"_a, "frames"_a)
        .def("reset", &NetworkStream::reset)
        .def("fork", &NetworkStream::fork)
        .def("save", save)
        .def("saveFile", callWithBytes<&NetworkStream::saveFile>, "path"_a)
        .def("restore", callWithBytes<&NetworkStream::restore>, "state"_a)
        .def("restoreFile", callWithBytes<&NetworkStream::restoreFile>, "path"_a)
        .def("setTimeLimit", [](NetworkStream& stream, double seconds) { stream.setTimeLimit(Seconds(seconds)); })
        .def("setCancelToken", &NetworkStream::setCancelToken)
        .def("describe", describe, "frameShapes"_a)
        .def("steps", &NetworkStream::steps)
        .def("batchObstacle", &NetworkStream::batchObstacle);
}

}  // namespace gyre::python
