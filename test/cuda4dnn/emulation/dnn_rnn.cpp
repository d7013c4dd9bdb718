// cuDNN's recurrent layer: one layer of float32, whose samples have every step.

#include "cuda4dnn/emulation/emulation.hpp"
#include "cuda4dnn/emulation/stand_ins.hpp"

#include <cudnn.h>

#include <algorithm>
#include <cmath>
#include <utility>

// NOLINTBEGIN(readability-identifier-naming): the names are cuDNN's.
struct cudnnDropoutStruct {};

struct cudnnRNNDataStruct {
    size_t bytes() const { return sizeof(float) * steps * batch * features; }

    size_t steps = 0;
    size_t batch = 0;
    size_t features = 0;
};

/// Callers must ask where weights go, so here each matrix is followed by its bias, unlike in cuDNN.
struct cudnnRNNStruct {
    size_t gates() const { return mode == CUDNN_LSTM ? 4 : mode == CUDNN_GRU ? 3 : 1; }
    size_t depthOf(size_t matrix) const { return matrix < gates() ? inputSize : units; }
    size_t offsetOf(size_t direction, size_t matrix) const {
        size_t offset = direction * gates() * units * (inputSize + units + 2);
        for (size_t earlier = 0; earlier < matrix; ++earlier) offset += units * (depthOf(earlier) + 1);
        return offset;
    }
    size_t weightBytes() const { return offsetOf(directions, 0) * sizeof(float); }

    cudnnRNNMode_t mode = CUDNN_LSTM;
    size_t directions = 1;
    size_t inputSize = 0;
    size_t units = 0;
};
// NOLINTEND(readability-identifier-naming)

namespace gyre::emulation {
namespace {

constexpr size_t kWorkspaceBytes = 3000;
/// On the clock of events, more than any of gyre's own paths takes in a test.
constexpr size_t kSlowKernels = 1000;

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

/// One sample in one direction.
struct Sample {
    double product(size_t matrix, size_t unit, const float* vector) const {
        const size_t depth = layer.depthOf(matrix);
        const float* first = weights + layer.offsetOf(direction, matrix);
        double sum = first[layer.units * depth + unit];
        for (size_t k = 0; k < depth; ++k) sum += double{first[unit * depth + k]} * vector[k];
        return sum;
    }

    void step(const float* x) {
        const std::vector<float> old = h;
        for (size_t unit = 0; unit < layer.units; ++unit) {
            const auto fromH = [&](size_t gate) { return product(layer.gates() + gate, unit, old.data()); };
            const auto sum = [&](size_t gate) { return product(gate, unit, x) + fromH(gate); };
            if (layer.mode == CUDNN_LSTM) {
                c[unit] = static_cast<float>(sigmoid(sum(1)) * c[unit] + sigmoid(sum(0)) * std::tanh(sum(2)));
                h[unit] = static_cast<float>(sigmoid(sum(3)) * std::tanh(c[unit]));
            } else if (layer.mode == CUDNN_GRU) {
                const double candidate = std::tanh(product(2, unit, x) + sigmoid(sum(0)) * fromH(2));
                h[unit] = static_cast<float>(candidate + sigmoid(sum(1)) * (old[unit] - candidate));
            } else {
                h[unit] = static_cast<float>(layer.mode == CUDNN_RNN_TANH ? std::tanh(sum(0)) : std::max(sum(0), 0.0));
            }
        }
    }

    const cudnnRNNStruct& layer;
    const float* weights;
    size_t direction;
    std::vector<float> h;
    std::vector<float> c;
};

cudnnStatus_t forward(cudnnHandle_t handle, cudnnRNNDescriptor_t described, cudnnForwardMode_t mode,
                      const int32_t* /*lengths*/, cudnnRNNDataDescriptor_t ofX, const void* x,
                      cudnnRNNDataDescriptor_t ofY, void* y, cudnnTensorDescriptor_t /*ofH*/, const void* initialH,
                      void* finalH, cudnnTensorDescriptor_t /*ofC*/, const void* initialC, void* finalC,
                      size_t weightBytes, const void* weights, size_t workspaceBytes, void* workspace,
                      size_t /*reserveBytes*/, void* /*reserve*/) {
    const DnnRnnConduct conduct = dnnRnnConduct();
    if (conduct == DnnRnnConduct::FailsWhenCalled) return CUDNN_STATUS_NOT_SUPPORTED;
    if (mode != CUDNN_FWD_MODE_INFERENCE || ofX->features != described->inputSize ||
        ofY->features != described->directions * described->units || weightBytes != described->weightBytes() ||
        workspaceBytes < kWorkspaceBytes || !isDeviceMemory(workspace, workspaceBytes) ||
        !isDeviceMemory(weights, weightBytes) || !isDeviceMemory(x, ofX->bytes()) || !isDeviceMemory(y, ofY->bytes())) {
        return CUDNN_STATUS_BAD_PARAM;
    }
    enqueue(streamOf(*handle), [=, layer = *described, steps = ofX->steps, batch = ofX->batch] {
        counts().kernels += conduct == DnnRnnConduct::IsSlow ? kSlowKernels : 1;
        const size_t units = layer.units;
        for (size_t row = 0; row < layer.directions * batch; ++row) {
            const auto load = [&](const void* states) {
                std::vector<float> state(units);
                if (states != nullptr)
                    std::copy_n(static_cast<const float*>(states) + row * units, units, state.data());
                return state;
            };
            Sample sample{layer, static_cast<const float*>(weights), row / batch, load(initialH), load(initialC)};
            for (size_t step = 0; step < steps; ++step) {
                const size_t place = (sample.direction == 0 ? step : steps - 1 - step) * batch + row % batch;
                sample.step(static_cast<const float*>(x) + place * layer.inputSize);
                float* target = static_cast<float*>(y) + (place * layer.directions + sample.direction) * units;
                std::copy_n(sample.h.data(), units, target);
                if (conduct == DnnRnnConduct::IsQuickAndWrong) *target += 0.1F;
                if (conduct == DnnRnnConduct::IsQuickAndLosesNaN && std::isnan(*target)) *target = 0;
            }
            if (finalH != nullptr) std::copy_n(sample.h.data(), units, static_cast<float*>(finalH) + row * units);
            if (finalC != nullptr) std::copy_n(sample.c.data(), units, static_cast<float*>(finalC) + row * units);
        }
    });
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t setLayer(cudnnRNNDescriptor_t layer, cudnnRNNAlgo_t algorithm, cudnnRNNMode_t mode,
                       cudnnRNNBiasMode_t biases, cudnnDirectionMode_t directions, cudnnRNNInputMode_t input,
                       cudnnDataType_t type, cudnnDataType_t sums, cudnnMathType_t math, int32_t inputSize,
                       int32_t units, int32_t projection, int32_t layers, cudnnDropoutDescriptor_t /*dropout*/,
                       uint32_t /*flags*/) {
    // The default math would round float32 to TF32.
    if (dnnRnnConduct() == DnnRnnConduct::Declines || algorithm != CUDNN_RNN_ALGO_STANDARD ||
        biases != CUDNN_RNN_DOUBLE_BIAS || input != CUDNN_LINEAR_INPUT || type != CUDNN_DATA_FLOAT ||
        sums != CUDNN_DATA_FLOAT || math == CUDNN_DEFAULT_MATH || projection != units || layers != 1) {
        return CUDNN_STATUS_NOT_SUPPORTED;
    }
    *layer = {mode, directions == CUDNN_BIDIRECTIONAL ? 2U : 1U, static_cast<size_t>(inputSize),
              static_cast<size_t>(units)};
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t setSequence(cudnnRNNDataDescriptor_t sequence, cudnnDataType_t type, cudnnRNNDataLayout_t layout,
                          int steps, int batch, int features, const int* lengths, void* /*padding*/) {
    if (type != CUDNN_DATA_FLOAT || layout != CUDNN_RNN_DATA_LAYOUT_SEQ_MAJOR_PACKED ||
        std::count(lengths, lengths + batch, steps) != batch) {
        return CUDNN_STATUS_NOT_SUPPORTED;
    }
    *sequence = {static_cast<size_t>(steps), static_cast<size_t>(batch), static_cast<size_t>(features)};
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t setDropout(cudnnDropoutDescriptor_t /*dropout*/, cudnnHandle_t /*handle*/, float share, void* /*states*/,
                         size_t /*bytes*/, unsigned long long /*seed*/) {
    return share == 0 ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_NOT_SUPPORTED;
}

cudnnStatus_t weightSize(cudnnHandle_t /*handle*/, cudnnRNNDescriptor_t layer, size_t* bytes) {
    *bytes = layer->weightBytes();
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t findWeights(cudnnHandle_t /*handle*/, cudnnRNNDescriptor_t layer, int32_t direction, size_t /*bytes*/,
                          const void* weights, int32_t number, cudnnTensorDescriptor_t /*ofMatrix*/, void** matrix,
                          cudnnTensorDescriptor_t /*ofBias*/, void** bias) {
    if (static_cast<size_t>(direction) >= layer->directions || static_cast<size_t>(number) >= 2 * layer->gates()) {
        return CUDNN_STATUS_BAD_PARAM;
    }
    float* first = static_cast<float*>(const_cast<void*>(weights)) + layer->offsetOf(direction, number);
    *matrix = first;
    *bias = first + layer->units * layer->depthOf(number);
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t workspaceSize(cudnnHandle_t /*handle*/, cudnnRNNDescriptor_t /*layer*/, cudnnForwardMode_t /*mode*/,
                            cudnnRNNDataDescriptor_t /*ofX*/, size_t* workspaceBytes, size_t* reserveBytes) {
    *workspaceBytes = kWorkspaceBytes;
    *reserveBytes = 0;
    return CUDNN_STATUS_SUCCESS;
}

template <typename T>
cudnnStatus_t create(T** object) {
    *object = new T;
    return CUDNN_STATUS_SUCCESS;
}

template <typename T>
cudnnStatus_t destroy(T* object) {
    delete object;
    return CUDNN_STATUS_SUCCESS;
}

/// The type checks a stand-in against cuDNN's own declaration.
template <typename Function>
void* like(Function* standIn) {
    return reinterpret_cast<void*>(standIn);
}

}  // namespace

DnnRnnConduct& dnnRnnConduct() {
    static DnnRnnConduct conduct = DnnRnnConduct::Declines;
    return conduct;
}

void* findDnnRnnStandIn(std::string_view name) {
    const std::pair<std::string_view, void*> functions[] = {
        {"cudnnCreateDropoutDescriptor", like<decltype(cudnnCreateDropoutDescriptor)>(create)},
        {"cudnnSetDropoutDescriptor", like<decltype(cudnnSetDropoutDescriptor)>(setDropout)},
        {"cudnnDestroyDropoutDescriptor", like<decltype(cudnnDestroyDropoutDescriptor)>(destroy)},
        {"cudnnCreateRNNDescriptor", like<decltype(cudnnCreateRNNDescriptor)>(create)},
        {"cudnnSetRNNDescriptor_v8", like<decltype(cudnnSetRNNDescriptor_v8)>(setLayer)},
        {"cudnnDestroyRNNDescriptor", like<decltype(cudnnDestroyRNNDescriptor)>(destroy)},
        {"cudnnCreateRNNDataDescriptor", like<decltype(cudnnCreateRNNDataDescriptor)>(create)},
        {"cudnnSetRNNDataDescriptor", like<decltype(cudnnSetRNNDataDescriptor)>(setSequence)},
        {"cudnnDestroyRNNDataDescriptor", like<decltype(cudnnDestroyRNNDataDescriptor)>(destroy)},
        {"cudnnGetRNNWeightSpaceSize", like<decltype(cudnnGetRNNWeightSpaceSize)>(weightSize)},
        {"cudnnGetRNNWeightParams", like<decltype(cudnnGetRNNWeightParams)>(findWeights)},
        {"cudnnGetRNNTempSpaceSizes", like<decltype(cudnnGetRNNTempSpaceSizes)>(workspaceSize)},
        {"cudnnRNNForward", like<decltype(cudnnRNNForward)>(forward)},
    };
    for (const auto& [known, function] : functions) {
        if (known == name) return function;
    }
    return nullptr;
}

}  // namespace gyre::emulation
