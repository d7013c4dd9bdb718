#include "kernels/gemm.hpp"
#include "kernels/gemm_tiles.hpp"
#include "kernels/simd.hpp"

#include <cstring>

namespace gyre::kernels {
namespace {

/// So many rows of a panel stay in the first cache while its columns are filled one after another.
constexpr int64_t kTransposedRows = 64;
constexpr double kNanosecondsPerPackedFloat = 0.5;

/// Calls move(offset in the panels, their stride, offset in b, its stride, count) for runs that cover b.
template <typename Move>
void forEachRun(const Matrix<float>& b, const Panels& layout, int64_t firstColumn, const Move& move) {
    for (int64_t column = 0; column < b.columns;) {
        const int64_t panel = (firstColumn + column) / layout.width;
        const int64_t within = firstColumn + column - panel * layout.width;
        const int64_t count = std::min(layout.width - within, b.columns - column);
        const int64_t stride = layout.rowStrideOf(panel);
        const int64_t packed = panel * layout.panelStride + within;
        const int64_t plain = column * b.columnStride;
        if (b.columnStride == 1 && count > 1) {
            for (int64_t k = 0; k < b.rows; ++k) move(packed + k * stride, 1, plain + k * b.rowStride, 1, count);
        } else {
            for (int64_t k = 0; k < b.rows; k += kTransposedRows) {
                for (int64_t j = 0; j < count; ++j) {
                    move(packed + k * stride + j, stride, plain + k * b.rowStride + j * b.columnStride, b.rowStride,
                         std::min(kTransposedRows, b.rows - k));
                }
            }
        }
        column += count;
    }
}

void copyRun(const float* source, int64_t sourceStride, float* target, int64_t targetStride, int64_t count) {
    if (sourceStride == 1 && targetStride == 1) {
        std::memcpy(target, source, static_cast<size_t>(count) * sizeof(float));
        return;
    }
#pragma GCC unroll 4
    for (int64_t k = 0; k < count; ++k) target[k * targetStride] = source[k * sourceStride];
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
    forEachRun(b, layout, firstColumn,
               [&](int64_t packed, int64_t packedStride, int64_t plain, int64_t stride, int64_t count) {
                   copyRun(b.data + plain, stride, target + packed, packedStride, count);
               });
}

void unpackColumns(const Panels& panels, int64_t firstColumn, const Matrix<float>& b, float* target) {
    forEachRun(b, panels, firstColumn,
               [&](int64_t packed, int64_t packedStride, int64_t plain, int64_t stride, int64_t count) {
                   copyRun(panels.data + packed, packedStride, target + plain, stride, count);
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
