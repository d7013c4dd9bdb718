#include "kernels/copy.hpp"
#include "kernels/gemm.hpp"
#include "kernels/gemm_tiles.hpp"
#include "kernels/simd.hpp"

namespace gyre::kernels {
namespace {

constexpr double kNanosecondsPerPackedFloat = 0.5;

/// The columns of a matrix that lie in one panel.
struct Piece {
    Shape shape;
    int64_t packedOffset;
    engine::Strides packedStrides;
    int64_t plainOffset;
    engine::Strides plainStrides;
};

void forEachPiece(const Matrix<float>& b, const Panels& layout, int64_t firstColumn,
                  engine::FunctionRef<void(const Piece&)> visit) {
    for (int64_t column = 0, count = 0; column < b.columns && b.rows > 0; column += count) {
        const int64_t panel = (firstColumn + column) / layout.width;
        const int64_t within = firstColumn + column - panel * layout.width;
        count = std::min(layout.width - within, b.columns - column);
        visit({{b.rows, count},
               panel * layout.panelStride + within,
               {layout.rowStrideOf(panel), 1},
               column * b.columnStride,
               {b.rowStride, b.columnStride}});
    }
}

Panels layoutOf(int64_t depth, int64_t columns, int64_t lanes, int64_t vectors) {
    const int64_t width = vectors * lanes;
    return {.depth = depth,
            .columns = columns,
            .paddedColumns = engine::roundUp(columns, lanes),
            .width = width,
            .panelStride = width * depth};
}

}  // namespace

Panels Panels::layoutFor(int64_t depth, int64_t columns) {
    // A dot product ends in a sum across lanes, which only a depth of several vectors repays.
    const int64_t lanes = vectorLanes();
    if (columns == 1 || (columns * 4 <= lanes && depth >= columns * lanes)) return layoutOf(depth, columns, 1, 1);
    return layoutOf(depth, columns, lanes, panelVectors(engine::ceilDiv(columns, lanes)));
}

Panels Panels::narrowLayoutFor(int64_t depth, int64_t columns) { return layoutOf(depth, columns, vectorLanes(), 1); }

void packColumns(const Matrix<float>& b, const Panels& layout, int64_t firstColumn, float* target) {
    if (firstColumn + b.columns == layout.columns && layout.paddedColumns != layout.columns) {
        const int64_t last = layout.count() - 1;
        const int64_t stride = layout.rowStrideOf(last);
        for (int64_t k = 0; k < layout.depth; ++k) {
            float* const row = target + last * layout.panelStride + k * stride;
            std::fill(row + layout.columnsOf(last), row + stride, 0.0f);
        }
    }
    forEachPiece(b, layout, firstColumn, [&](const Piece& piece) {
        const StridedCopy copy(sizeof(float), piece.shape, piece.plainStrides, piece.packedStrides);
        copy.run(b.data + piece.plainOffset, target + piece.packedOffset);
    });
}

void unpackColumns(const Panels& panels, int64_t firstColumn, const Matrix<float>& b, float* target) {
    forEachPiece(b, panels, firstColumn, [&](const Piece& piece) {
        const StridedCopy copy(sizeof(float), piece.shape, piece.packedStrides, piece.plainStrides);
        copy.run(panels.data + piece.packedOffset, target + piece.plainOffset);
    });
}

void packPanels(const Matrix<float>& b, const Panels& layout, float* target, engine::ThreadPool& pool) {
    const double nanoseconds = static_cast<double>(layout.panelStride) * kNanosecondsPerPackedFloat;
    pool.parallelFor(layout.count(), nanoseconds, [&](int64_t first, int64_t last, int) {
        const int64_t column = first * layout.width;
        const int64_t count = std::min(last * layout.width, b.columns) - column;
        packColumns({b.data + column * b.columnStride, b.rows, count, b.rowStride, b.columnStride}, layout, column,
                    target);
    });
}

Panels packPanels(const Matrix<float>& b, float* target, engine::ThreadPool& pool) {
    Panels panels = Panels::layoutFor(b.rows, b.columns);
    packPanels(b, panels, target, pool);
    panels.data = target;
    return panels;
}

}  // namespace gyre::kernels
