#pragma once

// What several nodes are made of.

#include "core/work/elements.hpp"
#include "core/work/products.hpp"
#include "cuda4dnn/kernels/elements.hpp"
#include "cuda4dnn/kernels/windows.hpp"
#include "cuda4dnn/nodes/loop.hpp"
#include "cuda4dnn/runtime/cuda_device.hpp"

namespace gyre::cuda4dnn {

namespace work = engine::work;
using engine::Inputs;
using engine::NodeArgs;
using engine::Outputs;

/// A node that takes any float32 tensor as float16 too.
class AnyPrecisionNode : public CudaNode {
public:
    bool takesHalf(size_t /*input*/) const override { return true; }
    bool givesHalf(size_t /*output*/) const override { return true; }
};

/// Lays out the parts of a node's workspace.
class Workspace {
public:
    /// Returns the offset of a new part.
    size_t reserve(size_t bytes);
    size_t reserve(int64_t elements, DataType type) { return reserve(static_cast<size_t>(elements) * sizeOf(type)); }
    size_t bytes() const { return bytes_; }

    static void* at(void* workspace, size_t offset) { return static_cast<std::byte*>(workspace) + offset; }

private:
    size_t bytes_ = 0;
};

/// An input of the node, or a constant that it keeps on the device.
class DeviceOperand {
public:
    /// Absent: its address is null.
    DeviceOperand() = default;
    explicit DeviceOperand(size_t input) : input_(input) {}
    DeviceOperand(CudaDevice& device, const Tensor& constant);
    DeviceOperand(CudaDevice& device, const work::Operand& operand);

    using InputFinder = engine::FunctionRef<Address(size_t)>;
    Address address(InputFinder inputAt) const { return input_ ? inputAt(*input_) : constant(); }
    Address address(const Inputs& in) const { return input_ ? Address(in[*input_]) : constant(); }
    Address constant() const { return {constant_.get(), type_}; }
    bool present() const { return input_ || constant_; }
    bool isInput(size_t input) const { return input_ == input; }

private:
    std::optional<size_t> input_;
    std::shared_ptr<void> constant_;
    DataType type_ = DataType::Float32;
};

/// A copy between two layouts, and any two types.
class Copier {
public:
    Copier(const Shape& shape, const Strides& source, const Strides& target);
    void enqueue(const Address& source, const Address& target, cudaStream_t stream) const;

private:
    Loop single_;
    Loop wide_;
};

/// Runs a ChainKernel for one set of layouts.
class Chain {
public:
    Chain(std::span<const engine::ElementStep> steps, std::span<const TensorSpec> operands, const TensorSpec& output);
    void enqueue(std::span<const Address> operands, const Address& output, cudaStream_t stream) const;

private:
    Loop loop_;
    ChainKernel kernel_;
};

/// Runs a ResampleKernel, whose tables it keeps on the device.
class Resampler {
public:
    Resampler(CudaDevice& device, const work::Resampling& resampling, const TensorSpec& input,
              const TensorSpec& output);
    void enqueue(const Address& input, const Address& fill, const Address& output, cudaStream_t stream) const;

private:
    Loop loop_;
    ResampleKernel kernel_;
    std::shared_ptr<void> tables_;
};

/// A work::Epilogue with its numbers on the device.
class Epilogue {
public:
    Epilogue(CudaDevice& device, const work::Epilogue& epilogue);

    bool reads(size_t input) const;
    EpilogueOperands bind(DeviceOperand::InputFinder inputAt) const;

private:
    DeviceOperand scale_;
    DeviceOperand bias_;
    DeviceOperand residual_;
    engine::Activation activation_;
    DeviceOperand lateScale_;
    DeviceOperand lateBias_;
};

/// Whether the epilogue may read an input that lies where the output does: a residual, or the bias of a single row. A
/// library must then write its sums elsewhere.
inline bool mayReadOutput(const work::Epilogue& epilogue) { return epilogue.residual || epilogue.bias.input; }

inline bool readsAt(const EpilogueOperands& epilogue, const Address& output) {
    return epilogue.residual.data == output.data || epilogue.bias.data == output.data;
}

/// output = epilogue(sums), over `count` elements in rows of `columns`. It launches nothing if nothing would change.
void finish(const Address& sums, const EpilogueOperands& epilogue, const Address& output, int64_t count,
            int64_t columns, cudaStream_t stream);

/// For x and y [batch, channels, spatial...]. It declines more than three spatial axes.
Windows windowsOver(const TensorSpec& x, const Shape& y, std::span<const work::Slide> window, bool isWide);

/// Whether a thread that starts at a multiple of kWide channels stays aligned at every pixel.
bool keepsAlignment(const Windows& windows);

}  // namespace gyre::cuda4dnn
