// com.microsoft's MatMulNBits: Y = A @ W + bias, where each column of W is integers of 2, 4 or 8 bits, with a scale and
// a zero point for each block of its depth.

#include "core/axes.hpp"
#include "core/memory.hpp"
#include "core/registry.hpp"
#include "core/subnormals.hpp"
#include "kernels/strips/gemm.hpp"
#include "kernels/strips/packing.hpp"
#include "layers/common/absorbed_epilogue.hpp"
#include "layers/linear/operators.hpp"

#include <algorithm>
#include <bit>
#include <functional>

namespace gyre::engine {
namespace {

using kernels::kStripColumns;

enum Input { A, B, Scales, ZeroPoints, Groups, Bias };

/// The inputs that make up W. Each is packed by itself.
constexpr std::array kParts{B, Scales, ZeroPoints};

/// How W lies in the inputs, and how in the strips.
class BlockLayout {
public:
    BlockLayout() = default;
    BlockLayout(int64_t bits, int64_t depth, int64_t columns, int64_t blockSize)
        : matrix_{bits, roundUp(depth, blockSize), columns}, blockSize_(blockSize) {}

    /// Takes g_idx, which puts each k in any block. The strips get the depth sorted by block, in runs of the block
    /// size.
    void regroup(std::span<const int64_t> blockOfEach) {
        std::vector<std::vector<int64_t>> members(static_cast<size_t>(givenBlocks()));
        bool isUsual = true;
        for (int64_t k = 0; k < std::ssize(blockOfEach); ++k) {
            const int64_t block = blockOfEach[k];
            if (block < 0 || block >= givenBlocks()) {
                failInput("g_idx[{}] is {}, expected a block from 0 to {}", k, block, givenBlocks() - 1);
            }
            members[block].push_back(k);
            isUsual = isUsual && block == k / blockSize_;
        }
        for (int64_t block = 0; block < givenBlocks() && !isUsual; ++block) {
            order_.insert(order_.end(), members[block].begin(), members[block].end());
            order_.resize(static_cast<size_t>(roundUp(std::ssize(order_), blockSize_)), -1);
            sourceBlocks_.resize(order_.size() / static_cast<size_t>(blockSize_), block);
        }
    }

    /// For each depth of the strips, the k of A that it meets, or -1 for none. Empty where they are in order.
    const std::vector<int64_t>& order() const { return order_; }
    int64_t givenBlocks() const { return matrix_.depth / blockSize_; }
    int64_t zeroPointBytes() const { return ceilDiv(givenBlocks() * matrix_.bits, 8); }

    size_t packedBytes(Input part, DataType type) const {
        const int64_t each = part == B ? stride() : blocks() * kStripColumns * static_cast<int64_t>(sizeOf(type));
        return static_cast<size_t>(checkedMultiply(kernels::stripsOf(matrix_.columns), each));
    }

    void pack(Input part, const TensorView& source, void* target) const {
        if (part == B) return kernels::packBits(matrix_, source.as<const uint8_t>(), order_, target);
        std::fill_n(static_cast<std::byte*>(target), packedBytes(part, source.type), std::byte{});
        forEachBlock([&](int64_t place, int64_t column, int64_t block) {
            if (source.type == DataType::Float32) {
                static_cast<float*>(target)[place] = source.as<const float>()[column * givenBlocks() + block];
            } else {
                static_cast<uint8_t*>(target)[place] =
                    kernels::bitsAt(source.as<const uint8_t>() + column * zeroPointBytes(), matrix_.bits, block);
            }
        });
    }

    bool canUnpack(Input part) const { return part != ZeroPoints && order_.empty(); }
    void unpack(Input part, const void* packed, Tensor& plain) const {
        if (part == B) return kernels::unpackBits(matrix_, packed, plain.data<uint8_t>());
        float* const scales = plain.data<float>();
        forEachBlock([&](int64_t place, int64_t column, int64_t block) {
            scales[column * givenBlocks() + block] = static_cast<const float*>(packed)[place];
        });
    }

    WeightFormat format(Input part) const {
        const std::string_view orderBytes(reinterpret_cast<const char*>(order_.data()),
                                          order_.size() * sizeof(int64_t));
        const std::string_view blockBytes(reinterpret_cast<const char*>(sourceBlocks_.data()),
                                          sourceBlocks_.size() * sizeof(int64_t));
        const std::hash<std::string_view> hash;
        return {"block-quantised strips",
                {part, matrix_.bits, matrix_.depth, matrix_.columns, blockSize_, static_cast<int64_t>(hash(orderBytes)),
                 static_cast<int64_t>(hash(blockBytes))}};
    }

    /// From the packed parts, in the order of kParts.
    kernels::Strips strips(const std::array<const void*, 3>& parts, DataType zeroPointType) const {
        const bool areReal = zeroPointType == DataType::Float32;
        return {.data = parts[0],
                .stride = stride(),
                .storage = matrix_.storage(),
                .blockDepth = blockSize_,
                .blocks = blocks(),
                .scales = static_cast<const float*>(parts[1]),
                .wholeZeroPoints = areReal ? nullptr : static_cast<const uint8_t*>(parts[2]),
                .realZeroPoints = areReal ? static_cast<const float*>(parts[2]) : nullptr,
                .zeroPoint = static_cast<float>(1 << (matrix_.bits - 1))};
    }

private:
    int64_t blocks() const { return order_.empty() ? givenBlocks() : std::ssize(sourceBlocks_); }
    int64_t stride() const { return kernels::stripStride(matrix_.storage(), blocks() * blockSize_); }

    /// Calls visit(place among the packed parameters, column, block in the inputs) for each block of each column.
    template <typename Visit>
    void forEachBlock(const Visit& visit) const {
        const int64_t count = blocks();
        for (int64_t column = 0; column < matrix_.columns; ++column) {
            const int64_t first = column / kStripColumns * count * kStripColumns + column % kStripColumns;
            for (int64_t block = 0; block < count; ++block) {
                visit(first + block * kStripColumns, column, order_.empty() ? block : sourceBlocks_[block]);
            }
        }
    }

    kernels::BitMatrix matrix_;
    int64_t blockSize_ = 1;
    std::vector<int64_t> order_;
    std::vector<int64_t> sourceBlocks_;
};

class PackedPart final : public PackedWeight {
public:
    PackedPart(const Tensor& plain, BlockLayout layout, Input part)
        : layout_(std::move(layout)),
          part_(part),
          bytes_(layout_.packedBytes(part, plain.type())),
          memory_(allocateBytes(bytes_)) {
        layout_.pack(part, TensorView(plain), memory_.get());
    }

    const void* data() const { return memory_.get(); }

    size_t byteSize() const override { return bytes_; }
    bool canUnpack() const override { return layout_.canUnpack(part_); }
    void unpack(Tensor& plain) const override { layout_.unpack(part_, data(), plain); }

private:
    BlockLayout layout_;
    Input part_;
    size_t bytes_;
    std::shared_ptr<void> memory_;
};

class MatMulNBitsLayer final : public Layer {
public:
    explicit MatMulNBitsLayer(NodeReader& node)
        : depth_(readSize(node, "K")),
          columns_(readSize(node, "N")),
          blockSize_(readSize(node, "block_size")),
          bits_(node.integer("bits", 4)),
          accuracyLevel_(node.integer("accuracy_level", 0)),
          inputCount_(node.inputCount()) {
        if (bits_ != 2 && bits_ != 4 && bits_ != 8) failUnsupported("bits is {}, expected 2, 4 or 8", bits_);
        if (blockSize_ < kernels::kDepthStep || !std::has_single_bit(static_cast<uint64_t>(blockSize_))) {
            failModel("block_size is {}, expected a power of 2 from {} up", blockSize_, kernels::kDepthStep);
        }
        if (accuracyLevel_ < 0 || accuracyLevel_ > kInt8Level) {
            failModel("accuracy_level is {}, expected 0 to {}", accuracyLevel_, kInt8Level);
        }
        if (const int64_t form = node.integer("weight_prepacked", 0); form != 0) {
            failUnsupported("weight_prepacked is {}, expected 0: B is packed for one of ONNX Runtime's GPU kernels",
                            form);
        }
        if (node.hasInput(Bias)) epilogue_.addBias(Bias);
    }

    MemoryShapes getMemoryShapes(const Inputs& in) const override {
        in.expectRankAtLeast(A, 1, "[..., K]");
        in.expectType(A, typeSet(DataType::Float32));
        Shape shape = in[A].shape;
        if (shape[shape.size() - 1] != depth_) failInput("A is {}, expected [..., K] with K = {}", shape, depth_);
        shape[shape.size() - 1] = columns_;
        in.expectSameType(Bias, A);
        if (in.has(Bias)) in.expect(Bias, {columns_}, "[N]");

        MemoryShapes shapes{.outputs = {{DataType::Float32, shape}},
                            .internals = std::vector<size_t>(FirstPart + kParts.size()),
                            .access = {Access::Dense, Access::None, Access::None, Access::None, Access::None},
                            .inPlaceInputs = AbsorbedEpilogue::inPlaceInputs(in)};
        shapes.access.resize(in.size(), Access::Dense);
        if (isOmitted(in)) {
            shapes.internals[Rows] = static_cast<size_t>(columns_) * sizeof(float);
            return shapes;
        }
        const BlockLayout layout = checkedLayout(in);
        const kernels::Matrix<float> a = rowsOf(in, layout);
        shapes.internals[Product] = kernels::narrowGemmScratchBytes(a);
        if (!layout.order().empty()) shapes.internals[Rows] = TensorSpec(in[A].type, {a.rows, a.columns}).byteSize();
        for (size_t index = 0; index < kParts.size(); ++index) {
            const Input part = kParts[index];
            if (!in.has(part)) continue;
            shapes.access[part] = in.isKnown(part) ? Access::Packed : Access::Dense;
            if (!in.isKnown(part)) shapes.internals[FirstPart + index] = layout.packedBytes(part, in[part].type);
        }
        return shapes;
    }

    bool absorb(const Inputs& in, const TensorSpec& out, const Follower& follower,
                std::vector<size_t>& /*internals*/) override {
        return epilogue_.absorb(in, out, out.rank() - 1, follower);
    }

    void finalize(const Inputs& in, const Outputs& /*out*/) override {
        if (isOmitted(in)) return;
        layout_ = checkedLayout(in);
        for (size_t index = 0; index < kParts.size(); ++index) {
            const Input part = kParts[index];
            if (!has(in, part) || !in.isKnown(part)) continue;
            packed_[index] = in[part].weight->packed<PackedPart>(layout_.format(part), [&](const Tensor& plain) {
                return std::make_shared<PackedPart>(plain, layout_, part);
            });
        }
        // Where the level allows it, A is rounded to 8 bits only if ONNX Runtime does so too, so that the two agree.
        constexpr int64_t kLargestRoundedBlock = 256;
        const bool hasRealZeroPoints = has(in, ZeroPoints) && in[ZeroPoints].type == DataType::Float32;
        const bool mayRound = blockSize_ <= kLargestRoundedBlock && !has(in, Groups) && !hasRealZeroPoints;
        if (accuracyLevel_ == kInt8Level && mayRound) inputBits_ = 8;
    }

    void forward(const ForwardArgs& args) override {
        const auto& [in, out, internals, pool] = args;
        const FlushSubnormals flush;
        const kernels::Result result{out[0].as<float>(), columns_};
        const kernels::Epilogue epilogue = epilogue_.bind(in, columns_);
        auto* const ownRows = static_cast<float*>(internals[Rows]);
        if (isOmitted(in)) {
            std::fill_n(ownRows, columns_, 0.0F);
            return kernels::applyEpilogue(epilogue, {ownRows, 0}, result, out[0].total() / columns_, columns_);
        }

        std::array<const void*, kParts.size()> parts{};
        for (size_t index = 0; index < kParts.size(); ++index) {
            if (!has(in, kParts[index])) continue;
            if (!packed_[index]) layout_.pack(kParts[index], in[kParts[index]], internals[FirstPart + index]);
            parts[index] = packed_[index] ? packed_[index]->data() : internals[FirstPart + index];
        }
        kernels::Matrix<float> a = rowsOf(in, layout_);
        if (!layout_.order().empty()) {
            float* target = ownRows;
            for (int64_t row = 0; row < a.rows; ++row) {
                for (const int64_t k : layout_.order()) *target++ = k < 0 ? 0 : a.data[row * depth_ + k];
            }
            a.data = ownRows;
        }
        const kernels::NarrowMatrix b{layout_.strips(parts, in[ZeroPoints].type), columns_, inputBits_};
        kernels::gemm(a, b, result, epilogue, internals[Product], pool);
    }

    AxisMap describeAxes(const Inputs& in, const Outputs& out) const override {
        return keptAxes(mixedAt(in[A].rank(), in[A].rank() - 1), out);
    }

    std::string kernelName() const override {
        return fmt::format("{}-bit weights{}", bits_, inputBits_ == 8 ? ", 8-bit inputs" : "");
    }

    int64_t flops(const Inputs& /*in*/, const Outputs& out) const override {
        return clampedCount(2 * static_cast<double>(out[0].total()) * static_cast<double>(depth_));
    }

private:
    /// Rows holds A in the order of the strips, or one row of zeros for an omitted B.
    enum Internal { Product, Rows, FirstPart };

    /// The accuracy_level that allows A to be rounded to 8 bits.
    static constexpr int64_t kInt8Level = 4;

    static int64_t readSize(NodeReader& node, std::string_view name) {
        constexpr int64_t kLargest = int64_t{1} << 30;
        const auto size = node.required<int64_t>(name);
        if (size < 1 || size > kLargest) failModel("{} is {}, expected 1 to {}", name, size, kLargest);
        return size;
    }

    /// An empty B stands for zeros.
    static bool isOmitted(const Inputs& in) { return in[B].total() == 0; }

    /// The followers' inputs come after the node's own, so they may lie where an optional one would.
    bool has(const Inputs& in, Input input) const { return static_cast<size_t>(input) < inputCount_ && in.has(input); }

    /// Exporters differ in whether they flatten the parts, so only their sizes are checked.
    BlockLayout checkedLayout(const Inputs& in) const {
        BlockLayout layout(bits_, depth_, columns_, blockSize_);
        const int64_t blocks = layout.givenBlocks();
        const auto expectSize = [&](Input input, const Shape& shape, std::string_view meaning) {
            if (in[input].total() != checkedTotal(shape)) in.expect(input, shape, meaning);
        };
        in.expectType(B, typeSet(DataType::UInt8));
        expectSize(B, {columns_, blocks, blockSize_ * bits_ / 8}, "[N, blocks, block_size * bits / 8]");
        in.expectSameType(Scales, A);
        expectSize(Scales, {columns_, blocks}, "[N, blocks]");
        if (has(in, ZeroPoints) && in[ZeroPoints].type == DataType::UInt8) {
            expectSize(ZeroPoints, {columns_, layout.zeroPointBytes()}, "[N, ceil(blocks * bits / 8)]");
        } else if (has(in, ZeroPoints)) {
            in.expectType(ZeroPoints, typeSet(DataType::UInt8, DataType::Float32));
            expectSize(ZeroPoints, {columns_, blocks}, "[N, blocks]");
        }
        if (has(in, Groups)) {
            in.expectType(Groups, typeSet(DataType::Int32));
            if (in[Groups].total() != blocks * blockSize_) expectSize(Groups, {depth_}, "[K]");
            layout.regroup(std::span<const int64_t>(in.ints(Groups)).first(static_cast<size_t>(depth_)));
        }
        return layout;
    }

    kernels::Matrix<float> rowsOf(const Inputs& in, const BlockLayout& layout) const {
        return {in[A].as<const float>(), in[A].total() / depth_,
                layout.order().empty() ? depth_ : std::ssize(layout.order())};
    }

    int64_t depth_;
    int64_t columns_;
    int64_t blockSize_;
    int64_t bits_;
    int64_t accuracyLevel_;
    size_t inputCount_;

    AbsorbedEpilogue epilogue_;
    BlockLayout layout_;
    std::array<std::shared_ptr<const PackedPart>, kParts.size()> packed_;
    int inputBits_ = 24;
};

}  // namespace

void registerMatMulNBits(Registry& registry) {
    registry.add<MatMulNBitsLayer>({.name = "MatMulNBits",
                                    .inputs = "A B scales zero_points? g_idx? bias?",
                                    .types = typeSet(DataType::Float16, DataType::Float32),
                                    .domain = kMicrosoftDomain});
}

}  // namespace gyre::engine
