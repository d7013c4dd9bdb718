#include "core/axes.hpp"
#include "core/registry.hpp"
#include "layers/families.hpp"
#include "layers/linear/operators.hpp"
#include "layers/linear/product_layer.hpp"

#include <cmath>

namespace gyre::engine {
namespace {

/// The stride of the axis that is `distance` from the end, or 0 where the tensor is broadcast along it.
int64_t broadcastStride(const TensorSpec& spec, size_t distance) {
    const size_t rank = spec.rank();
    return distance > rank || spec.shape[rank - distance] == 1 ? 0 : spec.strides[rank - distance];
}

/// Y = alpha * A @ B + beta * C, where A and B may be given transposed and C is broadcast.
class GemmLayer final : public ProductLayer {
public:
    explicit GemmLayer(NodeReader& node)
        : alpha_(node.number("alpha", 1)),
          beta_(node.number("beta", 1)),
          transposesA_(node.integer("transA", 0) != 0),
          transposesB_(node.integer("transB", 0) != 0),
          hasC_(node.hasInput(C)) {}

    AxisMap describeAxes(const Inputs& in, const Outputs& /*out*/) const override {
        constexpr int64_t kDepth = 2;
        return {.inputs = {transposesA_ ? Labels{kDepth, 0} : Labels{0, kDepth},
                           transposesB_ ? Labels{1, kDepth} : Labels{kDepth, 1}, broadcastLabels(in[C].rank(), 2)},
                .outputs = {{0, 1}}};
    }

private:
    Product describe(const TensorSpec& a, const TensorSpec& b, const Inputs& in) const override {
        in.expectRank(A, 2, transposesA_ ? "[K, M]" : "[M, K]");
        in.expectRank(B, 2, transposesB_ ? "[N, K]" : "[K, N]");
        const size_t rowAxis = transposesA_ ? 1 : 0;
        const size_t depthAxis = transposesB_ ? 1 : 0;
        const int64_t rows = a.shape[rowAxis];
        const int64_t depth = a.shape[1 - rowAxis];
        const int64_t columns = b.shape[1 - depthAxis];
        in.expect(B, transposesB_ ? Shape{columns, depth} : Shape{depth, columns}, transposesB_ ? "[N, K]" : "[K, N]");
        if (contains(kIntegers, a.type) && !(isWhole(alpha_) && isWhole(beta_))) {
            failUnsupported("alpha is {} and beta is {}, expected whole numbers for {}", alpha_, beta_, a.type);
        }

        Product product{.output = {rows, columns},
                        .rows = rows,
                        .depth = depth,
                        .columns = columns,
                        .a = {a.strides[rowAxis], a.strides[1 - rowAxis]},
                        .b = {b.strides[depthAxis], b.strides[1 - depthAxis]},
                        .alpha = alpha_,
                        .beta = beta_};
        if (!hasC_) return product;
        const TensorSpec& c = in[C];
        const auto fits = [&](size_t distance, int64_t size) {
            return distance > c.rank() || c.shape[c.rank() - distance] == 1 || c.shape[c.rank() - distance] == size;
        };
        if (c.rank() > 2 || !fits(2, rows) || !fits(1, columns)) {
            failInput("C is {}, expected a shape that broadcasts to [M, N] = {}", c.shape, product.output);
        }
        if (beta_ != 0) product.c = {broadcastStride(c, 2), broadcastStride(c, 1)};
        return product;
    }

    static bool isWhole(float value) { return std::abs(value) < 0x1p62f && value == std::trunc(value); }

    float alpha_;
    float beta_;
    bool transposesA_;
    bool transposesB_;
    bool hasC_;
};

/// NumPy's matmul: the leading axes are broadcast, and a vector stands for one row of A or one column of B.
class MatMulLayer final : public ProductLayer {
public:
    AxisMap describeAxes(const Inputs& in, const Outputs& out) const override {
        const auto [left, right] = matMulLabels(in[A].rank(), in[B].rank(), out[0].rank());
        return {.inputs = {left, right}, .outputs = {countedLabels(out[0].rank())}};
    }

private:
    Product describe(const TensorSpec& a, const TensorSpec& b, const Inputs& in) const override {
        in.expectRankAtLeast(A, 1);
        in.expectRankAtLeast(B, 1);
        const size_t depthAxis = b.rank() == 1 ? 0 : b.rank() - 2;
        const int64_t depth = a.shape[a.rank() - 1];
        if (b.shape[depthAxis] != depth) {
            failInput("A is {} and B is {}: B has {} rows, expected A's {} columns", a.shape, b.shape,
                      b.shape[depthAxis], depth);
        }
        const auto batchOf = [](const Shape& shape) {
            return Shape(shape.begin(), shape.end() - std::min<size_t>(2, shape.size()));
        };
        Product product{.output = broadcastShapes(batchOf(a.shape), batchOf(b.shape)),
                        .outputHasColumns = b.rank() > 1,
                        .depth = depth,
                        .a = {broadcastStride(a, 2), a.strides[a.rank() - 1]},
                        .b = {b.strides[depthAxis], b.rank() > 1 ? b.strides[b.rank() - 1] : 1}};
        for (size_t axis = 0; axis < product.output.size(); ++axis) {
            const size_t distance = product.output.size() - axis + 2;
            product.batch.push_back({product.output[axis], broadcastStride(a, distance), broadcastStride(b, distance)});
        }
        if (a.rank() > 1) product.output.push_back(product.rows = a.shape[a.rank() - 2]);
        if (b.rank() > 1) product.output.push_back(product.columns = b.shape[b.rank() - 1]);
        return product;
    }
};

}  // namespace

void registerLinearLayers(Registry& registry) {
    constexpr TypeSet kTypes = kFloats | kIndices | typeSet(DataType::UInt32, DataType::UInt64);
    registry.add<GemmLayer>({.name = "Gemm", .inputs = "A B C?", .types = kTypes});
    registry.add<MatMulLayer>({.name = "MatMul", .inputs = "A B", .types = kTypes});
    registerMatMulNBits(registry);
}

}  // namespace gyre::engine
