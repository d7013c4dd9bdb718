#pragma once

#include <gyre/net.hpp>
#include <gyre/stream_info.hpp>
#include <gyre/stream_options.hpp>

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

namespace gyre {

namespace engine {
class NetworkStream;
}

/// A model whose state is carried from each step to the next: see Net::openStream. Any number of streams may run at
/// once, but a call on a stream that another thread is using is an InputError. A stream keeps the settings that the Net
/// had when it was opened, and may outlive the Net. A call that throws leaves every stream as it was.
class GYRE_API Stream {
public:
    /// A closed stream, like one that was moved from: assign to it before use.
    Stream();
    Stream(Stream&& other) noexcept;
    Stream& operator=(Stream&& other) noexcept;
    ~Stream();

    /// Feeds a frame, and returns the first output that is not state (if all are, a copy of the first). Frames convert
    /// as in Net::setInput, and results are the caller's. A model whose chunks couldn't give what the whole sequence
    /// gives is an UnsupportedError. An output with an axis of time has the positions that the frames so far determine
    /// and that no earlier step gave, which may be none.
    Tensor step(const Tensor& frame);
    cv::Mat step(const cv::Mat& frame);
    /// Takes a tensor for each of StreamOptions::frames, and gives one for each of Net::outputs(): Tensor() for state.
    void step(const std::vector<Tensor>& frames, std::vector<Tensor>& outputs);

    /// Ends the sequence, and gives the positions that were still waiting for later frames, in the same way as step.
    /// The next step begins a new sequence. A length that the model wouldn't take whole is an InputError.
    Tensor flush();
    void flush(std::vector<Tensor>& outputs);

    /// Steps streams[k] with frames[k]. Those that were opened alike and have frames of one shape share each read of
    /// the weights, if the model allows: see batchObstacle. The others run side by side.
    static std::vector<Tensor> stepTogether(const std::vector<Stream*>& streams, const std::vector<Tensor>& frames);
    static void stepTogether(const std::vector<Stream*>& streams, const std::vector<std::vector<Tensor>>& frames,
                             std::vector<std::vector<Tensor>>& outputs);

    /// Goes back to before the first step.
    void reset();
    /// A separate stream that continues from here. No state is copied.
    Stream fork() const;

    /// The state, as bytes or as a file that is written whole or not at all.
    std::vector<unsigned char> save() const;
    void save(const std::string& path) const;
    /// Continues from a state that a stream of this model saved. One that is cut, damaged or foreign is an InputError.
    void restore(const std::vector<unsigned char>& bytes);
    void restore(const std::string& path);

    /// As on a Net, for each step. Among streams that step together, the limit or token of any stops them all.
    void setTimeLimit(std::chrono::duration<double> limit);
    void setCancelToken(const CancelToken& token);

    /// What the stream does with frames of these shapes, one for each of StreamOptions::frames. Without shapes it
    /// describes the frames so far or, before the first step, frames of some size that the model declares.
    StreamInfo describe(const std::vector<Shape>& frameShapes = {}) const;
    /// The steps since the start.
    std::uint64_t steps() const;
    /// Why stepTogether couldn't join frames like the last one into a batch, or "" if it could.
    std::string batchObstacle() const;

private:
    friend class Net;

    explicit Stream(std::unique_ptr<engine::NetworkStream> impl);
    /// An InputError if the stream is closed.
    engine::NetworkStream& impl() const;
    static std::vector<engine::NetworkStream*> implsOf(const std::vector<Stream*>& streams);

    std::unique_ptr<engine::NetworkStream> impl_;
};

/// The pairs that a stream would find with the first input as its frame. An input with no partner is left out.
GYRE_API std::vector<StatePair> findStatePairs(const Net& net);

}  // namespace gyre
