#pragma once

#include <gyre/net.hpp>

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

namespace gyre {

/// An input that each step takes from an output of the step before.
struct StatePair {
    std::string input;
    std::string output;
};

/// What each of a model's inputs is to a stream. The defaults suit most models.
struct StreamOptions {
    /// The inputs that change with every step; by default the first.
    std::vector<std::string> frames{};
    /// Inputs that stay the same, and the first values of those that `state` names, which are otherwise zeros. They
    /// are copied.
    std::map<std::string, Tensor> inputs{};
    /// By default the inputs that are not named above are paired, in order, with the outputs to which the first step
    /// gives the same type and shape.
    std::vector<StatePair> state{};
    /// The recurrent nodes that carry their own state. By default all do in a model without pairs, and otherwise none.
    std::vector<std::string> carriedLayers{};
};

/// A model with state that carries itself from step to step: see Net::openStream. A stream serves one thread at a time,
/// and any number may run at once. It keeps the Net's settings of the time, and may outlive the Net. Whatever throws
/// leaves every stream as it was.
class GYRE_API Stream {
public:
    /// A closed stream, like one that was moved from: assign to it before use.
    Stream();
    Stream(Stream&& other) noexcept;
    Stream& operator=(Stream&& other) noexcept;
    ~Stream();

    /// Feeds a frame, and returns the first output that is not state (if all are, a copy of the first). Frames convert
    /// as in Net::setInput, and results are the caller's. A model whose chunks couldn't give what the whole sequence
    /// gives is an UnsupportedError.
    Tensor step(const Tensor& frame);
    cv::Mat step(const cv::Mat& frame);
    /// Takes a tensor for each of StreamOptions::frames, and gives one for each of Net::outputs(): Tensor() for state.
    void step(const std::vector<Tensor>& frames, std::vector<Tensor>& outputs);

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

    /// The steps since the start.
    std::uint64_t steps() const;
    /// Why stepTogether couldn't join frames like the last one into a batch, or "" if it could.
    std::string batchObstacle() const;

private:
    class Impl;
    friend struct StreamAccess;

    std::unique_ptr<Impl> impl_;
};

/// The pairs that a stream would find with the first input as its frame. An input with no partner is left out.
GYRE_API std::vector<StatePair> findStatePairs(const Net& net);

}  // namespace gyre
