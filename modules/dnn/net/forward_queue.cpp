#include "dnn/net/forward_queue.hpp"

#include <gyre/tensor_io.hpp>

#include <opencv2/core/detail/async_promise.hpp>

#include <condition_variable>
#include <list>
#include <mutex>
#include <system_error>
#include <thread>

namespace gyre {
namespace {

struct Request {
    std::shared_ptr<engine::Network> network;
    std::map<std::string, Tensor> inputs;
    std::string outputName;
    cv::AsyncPromise promise;
};

cv::Mat compute(const Request& request) {
    for (const auto& input : request.inputs) {
        request.network->lendInput(input.first, [&](const TensorInfo& /*input*/) { return input.second; });
    }
    std::vector<Tensor> results;
    request.network->forward({&request.outputName, 1}, results);
    return toMat(results[0]);
}

void answer(Request& request) noexcept {
    try {
        try {
            request.promise.setValue(compute(request));
        } catch (...) {
            request.promise.setException(std::current_exception());
        }
    } catch (const cv::Exception&) {
        // The promise refuses both a value and an exception once the caller has dropped the AsyncArray.
    }
}

}  // namespace

struct ForwardQueue::State {
    void drain() {
        std::unique_lock held(mutex);
        while (!requests.empty()) {
            Request& request = requests.front();
            held.unlock();
            answer(request);
            held.lock();
            requests.pop_front();
        }
        emptied.notify_all();
    }

    std::mutex mutex;
    std::condition_variable emptied;
    /// The first is running. So a thread is at work exactly while the list is not empty.
    std::list<Request> requests;
};

ForwardQueue::ForwardQueue() : state_(std::make_shared<State>()) {}

ForwardQueue::~ForwardQueue() {
    if (isInherited()) return;
    std::unique_lock held(state_->mutex);
    state_->emptied.wait(held, [&] { return state_->requests.empty(); });
}

cv::AsyncArray ForwardQueue::push(std::shared_ptr<engine::Network> network, std::map<std::string, Tensor> inputs,
                                  const std::string& outputName) {
    std::list<Request> added;
    added.push_back({std::move(network), std::move(inputs), outputName, cv::AsyncPromise()});
    cv::AsyncArray result = added.front().promise.getArrayResult();
    const std::scoped_lock held(state_->mutex);
    if (state_->requests.empty()) {
        try {
            std::thread(&State::drain, state_).detach();
        } catch (const std::system_error& error) {
            engine::failResource("forwardAsync can't start a thread: {}", error.what());
        }
    }
    state_->requests.splice(state_->requests.end(), added);
    return result;
}

}  // namespace gyre
