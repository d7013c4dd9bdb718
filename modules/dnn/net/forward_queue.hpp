#pragma once

#include "inference/network.hpp"

#include <opencv2/core/async.hpp>

#include <unistd.h>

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

    /// Whether this is a child of fork(), which has the queue but not its thread, and so may only destroy it.
    bool isInherited() const { return getpid() != process_; }

    /// Only this queue may use `network`. The inputs must be of the types and shapes that it takes.
    cv::AsyncArray push(std::shared_ptr<engine::Network> network, std::map<std::string, Tensor> inputs,
                        const std::string& outputName);

private:
    struct State;

    /// Shared with the thread.
    std::shared_ptr<State> state_;
    pid_t process_ = getpid();
};

}  // namespace gyre
