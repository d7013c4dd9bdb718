#include "core/registry.hpp"
#include "layers/common/generate.hpp"
#include "layers/reduction/operators.hpp"

#include <cmath>

namespace gyre::engine {
namespace {

/// Gaussian elimination with row pivoting, which uses the matrix up.
double determinant(double* matrix, int64_t size) {
    double product = 1;
    for (int64_t column = 0; column < size; ++column) {
        double* top = matrix + column * size;
        double* const end = matrix + size * size;
        double* pivot = top;
        for (double* row = top; row < end; row += size) {
            if (std::abs(row[column]) > std::abs(pivot[column]) || std::isnan(row[column])) pivot = row;
        }
        if (pivot != top) std::swap_ranges(top, top + size, pivot);
        product *= pivot != top ? -top[column] : top[column];
        if (top[column] == 0) continue;
        for (double* row = top + size; row < end; row += size) {
            const double factor = row[column] / top[column];
            for (int64_t k = column + 1; k < size; ++k) row[k] -= factor * top[k];
        }
    }
    return product;
}

/// The determinant of each matrix of X [..., size, size].
class DeterminantLayer final : public Layer {
public:
    MemoryShapes getMemoryShapes(const Inputs& in) const override {
        in.expectRankAtLeast(0, 2, "[..., size, size]");
        const Shape& shape = in[0].shape;
        const int64_t size = shape[shape.size() - 1];
        if (shape[shape.size() - 2] != size) failInput("X is {}, expected square matrices: [..., size, size]", shape);
        return {.outputs = {{in[0].type, Shape(shape.begin(), shape.end() - 2)}},
                .internals = {shape.total() > 0 ? size * size * sizeof(double) : 0}};
    }

    void forward(const ForwardArgs& args) override {
        const TensorView& x = args.in[0];
        const int64_t size = x.shape[x.rank() - 1];
        auto* matrix = static_cast<double*>(args.internals[0]);
        generate(args.out[0], [&](int64_t index) {
            convertElements(x.as<std::byte>() + index * size * size * sizeOf(x.type), x.type, matrix, DataType::Float64,
                            size * size);
            return determinant(matrix, size);
        });
    }
};

}  // namespace

void registerDeterminant(Registry& registry) {
    registry.add<DeterminantLayer>({.name = "Det", .inputs = "X", .since = 11});
}

}  // namespace gyre::engine
