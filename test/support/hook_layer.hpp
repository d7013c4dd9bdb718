#pragma once

#include <gyre/layer.hpp>

#include <functional>

namespace gyre::test {

/// While it lives, the operator "Hook" copies its input and calls `action`, so that a test can act in mid-run.
class Hook {
public:
    Hook() {
        current = this;
        LayerFactory::registerLayer("Hook", [](LayerParams&) -> cv::Ptr<Layer> { return cv::makePtr<Calling>(); });
    }
    Hook(const Hook&) = delete;
    Hook& operator=(const Hook&) = delete;
    ~Hook() { LayerFactory::unregisterLayer("Hook"); }

    std::function<void()> action = [] {};

private:
    class Calling final : public Layer {
    public:
        using Layer::forward;
        void forward(cv::InputArrayOfArrays inputs, cv::OutputArrayOfArrays outputs,
                     cv::OutputArrayOfArrays /*internals*/) override {
            inputs.getMat(0).copyTo(outputs.getMatRef(0));
            current->action();
        }
    };

    static inline Hook* current = nullptr;
};

}  // namespace gyre::test
