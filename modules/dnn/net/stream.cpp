// gyre::Stream, which forwards to engine::NetworkStream and adds frames of cv::Mat.

#include <gyre/stream.hpp>
#include <gyre/tensor_io.hpp>

#include "dnn/mats/conform_mat.hpp"
#include "dnn/net/net_impl.hpp"
#include "inference/stream/network_stream.hpp"

namespace gyre {

using engine::failInput;
using engine::NetworkStream;

Stream Net::openStream() const { return openStream({}); }
Stream Net::openStream(const StreamOptions& options) const { return Stream(impl_->openStream(options)); }
std::vector<StatePair> findStatePairs(const Net& net) { return NetAccess::impl(net).findStatePairs(); }

Stream::Stream() = default;
Stream::Stream(std::unique_ptr<NetworkStream> impl) : impl_(std::move(impl)) {}
Stream::Stream(Stream&& other) noexcept = default;
Stream& Stream::operator=(Stream&& other) noexcept = default;
Stream::~Stream() = default;

NetworkStream& Stream::impl() const {
    if (!impl_) failInput("the stream is closed: get one from Net::openStream");
    return *impl_;
}

std::vector<NetworkStream*> Stream::implsOf(const std::vector<Stream*>& streams) {
    std::vector<NetworkStream*> impls;
    impls.reserve(streams.size());
    for (const Stream* stream : streams) {
        if (stream == nullptr) failInput("one of the streams is null");
        impls.push_back(&stream->impl());
    }
    return impls;
}

Tensor Stream::step(const Tensor& frame) { return impl().step(frame); }
void Stream::step(const std::vector<Tensor>& frames, std::vector<Tensor>& outputs) { impl().step(frames, outputs); }

cv::Mat Stream::step(const cv::Mat& frame) {
    cv::Mat result;
    // toMat throws for a result that no Mat can hold.
    impl().stepAndDeliver(conformMat(frame, impl().frameInput(0)),
                          [&](const Tensor& output) { result = toMat(output); });
    return result;
}

Tensor Stream::flush() { return impl().flush(); }
void Stream::flush(std::vector<Tensor>& outputs) { impl().flush(outputs); }

std::vector<Tensor> Stream::stepTogether(const std::vector<Stream*>& streams, const std::vector<Tensor>& frames) {
    return NetworkStream::stepTogether(implsOf(streams), frames);
}

void Stream::stepTogether(const std::vector<Stream*>& streams, const std::vector<std::vector<Tensor>>& frames,
                          std::vector<std::vector<Tensor>>& outputs) {
    NetworkStream::stepTogether(implsOf(streams), frames, outputs);
}

void Stream::reset() { impl().reset(); }
Stream Stream::fork() const { return Stream(impl().fork()); }
std::vector<unsigned char> Stream::save() const { return impl().save(); }
void Stream::save(const std::string& path) const { impl().saveFile(path); }
void Stream::restore(const std::string& path) { impl().restoreFile(path); }

void Stream::restore(const std::vector<unsigned char>& bytes) {
    impl().restore({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
}

void Stream::setTimeLimit(std::chrono::duration<double> limit) { impl().setTimeLimit(limit); }
void Stream::setCancelToken(const CancelToken& token) { impl().setCancelToken(token); }
StreamInfo Stream::describe(const std::vector<Shape>& frameShapes) const { return impl().describe(frameShapes); }
std::uint64_t Stream::steps() const { return impl().steps(); }
std::string Stream::batchObstacle() const { return impl().batchObstacle(); }

}  // namespace gyre
