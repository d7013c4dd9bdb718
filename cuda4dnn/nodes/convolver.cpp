#include "cuda4dnn/nodes/convolver.hpp"

#include <algorithm>

namespace gyre::cuda4dnn {
namespace {

using Kind = ConvolutionMethod::Kind;
using ActivationKind = engine::Activation::Kind;

enum FilterAxis : size_t { Group, Filter, Channel, FirstTap };

/// An algorithm that needs more isn't worth its memory.
constexpr size_t kMostLibraryBytes = size_t{512} << 20;

int64_t spanOf(const work::Slide& slide) { return (slide.kernel - 1) * slide.dilation + 1; }

/// Whether padBefore at both ends of an axis gives its sizes.
bool padsEvenly(const work::Convolution& convolution, size_t axis) {
    const work::Slide& slide = convolution.window[axis - 2];
    const int64_t wide = (convolution.transposed ? convolution.y : convolution.x).shape[axis];
    const int64_t narrow = (convolution.transposed ? convolution.x : convolution.y).shape[axis];
    const int64_t room = wide + 2 * slide.padBefore - spanOf(slide);
    return slide.padBefore >= 0 && room >= 0 && room / slide.stride + 1 == narrow;
}

bool padsEvenly(const work::Convolution& convolution) {
    for (size_t axis = 2; axis < convolution.x.rank(); ++axis) {
        if (!padsEvenly(convolution, axis)) return false;
    }
    return true;
}

/// The input as a library reads it: with the padding written out, along the axes where it is uneven.
Shape stagedShape(const work::Convolution& convolution) {
    Shape shape = convolution.x.shape;
    for (size_t axis = 2; axis < shape.size(); ++axis) {
        const work::Slide& slide = convolution.window[axis - 2];
        if (!padsEvenly(convolution, axis))
            shape[axis] = (convolution.y.shape[axis] - 1) * slide.stride + spanOf(slide);
    }
    return shape;
}

bool suitsLibraries(const work::Convolution& convolution) {
    if (convolution.x.total() == 0) return false;
    if (padsEvenly(convolution)) return true;
    if (convolution.transposed) return false;
    double total = 1;
    for (const int64_t size : stagedShape(convolution)) {
        if (size > work::Resampling::kLongestAxis) return false;
        total *= static_cast<double>(size);
    }
    return total < static_cast<double>(kMostElements);
}

std::optional<DnnConvolution> describeToLibrary(const Convolver::Problem& problem) {
    const work::Convolution& convolution = problem.convolution;
    DnnConvolution::Form form{.input = stagedShape(convolution),
                              .output = convolution.y.shape,
                              .weights = convolution.w.shape,
                              .groups = convolution.groups,
                              .transposed = convolution.transposed,
                              .half = problem.operandType == DataType::Float16};
    for (size_t axis = 2; axis < form.input.size(); ++axis) {
        const work::Slide& slide = convolution.window[axis - 2];
        form.pads.push_back(padsEvenly(convolution, axis) ? slide.padBefore : 0);
        form.strides.push_back(slide.stride);
        form.dilations.push_back(slide.dilation);
    }
    // cuDNN has no convolution along one axis, so it gets an image that is one pixel wide.
    if (convolution.window.size() == 1) {
        for (Shape* sizes : {&form.input, &form.output, &form.weights, &form.strides, &form.dilations})
            sizes->push_back(1);
        form.pads.push_back(0);
    }
    return DnnConvolution::describe(form);
}

bool isFusable(const work::Epilogue& epilogue) {
    const ActivationKind activation = epilogue.activation.kind;
    const bool hasWork = epilogue.bias.present() || epilogue.residual || activation == ActivationKind::Relu;
    return hasWork && !epilogue.scale.present() && !epilogue.bias.input && !epilogue.lateScale.present() &&
           !epilogue.lateBias.present() &&
           (activation == ActivationKind::Identity || activation == ActivationKind::Relu);
}

FilterSteps stepsOf(const FilterLayout& layout) {
    const auto step = [&](size_t axis) { return layout.shape[axis] > 1 ? static_cast<int>(layout.strides[axis]) : 0; };
    FilterSteps steps{step(Group), step(Filter), step(Channel)};
    for (size_t axis = FirstTap; axis < layout.shape.size(); ++axis)
        steps.taps[layout.shape.size() - 1 - axis] = step(axis);
    return steps;
}

}  // namespace

FilterLayout FilterLayout::of(const work::Convolution& convolution) {
    const TensorSpec& w = convolution.w;
    const int64_t members = w.shape[0] / convolution.groups;
    FilterLayout layout{{convolution.groups, members, w.shape[1]},
                        {members * w.strides[0], w.strides[0], w.strides[1]}};
    if (convolution.transposed) {
        std::swap(layout.shape[Filter], layout.shape[Channel]);
        std::swap(layout.strides[Filter], layout.strides[Channel]);
    }
    for (size_t axis = 2; axis < w.rank(); ++axis) {
        layout.shape.push_back(w.shape[axis]);
        layout.strides.push_back(w.strides[axis]);
    }
    return layout;
}

FilterLayout FilterLayout::preferred(const work::Convolution& convolution, Kind method) {
    FilterLayout layout = of(convolution);
    int64_t stride = 1;
    const auto place = [&](size_t axis) { layout.strides[axis] = std::exchange(stride, stride * layout.shape[axis]); };
    const auto placeTaps = [&] {
        for (size_t axis = layout.shape.size(); axis-- > FirstTap;) place(axis);
    };
    if (method == Kind::Direct) {
        // Neighbouring threads have neighbouring filters.
        for (const size_t axis : {Filter, Group, Channel}) place(axis);
        placeTaps();
    } else {
        place(convolution.transposed ? Filter : Channel);
        placeTaps();
        place(convolution.transposed ? Channel : Filter);
        place(Group);
    }
    return layout;
}

std::vector<ConvolutionMethod> Convolver::candidates(const Problem& problem) {
    // With so few channels a group, as in a depthwise or a first layer, there is no matrix product to speak of.
    constexpr int64_t kFewChannels = 4;
    // With more terms in each sum, a kernel that shares no loads between its threads can't win.
    constexpr int64_t kFewTerms = 256;

    const work::Convolution& convolution = problem.convolution;
    const std::optional<DnnConvolution> library =
        suitsLibraries(convolution) ? describeToLibrary(problem) : std::nullopt;
    if (!library) return {{Kind::Direct}};
    const Shape filters = FilterLayout::of(convolution).shape;
    const bool isPointwise = std::all_of(
        convolution.window.begin(), convolution.window.end(),
        [](const work::Slide& slide) { return slide.kernel == 1 && slide.stride == 1 && slide.dilation == 1; });
    const std::vector<int> algorithms = library->algorithms();

    std::vector<ConvolutionMethod> methods;
    const bool hasFewChannels = filters[Channel] <= kFewChannels;
    if (hasFewChannels) methods.push_back({Kind::Direct});
    const bool relu = convolution.epilogue.activation.kind == ActivationKind::Relu;
    for (const int algorithm : algorithms) {
        if (isFusable(convolution.epilogue) && library->canFuse(algorithm, relu)) {
            methods.push_back({Kind::FusedLibrary, algorithm});
        }
    }
    const int64_t pixels = convolution.y.total() / convolution.y.shape[1];
    if (isPointwise && convolution.groups == 1 && !convolution.transposed &&
        stagedShape(convolution).total() == pixels * filters[Channel]) {
        methods.push_back({Kind::Product});
    }
    for (const int algorithm : algorithms) methods.push_back({Kind::Library, algorithm});
    if (!hasFewChannels && engine::totalOf(filters, Channel, filters.size()) <= kFewTerms)
        methods.push_back({Kind::Direct});
    return methods;
}

Convolver::Convolver(const Problem& problem, const ConvolutionMethod& method)
    : method_(method),
      type_(problem.operandType),
      outputCount_(problem.convolution.y.total()),
      filters_(problem.convolution.y.shape[1]) {
    const work::Convolution& convolution = problem.convolution;
    const bool readsModel = problem.weightsArrive && method.kind == Kind::Direct;
    const FilterLayout layout =
        readsModel ? FilterLayout::of(convolution) : FilterLayout::preferred(convolution, method.kind);
    const int64_t groupFilters = layout.shape[Filter];
    // A thread's filters are of one group, or each of its own.
    const bool isWide = (groupFilters == 1 ? filters_ : groupFilters) % kWide == 0;
    direct_.windows = windowsOver(convolution.x, convolution.y.shape, convolution.window, isWide);
    direct_.transposed = convolution.transposed;
    direct_.groupChannels = static_cast<int>(layout.shape[Channel]);
    direct_.groupFilters = Divisor(groupFilters);
    direct_.weightSteps = stepsOf(layout);
}

std::optional<Convolver> Convolver::create(const Problem& problem, const ConvolutionMethod& method, CudaQueue& queue) {
    Convolver made(problem, method);
    if (method.kind == Kind::Direct) return made;
    const work::Convolution& convolution = problem.convolution;
    if (method.kind == Kind::Product) {
        const int64_t channels = convolution.x.shape[1];
        made.gemm_ = {.rows = made.outputCount_ / made.filters_,
                      .columns = made.filters_,
                      .depth = channels,
                      .a = {.rowStride = channels},
                      .b = {.rowStride = channels, .transposed = true},
                      .halfOperands = made.type_ == DataType::Float16,
                      .cRowStride = made.filters_,
                      .halfResult = made.type_ == DataType::Float16};
    } else {
        made.library_ = describeToLibrary(problem);
        const auto bytes = made.library_ ? made.library_->workspaceBytes(queue.dnn(), method.algorithm) : std::nullopt;
        if (!bytes || *bytes > kMostLibraryBytes) return std::nullopt;
        made.libraryBytes_ = *bytes;
        made.libraryOffset_ = made.workspace_.reserve(*bytes);
    }
    const Shape staged = stagedShape(convolution);
    made.planStaging(problem, {made.type_, staged, engine::channelsLastStrides(staged)}, queue.device());
    return made;
}

void Convolver::planStaging(const Problem& problem, const TensorSpec& staged, CudaDevice& device) {
    const work::Convolution& convolution = problem.convolution;
    // Which tensors are stored as float16 is settled only later.
    const bool typesMayDiffer = type_ == DataType::Float16;
    if (!padsEvenly(convolution)) {
        work::Resampling padding{std::vector<work::Resampling::Axis>(staged.rank())};
        for (size_t axis = 2; axis < staged.rank(); ++axis) {
            for (int64_t k = 0; k < staged.shape[axis] && !padsEvenly(convolution, axis); ++k) {
                const int64_t source = k - convolution.window[axis - 2].padBefore;
                const bool isInside = source >= 0 && source < convolution.x.shape[axis];
                padding.axes[axis].firsts.push_back(isInside ? source : work::Resampling::kOutside);
            }
        }
        padInput_.emplace(device, padding, convolution.x, staged);
        zero_ = DeviceOperand(device, Tensor(DataType::Float32, {}));
    } else {
        copyInput_.emplace(staged.shape, convolution.x.strides, staged.strides);
    }
    alwaysStagesInput_ = padInput_ || !convolution.x.isChannelsLast();
    if (alwaysStagesInput_ || typesMayDiffer) inputOffset_ = workspace_.reserve(staged.byteSize());
    if (problem.weightsArrive) {
        const FilterLayout given = FilterLayout::of(convolution);
        copyWeights_.emplace(given.shape, given.strides, FilterLayout::preferred(convolution, method_.kind).strides);
        weightsOffset_ = workspace_.reserve(given.shape.total(), type_);
    }
    if (typesMayDiffer || (mayReadOutput(convolution.epilogue) && method_.kind != Kind::FusedLibrary)) {
        sumsOffset_ = workspace_.reserve(outputCount_, type_);
    }
}

Kind Convolver::enqueue(const Tensors& tensors, CudaQueue& queue) const {
    Address weights = tensors.weights;
    if (copyWeights_) {
        weights = {Workspace::at(tensors.workspace, weightsOffset_), type_};
        copyWeights_->enqueue(tensors.weights, weights, queue.stream());
    }
    if (method_.kind != Kind::Direct) {
        if (const std::optional<Kind> taken = enqueueLibrary(tensors, weights, queue)) return *taken;
    }
    enqueueDirect(tensors, weights, queue.stream());
    return Kind::Direct;
}

std::optional<Kind> Convolver::enqueueLibrary(const Tensors& tensors, const Address& weights, CudaQueue& queue) const {
    const EpilogueOperands& epilogue = tensors.epilogue;
    const Address residual(epilogue.residual.data, epilogue.residual.type);
    const bool writesOutput = tensors.output.type == type_;
    const bool stages = alwaysStagesInput_ || tensors.input.type != type_;
    const Address input = stages ? Address(Workspace::at(tensors.workspace, inputOffset_), type_) : tensors.input;
    // cuDNN lets the residual be the output, but not the input.
    const bool fuses = method_.kind == Kind::FusedLibrary && writesOutput &&
                       (!residual.data || (residual.type == type_ && residual.data != input.data));
    const Address sums = fuses || (writesOutput && !readsAt(epilogue, tensors.output))
                             ? tensors.output
                             : Address(Workspace::at(tensors.workspace, sumsOffset_), type_);
    // The first run makes the handle even if it can't use it, as a later one may be captured.
    if (library_) queue.dnn();
    constexpr size_t kAlignment = DnnConvolution::kAlignment;
    if (library_ &&
        !(input.isAligned(kAlignment) && sums.isAligned(kAlignment) && (!fuses || residual.isAligned(kAlignment)))) {
        return std::nullopt;
    }

    if (padInput_) {
        padInput_->enqueue(tensors.input, zero_.constant(), input, queue.stream());
    } else if (stages) {
        copyInput_->enqueue(tensors.input, input, queue.stream());
    }
    if (library_) {
        const DnnConvolution::Operands operands{input.data, weights.data, sums.data,
                                                Workspace::at(tensors.workspace, libraryOffset_), libraryBytes_};
        if (fuses) {
            const DnnConvolution::Fusion fusion{tensors.fusedBias, residual.data,
                                                epilogue.activation.kind == ActivationKind::Relu};
            if (!library_->runFused(queue.dnn(), method_.algorithm, operands, fusion)) return std::nullopt;
            return Kind::FusedLibrary;
        }
        if (!library_->run(queue.dnn(), method_.algorithm, operands)) return std::nullopt;
    } else {
        Gemm gemm = gemm_;
        gemm.a.data = input.data;
        gemm.b.data = weights.data;
        gemm.c = sums.data;
        queue.blas().multiply(gemm);
    }
    finish(sums, epilogue, tensors.output, outputCount_, filters_, queue.stream());
    return library_ ? Kind::Library : Kind::Product;
}

void Convolver::enqueueDirect(const Tensors& tensors, const Address& weights, cudaStream_t stream) const {
    ConvolveKernel kernel = direct_;
    const FilterSteps& steps = kernel.weightSteps;
    const bool spansGroups = kernel.groupFilters.value == 1;
    const auto isAligned = [](int step) { return step % kWide == 0; };
    kernel.input = tensors.input.elements(spansGroups ? kernel.groupChannels * kernel.windows.channelStride : 0,
                                          keepsAlignment(kernel.windows));
    kernel.weights = weights.elements(spansGroups ? steps.group : steps.filter,
                                      (spansGroups || isAligned(steps.group)) && isAligned(steps.channel) &&
                                          std::all_of(std::begin(steps.taps), std::end(steps.taps), isAligned));
    kernel.output = tensors.output.elements();
    kernel.epilogue = tensors.epilogue;
    kernel.enqueue(stream);
}

}  // namespace gyre::cuda4dnn
