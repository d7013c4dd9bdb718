// Gemm and MatMul, through cuBLAS.

#include "cuda4dnn/nodes/makers.hpp"

namespace gyre::cuda4dnn {
namespace {

using Steps2D = work::Product::Steps;

/// One distance between all neighbours of a batch, if there is one that isn't negative.
std::optional<int64_t> evenStride(const Shape& batch, const Strides& strides) {
    for (size_t axis = 1; axis < batch.size(); ++axis) {
        if (strides[axis - 1] != strides[axis] * batch[axis]) return std::nullopt;
    }
    const int64_t stride = batch.empty() ? 0 : strides[batch.size() - 1];
    return stride >= 0 ? std::optional(stride) : std::nullopt;
}

/// The distance between `count` runs of `length` elements, if each has no gaps and they ascend without overlap.
std::optional<int64_t> runStride(int64_t count, int64_t between, int64_t length, int64_t within) {
    if (length > 1 && within != 1) return std::nullopt;
    if (count == 1) return length;
    return between >= length ? std::optional(between) : std::nullopt;
}

/// A or B. cuBLAS reads it where it lies if it has the right type and a layout that cuBLAS knows, and otherwise a
/// dense copy in the workspace.
class Factor {
public:
    struct Layout {
        Shape batch;
        Strides batchStrides;
        int64_t rows;
        int64_t columns;
        Steps2D steps;
    };

    Factor(const Site& site, size_t input, const Layout& layout, Workspace& workspace)
        : input_(input), type_(site.operandType()) {
        if (const engine::Weight* weight = site.in[input].weight; weight != nullptr && site.in[input].isDense()) {
            constant_ = upload(site.device, *weight);
        }
        const std::optional<int64_t> batchStride = evenStride(layout.batch, layout.batchStrides);
        const auto byRows = runStride(layout.rows, layout.steps.row, layout.columns, layout.steps.column);
        const auto byColumns = runStride(layout.columns, layout.steps.column, layout.rows, layout.steps.row);
        if (batchStride && (byRows || byColumns)) {
            asItLies_ = BlasMatrix{nullptr, byRows ? *byRows : *byColumns, !byRows, *batchStride};
            if (constant_ || type_ == DataType::Float32) return;
        }

        const bool isShared = batchStride == 0;
        Shape shape = isShared ? Shape() : layout.batch;
        Strides strides = isShared ? Strides() : layout.batchStrides;
        shape.push_back(layout.rows);
        shape.push_back(layout.columns);
        strides.push_back(layout.steps.row);
        strides.push_back(layout.steps.column);
        const TensorSpec copy(type_, shape);
        expectWithinReach(copy);
        copier_.emplace(shape, strides, copy.strides);
        copyOffset_ = workspace.reserve(copy.byteSize());
        copied_ = {nullptr, layout.columns, false, isShared ? 0 : layout.rows * layout.columns};
    }

    bool reads(size_t input) const { return input == input_ && !constant_; }

    BlasMatrix prepare(const NodeArgs& args, cudaStream_t stream) const {
        const Address source = constant_ ? Address(constant_->data(), type_) : Address(args.in[input_]);
        const bool copies = !asItLies_ || source.type != type_;
        BlasMatrix matrix = copies ? copied_ : *asItLies_;
        matrix.data = copies ? Workspace::at(args.workspace, copyOffset_) : source.data;
        if (copies) copier_->enqueue(source, {matrix.data, type_}, stream);
        return matrix;
    }

private:
    std::shared_ptr<const engine::UploadedWeight> upload(CudaDevice& device, const engine::Weight& weight) const {
        if (type_ == weight.type()) return engine::UploadedWeight::of(weight, device);
        return weight.packed<engine::UploadedWeight>(
            {.name = "uploaded as float16", .device = &device}, [&](const Tensor& plain) {
                const Tensor halves = plain.convertedTo(type_);
                return std::make_shared<engine::UploadedWeight>(device.upload(halves.data(), halves.byteSize()),
                                                                halves.byteSize());
            });
    }

    size_t input_;
    DataType type_;
    std::shared_ptr<const engine::UploadedWeight> constant_;
    std::optional<BlasMatrix> asItLies_;
    std::optional<Copier> copier_;
    size_t copyOffset_ = 0;
    BlasMatrix copied_;
};

class ProductNode final : public CudaNode {
public:
    ProductNode(const work::Product& product, const Site& site)
        : a_(site, A, {product.batch, product.aBatchStrides, product.rows, product.depth, product.a}, workspace_),
          b_(site, B, {product.batch, product.bBatchStrides, product.depth, product.columns, product.b}, workspace_),
          epilogue_(site.device, product.epilogue),
          gemm_{.rows = product.rows,
                .columns = product.columns,
                .depth = product.depth,
                .batch = product.batch.total(),
                .halfOperands = site.operandType() == DataType::Float16,
                .cRowStride = product.columns,
                .cBatchStride = product.rows * product.columns,
                .alpha = product.alpha} {
        if (mayReadOutput(product.epilogue)) sumsOffset_ = workspace_.reserve(site.out[0].total(), DataType::Float32);
        if (!product.c) return;
        const TensorSpec y(DataType::Float32, {product.rows, product.columns});
        const engine::ElementStep steps[] = {{.activation = {engine::Activation::Kind::Affine, product.beta}},
                                             {.op = engine::ElementOp::Add}};
        addC_.emplace(steps, std::array{TensorSpec(y.type, y.shape, {product.c->row, product.c->column}), y}, y);
    }

    std::string kernelName() const override { return gemm_.halfOperands ? "cuBLAS float16" : "cuBLAS"; }
    size_t workspaceBytes() const override { return workspace_.bytes(); }
    bool reads(size_t input) const override {
        return a_.reads(input) || b_.reads(input) || (input == C && addC_) || epilogue_.reads(input);
    }
    bool takesHalf(size_t /*input*/) const override { return gemm_.halfOperands; }
    bool givesHalf(size_t /*output*/) const override { return gemm_.halfOperands; }
    /// A model's weights keep its activations in range, but a product of two activations is like a square.
    bool mayLeaveHalfRange() const override { return a_.reads(A) && b_.reads(B); }
    bool roundsToHalf(size_t input) const override { return gemm_.halfOperands && (input == A || input == B); }

private:
    enum Input { A, B, C };

    void enqueue(const NodeArgs& args, CudaQueue& queue) override {
        const Address output = args.out[0];
        const EpilogueOperands epilogue = epilogue_.bind([&](size_t input) { return Address(args.in[input]); });
        const Address sums =
            readsAt(epilogue, output) ? Address(Workspace::at(args.workspace, sumsOffset_), DataType::Float32) : output;
        gemm_.a = a_.prepare(args, queue.stream());
        gemm_.b = b_.prepare(args, queue.stream());
        gemm_.c = sums.data;
        gemm_.halfResult = sums.type == DataType::Float16;
        queue.blas().multiply(gemm_);
        if (addC_) addC_->enqueue(std::array{Address(args.in[C]), sums}, sums, queue.stream());
        finish(sums, epilogue, output, args.out[0].total(), gemm_.columns, queue.stream());
    }

    Workspace workspace_;
    Factor a_;
    Factor b_;
    Epilogue epilogue_;
    Gemm gemm_;
    size_t sumsOffset_ = 0;
    std::optional<Chain> addC_;
};

}  // namespace

NodePtr nodeFor(const work::Product& product, const Site& site) {
    expectFloats(site.in[0]);
    if (product.depth == 0) throw Declined{"the inner size is 0"};
    return std::make_shared<ProductNode>(product, site);
}

}  // namespace gyre::cuda4dnn
