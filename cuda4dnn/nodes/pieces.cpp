#include "cuda4dnn/nodes/pieces.hpp"

#include <algorithm>
#include <bit>

namespace gyre::cuda4dnn {
namespace {

static_assert(ChainKernel::kMostOperands == work::Elementwise::kMostOperands);
static_assert(ChainKernel::kMostSteps == work::Elementwise::kMostSteps);

DeviceOperand columnwise(CudaDevice& device, const work::Epilogue::Columnwise& values) {
    if (values.input) return DeviceOperand(*values.input);
    if (values.numbers.empty()) return {};
    return {device, Tensor({std::ssize(values.numbers)}, values.numbers)};
}

}  // namespace

size_t Workspace::reserve(size_t bytes) {
    const size_t offset = bytes_;
    bytes_ += static_cast<size_t>(engine::roundUp(static_cast<int64_t>(bytes), engine::Device::kAlignment));
    return offset;
}

DeviceOperand::DeviceOperand(CudaDevice& device, const Tensor& constant)
    : constant_(device.upload(constant.data(), constant.byteSize())), type_(constant.type()) {}

DeviceOperand::DeviceOperand(CudaDevice& device, const work::Operand& operand)
    : DeviceOperand(operand.isInput() ? DeviceOperand(operand.input) : DeviceOperand(device, operand.constant)) {}

Copier::Copier(const Shape& shape, const Strides& source, const Strides& target)
    : single_(shape, std::array{target, source}, {}), wide_(shape, std::array{target, source}, {.mayBeWide = true}) {}

void Copier::enqueue(const Address& source, const Address& target, cudaStream_t stream) const {
    if (!isFloat32Or16(source.type) || !isFloat32Or16(target.type)) {
        return ConvertKernel{single_.walk(), single_.bind(1, source), single_.bind(0, target)}.enqueue(stream);
    }
    ChainKernel copy;
    copy.walk = wide_.walk();
    copy.isWide = wide_.isWide();
    copy.output = wide_.bind(0, target);
    copy.operands[0] = wide_.bind(1, source);
    copy.enqueue(stream);
}

Chain::Chain(std::span<const engine::ElementStep> steps, std::span<const TensorSpec> operands,
             const TensorSpec& output) {
    if (operands.size() > ChainKernel::kMostOperands || steps.size() > ChainKernel::kMostSteps) {
        throw Declined{fmt::format("the CUDA node takes {} operands at most", ChainKernel::kMostOperands)};
    }
    std::vector<Strides> tensors{output.strides};
    for (const TensorSpec& operand : operands) {
        expectFloats(operand);
        tensors.push_back(broadcastStrides(operand, output.rank()));
    }
    loop_ = Loop(output.shape, tensors, {.mayBeWide = true});
    kernel_.walk = loop_.walk();
    kernel_.isWide = loop_.isWide();
    kernel_.stepCount = static_cast<int>(steps.size());
    std::copy(steps.begin(), steps.end(), kernel_.steps);
}

void Chain::enqueue(std::span<const Address> operands, const Address& output, cudaStream_t stream) const {
    ChainKernel kernel = kernel_;
    kernel.output = loop_.bind(0, output);
    for (size_t k = 0; k < operands.size(); ++k) kernel.operands[k] = loop_.bind(k + 1, operands[k]);
    kernel.enqueue(stream);
}

Resampler::Resampler(CudaDevice& device, const work::Resampling& resampling, const TensorSpec& input,
                     const TensorSpec& output) {
    Loop::Options options;
    for (size_t axis = 0; axis < output.rank(); ++axis) options.keptApart[axis] = !resampling.axes[axis].firsts.empty();
    loop_ = Loop(output.shape, std::array{output.strides, input.strides}, options);
    kernel_.walk = loop_.walk();

    // One block holds all tables: each axis's firsts, then its weights.
    std::vector<int> words;
    for (int place = 0; place < kernel_.walk.rank; ++place) {
        const work::Resampling::Axis& axis = resampling.axes[loop_.axisAt(place)];
        for (const int64_t first : axis.firsts) words.push_back(static_cast<int>(first));
        for (const float weight : axis.weights) words.push_back(std::bit_cast<int>(weight));
    }
    expectWithinReach({DataType::Int32, {std::ssize(words)}});
    tables_ = device.upload(words.data(), words.size() * sizeof(int));
    const int* next = static_cast<const int*>(tables_.get());
    for (int place = 0; place < kernel_.walk.rank; ++place) {
        const work::Resampling::Axis& axis = resampling.axes[loop_.axisAt(place)];
        if (axis.firsts.empty()) continue;
        ResampleKernel::Table& table = kernel_.tables[place];
        table.firsts = std::exchange(next, next + axis.firsts.size());
        if (axis.weights.empty()) continue;
        expectFloats(input);
        table.weights = reinterpret_cast<const float*>(std::exchange(next, next + axis.weights.size()));
        table.taps = Divisor(std::ssize(axis.weights) / std::ssize(axis.firsts));
        // No axis has more taps than the input has positions, so this stays below its size.
        kernel_.blendedTaps = std::max(kernel_.blendedTaps, 1) * table.taps.value;
    }
}

void Resampler::enqueue(const Address& input, const Address& fill, const Address& output, cudaStream_t stream) const {
    ResampleKernel kernel = kernel_;
    kernel.output = loop_.bind(0, output);
    kernel.input = loop_.bind(1, input);
    kernel.fill = fill.elements();
    kernel.enqueue(stream);
}

Epilogue::Epilogue(CudaDevice& device, const work::Epilogue& epilogue)
    : scale_(columnwise(device, epilogue.scale)),
      bias_(columnwise(device, epilogue.bias)),
      residual_(epilogue.residual ? DeviceOperand(*epilogue.residual) : DeviceOperand()),
      activation_(epilogue.activation),
      lateScale_(columnwise(device, epilogue.lateScale)),
      lateBias_(columnwise(device, epilogue.lateBias)) {}

bool Epilogue::reads(size_t input) const {
    return scale_.isInput(input) || bias_.isInput(input) || residual_.isInput(input) || lateScale_.isInput(input) ||
           lateBias_.isInput(input);
}

EpilogueOperands Epilogue::bind(DeviceOperand::InputFinder inputAt) const {
    const auto elements = [&](const DeviceOperand& operand) { return operand.address(inputAt).elements(); };
    return {elements(scale_), elements(bias_),      elements(residual_),
            activation_,      elements(lateScale_), elements(lateBias_)};
}

void finish(const Address& sums, const EpilogueOperands& epilogue, const Address& output, int64_t count,
            int64_t columns, cudaStream_t stream) {
    const bool changes = epilogue.scale.data || epilogue.bias.data || epilogue.residual.data ||
                         epilogue.lateScale.data || epilogue.lateBias.data ||
                         epilogue.activation.kind != engine::Activation::Kind::Identity;
    if (!changes && sums.data == output.data) return;
    FinishKernel{static_cast<int>(count), Divisor(columns), sums.elements(), output.elements(), epilogue}.enqueue(
        stream);
}

Windows windowsOver(const TensorSpec& x, const Shape& y, std::span<const work::Slide> window, bool isWide) {
    if (window.size() > kSpatialAxes) throw Declined{"the CUDA node takes three spatial axes at most"};
    // Positions are sums of a few numbers as large as these.
    const auto narrowed = [](int64_t number, int64_t times = 1) {
        if (std::abs(number) >= kMostElements / 4 / times) throw Declined{"the window reaches 2^28 positions or more"};
        return static_cast<int>(number);
    };
    const auto strideOf = [&](size_t axis) { return x.shape[axis] > 1 ? static_cast<int>(x.strides[axis]) : 0; };
    Windows windows;
    windows.isWide = isWide;
    windows.batchStride = strideOf(0);
    windows.channelStride = strideOf(1);
    windows.walk.count = static_cast<int>(y.total() / (isWide ? kWide : 1));
    windows.walk.rank = kSpatialAxes + 2;
    windows.walk.sizes[0] = Divisor(y[1] / (isWide ? kWide : 1));
    windows.walk.sizes[kSpatialAxes + 1] = Divisor(y[0]);
    for (size_t place = 0; place < window.size(); ++place) {
        const size_t axis = y.size() - 1 - place;
        const work::Slide& slide = window[axis - 2];
        windows.walk.sizes[place + 1] = Divisor(y[axis]);
        windows.axes[place] = {.size = narrowed(x.shape[axis]),
                               .inputStride = strideOf(axis),
                               .kernel = narrowed(slide.kernel),
                               .stride = Divisor(narrowed(slide.stride, y[axis])),
                               .dilation = narrowed(slide.dilation, slide.kernel),
                               .padBefore = narrowed(slide.padBefore),
                               .padAfter = narrowed(slide.padAfter)};
    }
    return windows;
}

bool keepsAlignment(const Windows& windows) {
    return windows.batchStride % kWide == 0 &&
           std::all_of(std::begin(windows.axes), std::end(windows.axes),
                       [](const Windows::Axis& axis) { return axis.inputStride % kWide == 0; });
}

}  // namespace gyre::cuda4dnn
