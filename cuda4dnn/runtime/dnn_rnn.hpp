#pragma once

// cuDNN's recurrent layer, over dense float32 tensors whose samples all have every step.

#include "cuda4dnn/runtime/dnn.hpp"

namespace gyre::cuda4dnn {

/// What cuDNN turns down is an answer and no fault, since there is always another way to compute it.
class DnnRnn {
public:
    /// The GRU is ONNX's with linear_before_reset.
    enum class Mode { Relu, Tanh, Lstm, Gru };
    /// cuDNN's third compiles a kernel for each shape, which takes too long for planning.
    enum class Algorithm { Standard, Persistent };
    enum class Part { Input, Recurrent, InputBias, RecurrentBias };

    struct Form {
        Mode mode = Mode::Lstm;
        int steps = 1;
        int batch = 1;
        int inputSize = 1;
        int units = 1;
        int directions = 1;
        /// cuDNN may round the operands of its products to float16. Otherwise it uses no tensor cores.
        bool half = false;
    };

    /// x is [steps, batch, input], y [steps, batch, directions * units], and each state [directions, batch, units] or
    /// null.
    struct Operands {
        const void* x;
        const void* initialH;
        const void* initialC;
        void* y;
        void* finalH;
        void* finalC;
        const void* weights;
        void* workspace;
    };

    static std::optional<DnnRnn> describe(const Dnn& dnn, const Form& form, Algorithm algorithm);

    bool isPersistent() const;
    size_t weightBytes() const;
    size_t workspaceBytes() const;

    /// Where in `weights`, in floats, a gate's dense [units, depth] matrix or its bias lies. The LSTM's gates are
    /// input, forget, candidate and output, and the GRU's reset, update and candidate.
    std::optional<int> offsetOf(const Dnn& dnn, const void* weights, Part part, int direction, int gate) const;

    /// Returns whether cuDNN took the work.
    bool run(const Dnn& dnn, const Operands& operands) const;

private:
    struct Descriptors;

    explicit DnnRnn(std::shared_ptr<const Descriptors> descriptors) : descriptors_(std::move(descriptors)) {}

    std::shared_ptr<const Descriptors> descriptors_;
};

}  // namespace gyre::cuda4dnn
