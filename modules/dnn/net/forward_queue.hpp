#pragma once

#include "inference/network.hpp"

#include <opencv2/core/async.hpp>

#include <map>
#include <memory>
#include <string>

namespace gyre {

/// The requests of Net::forwardAsync. They run in order on one thread, which lives only while there are any.
class ForwardQueue {
public:
    ForwardQueue();
    ForwardQueue(const ForwardQueue&) = delete;
    ForwardQueue& operator=(const ForwardQueue&) = delete;
    /// Waits for the requests.
    ~ForwardQueue();

    /// Only this queue may use `network`. The inputs must be of the types and shapes that it takes.
    cv::AsyncArray push(std::shared_ptr<engine::Network> network, std::map<std::string, Tensor> inputs,
                        const std::string& outputName);

private:
    struct State;

    /// Shared with the thread.
    std::shared_ptr<State> state_;
};

}  // namespace gyre
