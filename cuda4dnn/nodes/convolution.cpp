// The node of Conv, ConvTranspose and their kin: it keeps their constants in the form that its method reads.

#include "cuda4dnn/nodes/makers.hpp"
#include "cuda4dnn/nodes/paths_taken.hpp"
#include "cuda4dnn/nodes/tuning.hpp"

#include <algorithm>
#include <cmath>

namespace gyre::cuda4dnn {
namespace {

using Kind = ConvolutionMethod::Kind;

enum Input : size_t { X, W };

/// Constant weights on the device, each filter multiplied by its scale.
class DeviceFilters final : public engine::PackedWeight {
public:
    struct Form {
        FilterLayout source;
        FilterLayout target;
        DataType type;
        /// Empty for none.
        std::vector<float> scales;
    };

    static std::shared_ptr<const DeviceFilters> of(const engine::Weight& weight, CudaDevice& device, const Form& form) {
        const std::string key = keyOf(form);
        const auto pack = [&](const Tensor& plain) {
            return std::make_shared<DeviceFilters>(plain, device, form, key);
        };
        const auto hash = static_cast<int64_t>(std::hash<std::string>()(key));
        auto shared = weight.packed<DeviceFilters>({.name = "filters", .parameters = {hash}, .device = &device}, pack);
        return shared->key_ == key ? shared : pack(weight.plain());
    }

    DeviceFilters(const Tensor& plain, CudaDevice& device, const Form& form, std::string key) : key_(std::move(key)) {
        const Shape& shape = form.source.shape;
        Tensor packed(DataType::Float32, {shape.total()});
        const std::vector<std::pair<int64_t, int64_t>> terms = termsOf(form);
        const float* const source = plain.data<float>();
        float* const target = packed.data<float>();
        for (int64_t filter = 0; filter < shape[0] * shape[1]; ++filter) {
            const auto startIn = [&](const FilterLayout& layout) {
                return filter / shape[1] * layout.strides[0] + filter % shape[1] * layout.strides[1];
            };
            const int64_t from = startIn(form.source), to = startIn(form.target);
            const float scale = form.scales.empty() ? 1 : form.scales[filter];
            for (const auto& [read, written] : terms) target[to + written] = source[from + read] * scale;
        }
        packed = packed.convertedTo(form.type);
        block_ = device.upload(packed.data(), packed.byteSize());
        bytes_ = packed.byteSize();
    }

    void* data() const { return block_.get(); }
    size_t byteSize() const override { return bytes_; }

private:
    /// All that decides the bytes, which is too much for a WeightFormat.
    static std::string keyOf(const Form& form) {
        std::string key =
            fmt::format("{}{}{}{}", form.type, form.source.shape, form.source.strides, form.target.strides);
        for (const float& scale : form.scales) key.append(reinterpret_cast<const char*>(&scale), sizeof(scale));
        return key;
    }

    /// The offsets of a filter's weights, in the source and in the target.
    static std::vector<std::pair<int64_t, int64_t>> termsOf(const Form& form) {
        std::vector<std::pair<int64_t, int64_t>> terms{{0, 0}};
        for (size_t axis = 2; axis < form.source.shape.size(); ++axis) {
            std::vector<std::pair<int64_t, int64_t>> spread;
            for (const auto& [read, written] : terms) {
                for (int64_t k = 0; k < form.source.shape[axis]; ++k) {
                    spread.emplace_back(read + k * form.source.strides[axis], written + k * form.target.strides[axis]);
                }
            }
            terms = std::move(spread);
        }
        return terms;
    }

    std::string key_;
    std::shared_ptr<void> block_;
    size_t bytes_ = 0;
};

class ConvolutionNode final : public CudaNode {
public:
    /// `scales` are those that were taken from the problem's epilogue, to be folded into the weights.
    ConvolutionNode(const Convolver::Problem& problem, std::vector<float> scales, const Site& site)
        : isHalf_(problem.operandType == DataType::Float16),
          epilogue_(site.device, problem.convolution.epilogue),
          convolver_(chooseConvolver(site.device, problem, epilogue_)),
          workspaceBytes_(convolver_.workspaceBytes()) {
        const work::Convolution& convolution = problem.convolution;
        const Kind method = convolver_.method().kind;
        if (!problem.weightsArrive) {
            filters_ = DeviceFilters::of(*site.in[W].weight, site.device,
                                         {FilterLayout::of(convolution), FilterLayout::preferred(convolution, method),
                                          convolver_.weightType(), std::move(scales)});
        }
        if (method == Kind::FusedLibrary) {
            std::vector<float> bias = convolution.epilogue.bias.numbers;
            bias.resize(static_cast<size_t>(convolution.y.shape[1]));
            fusedBias_ = {site.device, Tensor({std::ssize(bias)}, bias).convertedTo(problem.operandType)};
        }
        if (const TensorSpec& x = site.in[X]; !isFloat32Or16(x.type) && x.total() > 0) {
            convertInput_.emplace(x.shape, x.strides, x.strides);
            workspaceBytes_ += static_cast<size_t>(x.total()) * sizeof(float);
        }
    }

    std::string kernelName() const override {
        return taken_.describe(convolver_.method().kind, [&](Kind kind) { return nameOf(kind); });
    }

    size_t workspaceBytes() const override { return workspaceBytes_; }
    bool reads(size_t input) const override {
        return input == X || (input == W && !filters_) || epilogue_.reads(input);
    }
    bool takesHalf(size_t /*input*/) const override { return isHalf_; }
    bool givesHalf(size_t /*output*/) const override { return isHalf_; }
    bool mayLeaveHalfRange() const override { return !filters_; }
    bool roundsToHalf(size_t input) const override {
        return isHalf_ && (input == X || input == W) && convolver_.method().kind != Kind::Direct;
    }

private:
    std::string nameOf(Kind kind) const {
        if (kind == Kind::Direct) return "direct";
        const std::string_view precision = isHalf_ ? " float16" : "";
        if (kind == Kind::Product) return fmt::format("cuBLAS{}", precision);
        return fmt::format("cuDNN {}{}{}", convolver_.method().algorithm, kind == Kind::FusedLibrary ? " fused" : "",
                           precision);
    }

    void enqueue(const NodeArgs& args, CudaQueue& queue) override {
        Address input = args.in[X];
        if (convertInput_) {
            input = {Workspace::at(args.workspace, convolver_.workspaceBytes()), DataType::Float32};
            convertInput_->enqueue(args.in[X], input, queue.stream());
        }
        const Convolver::Tensors tensors{
            .input = input,
            .weights = filters_ ? Address(filters_->data(), convolver_.weightType()) : args.in[W],
            .output = args.out[0],
            .epilogue = epilogue_.bind([&](size_t index) { return Address(args.in[index]); }),
            .fusedBias = fusedBias_.constant().data,
            .workspace = args.workspace};
        taken_.add(convolver_.enqueue(tensors, queue));
    }

    bool isHalf_;
    Epilogue epilogue_;
    Convolver convolver_;
    size_t workspaceBytes_;
    std::shared_ptr<const DeviceFilters> filters_;
    DeviceOperand fusedBias_;
    /// From integers, which are dense.
    std::optional<Copier> convertInput_;
    PathsTaken<Kind> taken_;
};

}  // namespace

NodePtr nodeFor(const work::Convolution& convolution, const Site& site) {
    expectFloats(convolution.w);
    // Declines a window that is too large, before any arithmetic on it.
    windowsOver(convolution.x, convolution.y.shape, convolution.window, false);
    Convolver::Problem problem{
        .convolution = convolution, .operandType = site.operandType(), .weightsArrive = !site.in.isKnown(W)};
    // An infinite factor doesn't distribute over a sum.
    std::vector<float>& scales = problem.convolution.epilogue.scale.numbers;
    const bool folds = !problem.weightsArrive &&
                       std::all_of(scales.begin(), scales.end(), [](float scale) { return std::isfinite(scale); });
    std::vector<float> folded = folds ? std::exchange(scales, {}) : std::vector<float>();
    return std::make_shared<ConvolutionNode>(problem, std::move(folded), site);
}

}  // namespace gyre::cuda4dnn
