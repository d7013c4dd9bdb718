#include "cuda4dnn/runtime/dnn_rnn.hpp"

#include "cuda4dnn/runtime/dnn_calls.hpp"

#include <algorithm>
#include <limits>

namespace gyre::cuda4dnn {
namespace {

struct Functions {
    GYRE_LIBRARY_FUNCTION(Dnn, cudnnCreateTensorDescriptor);
    GYRE_LIBRARY_FUNCTION(Dnn, cudnnSetTensorNdDescriptor);
    GYRE_LIBRARY_FUNCTION(Dnn, cudnnDestroyTensorDescriptor);
    GYRE_LIBRARY_FUNCTION(Dnn, cudnnCreateDropoutDescriptor);
    GYRE_LIBRARY_FUNCTION(Dnn, cudnnSetDropoutDescriptor);
    GYRE_LIBRARY_FUNCTION(Dnn, cudnnDestroyDropoutDescriptor);
    GYRE_LIBRARY_FUNCTION(Dnn, cudnnCreateRNNDescriptor);
    GYRE_LIBRARY_FUNCTION(Dnn, cudnnSetRNNDescriptor_v8);
    GYRE_LIBRARY_FUNCTION(Dnn, cudnnDestroyRNNDescriptor);
    GYRE_LIBRARY_FUNCTION(Dnn, cudnnCreateRNNDataDescriptor);
    GYRE_LIBRARY_FUNCTION(Dnn, cudnnSetRNNDataDescriptor);
    GYRE_LIBRARY_FUNCTION(Dnn, cudnnDestroyRNNDataDescriptor);
    GYRE_LIBRARY_FUNCTION(Dnn, cudnnGetRNNWeightSpaceSize);
    GYRE_LIBRARY_FUNCTION(Dnn, cudnnGetRNNWeightParams);
    GYRE_LIBRARY_FUNCTION(Dnn, cudnnGetRNNTempSpaceSizes);
    GYRE_LIBRARY_FUNCTION(Dnn, cudnnRNNForward);
};

const Functions& library() {
    static const Functions functions;
    return functions;
}

auto createTensor() { return create(library().cudnnCreateTensorDescriptor, library().cudnnDestroyTensorDescriptor); }
auto createSequence() {
    return create(library().cudnnCreateRNNDataDescriptor, library().cudnnDestroyRNNDataDescriptor);
}

constexpr cudnnRNNMode_t kModes[] = {CUDNN_RNN_RELU, CUDNN_RNN_TANH, CUDNN_LSTM, CUDNN_GRU};
constexpr int kGates[] = {1, 1, 4, 3};

}  // namespace

struct DnnRnn::Descriptors {
    Form form;
    bool isPersistent = false;
    size_t weightBytes = 0;
    size_t workspaceBytes = 0;

    std::shared_ptr<cudnnDropoutStruct> dropout =
        create(library().cudnnCreateDropoutDescriptor, library().cudnnDestroyDropoutDescriptor);
    std::shared_ptr<cudnnRNNStruct> layer =
        create(library().cudnnCreateRNNDescriptor, library().cudnnDestroyRNNDescriptor);
    std::shared_ptr<cudnnRNNDataStruct> x = createSequence();
    std::shared_ptr<cudnnRNNDataStruct> y = createSequence();
    std::shared_ptr<cudnnTensorStruct> state = createTensor();
};

std::optional<DnnRnn> DnnRnn::describe(const Dnn& dnn, const Form& form, Algorithm algorithm) {
    const Functions& call = library();
    const auto all = std::make_shared<Descriptors>();
    all->form = form;
    all->isPersistent = algorithm == Algorithm::Persistent;
    const std::vector<int> lengths(static_cast<size_t>(form.batch), form.steps);
    const auto setSequence = [&](cudnnRNNDataDescriptor_t sequence, int features) {
        return succeeded(call.cudnnSetRNNDataDescriptor(sequence, CUDNN_DATA_FLOAT,
                                                        CUDNN_RNN_DATA_LAYOUT_SEQ_MAJOR_PACKED, form.steps, form.batch,
                                                        features, lengths.data(), nullptr));
    };
    const int sizes[] = {form.directions, form.batch, form.units};
    const int strides[] = {form.batch * form.units, form.units, 1};
    size_t forTraining = 0;
    const bool isDescribed =
        succeeded(call.cudnnSetDropoutDescriptor(all->dropout.get(), dnn.handle(), 0, nullptr, 0, 0)) &&
        succeeded(call.cudnnSetRNNDescriptor_v8(
            all->layer.get(), all->isPersistent ? CUDNN_RNN_ALGO_PERSIST_STATIC : CUDNN_RNN_ALGO_STANDARD,
            kModes[static_cast<size_t>(form.mode)], CUDNN_RNN_DOUBLE_BIAS,
            form.directions == 2 ? CUDNN_BIDIRECTIONAL : CUDNN_UNIDIRECTIONAL, CUDNN_LINEAR_INPUT, CUDNN_DATA_FLOAT,
            CUDNN_DATA_FLOAT, form.half ? CUDNN_TENSOR_OP_MATH_ALLOW_CONVERSION : CUDNN_FMA_MATH, form.inputSize,
            form.units, form.units, 1, all->dropout.get(), CUDNN_RNN_PADDED_IO_DISABLED)) &&
        setSequence(all->x.get(), form.inputSize) && setSequence(all->y.get(), form.directions * form.units) &&
        succeeded(call.cudnnSetTensorNdDescriptor(all->state.get(), CUDNN_DATA_FLOAT, 3, sizes, strides)) &&
        succeeded(call.cudnnGetRNNWeightSpaceSize(dnn.handle(), all->layer.get(), &all->weightBytes)) &&
        succeeded(call.cudnnGetRNNTempSpaceSizes(dnn.handle(), all->layer.get(), CUDNN_FWD_MODE_INFERENCE, all->x.get(),
                                                 &all->workspaceBytes, &forTraining));
    if (!isDescribed || all->weightBytes / sizeof(float) > std::numeric_limits<int>::max()) return std::nullopt;
    return DnnRnn(all);
}

bool DnnRnn::isPersistent() const { return descriptors_->isPersistent; }
size_t DnnRnn::weightBytes() const { return descriptors_->weightBytes; }
size_t DnnRnn::workspaceBytes() const { return descriptors_->workspaceBytes; }

std::optional<int> DnnRnn::offsetOf(const Dnn& dnn, const void* weights, Part part, int direction, int gate) const {
    const Descriptors& all = *descriptors_;
    const bool isRecurrent = part == Part::Recurrent || part == Part::RecurrentBias;
    const bool isBias = part == Part::InputBias || part == Part::RecurrentBias;
    const int number = gate + (isRecurrent ? kGates[static_cast<size_t>(all.form.mode)] : 0);
    void* matrix = nullptr;
    void* bias = nullptr;
    if (!succeeded(library().cudnnGetRNNWeightParams(dnn.handle(), all.layer.get(), direction, all.weightBytes, weights,
                                                     number, createTensor().get(), &matrix, createTensor().get(),
                                                     &bias))) {
        return std::nullopt;
    }
    const size_t offset = reinterpret_cast<uintptr_t>(isBias ? bias : matrix) - reinterpret_cast<uintptr_t>(weights);
    const auto depth = static_cast<size_t>(isBias ? 1 : isRecurrent ? all.form.units : all.form.inputSize);
    const size_t bytes = static_cast<size_t>(all.form.units) * depth * sizeof(float);
    if (offset > all.weightBytes || bytes > all.weightBytes - offset) return std::nullopt;
    return static_cast<int>(offset / sizeof(float));
}

bool DnnRnn::run(const Dnn& dnn, const Operands& operands) const {
    const Descriptors& all = *descriptors_;
    const void* tensors[] = {operands.x, operands.initialH, operands.initialC,
                             operands.y, operands.finalH,   operands.finalC};
    const auto isAligned = [](const void* tensor) {
        return reinterpret_cast<uintptr_t>(tensor) % DnnConvolution::kAlignment == 0;
    };
    // cuDNN 9 takes the lengths from the descriptors, and wants no copy of them on the device.
    return std::all_of(std::begin(tensors), std::end(tensors), isAligned) &&
           succeeded(library().cudnnRNNForward(
               dnn.handle(), all.layer.get(), CUDNN_FWD_MODE_INFERENCE, nullptr, all.x.get(), operands.x, all.y.get(),
               operands.y, all.state.get(), operands.initialH, operands.finalH, all.state.get(), operands.initialC,
               operands.finalC, all.weightBytes, operands.weights, all.workspaceBytes, operands.workspace, 0, nullptr));
}

}  // namespace gyre::cuda4dnn
