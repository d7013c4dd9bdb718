#include "layers/reduction/contraction.hpp"

#include "core/memory.hpp"
#include "core/subnormals.hpp"
#include "kernels/copy.hpp"
#include "kernels/elementwise.hpp"
#include "kernels/gemm.hpp"
#include "kernels/reduce.hpp"

#include <algorithm>
#include <cstring>

namespace gyre::engine {
namespace {

using kernels::Matrix;
using Labels = Contraction::Labels;

constexpr size_t kLabelCount = 128;

/// Below this many multiplications each, a batch of matrices costs more in calls than in arithmetic.
constexpr int64_t kSmallestProduct = 512;

constexpr double kNanosecondsPerProduct = 0.03;

template <typename Predicate>
Labels filtered(Labels labels, const Predicate& keeps) {
    std::erase_if(labels, [&](char label) { return !keeps(label); });
    return labels;
}

bool lists(const Labels& labels, char label) { return labels.find(label) != Labels::npos; }

/// The one stride that walks all these axes in order, if there is one.
std::optional<int64_t> mergedStride(const TensorSpec& axes) {
    for (size_t axis = 1; axis < axes.rank(); ++axis) {
        if (axes.strides[axis - 1] != axes.strides[axis] * axes.shape[axis]) return std::nullopt;
    }
    return axes.rank() == 0 ? 1 : axes.strides[axes.rank() - 1];
}

/// The dense [batch, rows, columns] = left [batch, rows, depth] @ right [batch, depth, columns].
struct BatchedProduct {
    void operator()(const void* a, const void* b, void* result, void* scratch, ThreadPool& pool) const {
        // Signed integers are computed as unsigned ones, which have the same bits and wrap around.
        if (type == DataType::Float32) return run<float>(a, b, result, scratch, pool);
        if (type == DataType::Float64) return run<double>(a, b, result, scratch, pool);
        switch (sizeOf(type)) {
            case 1: return run<uint8_t>(a, b, result, scratch, pool);
            case 2: return run<uint16_t>(a, b, result, scratch, pool);
            case 4: return run<uint32_t>(a, b, result, scratch, pool);
            default: return run<uint64_t>(a, b, result, scratch, pool);
        }
    }

    template <typename T>
    void run(const void* a, const void* b, void* result, void* scratch, ThreadPool& pool) const {
        const double cost = kNanosecondsPerProduct * static_cast<double>(rows * depth) * static_cast<double>(columns);
        // Threads share out the batch if it is large enough, and otherwise each product.
        const bool byBatch = batch >= pool.threads();
        (byBatch ? pool : ThreadPool::serial()).parallelFor(batch, cost, [&](int64_t first, int64_t last, int worker) {
            for (int64_t k = first; k < last; ++k) {
                multiply(Matrix<T>{static_cast<const T*>(a) + k * left[0], rows, depth, left[1], left[2]},
                         Matrix<T>{static_cast<const T*>(b) + k * right[0], depth, columns, right[1], right[2]},
                         static_cast<T*>(result) + k * rows * columns,
                         static_cast<std::byte*>(scratch) + worker * workerBytes(),
                         byBatch ? ThreadPool::serial() : pool);
            }
        });
    }

    template <typename T>
    void multiply(const Matrix<T>& a, const Matrix<T>& b, T* result, void* scratch, ThreadPool& pool) const {
        if constexpr (std::is_same_v<T, float>) {
            const FlushSubnormals flush;
            kernels::gemm(a, b, {result, columns}, {}, scratch, pool);
        } else if constexpr (std::is_same_v<T, double>) {
            kernels::gemm(a, b, result, columns, pool);
        } else {
            for (int64_t row = 0; row < rows; ++row) {
                for (int64_t column = 0; column < columns; ++column) {
                    uint64_t sum = 0;
                    for (int64_t k = 0; k < depth; ++k) {
                        sum += uint64_t{a.data[row * a.rowStride + k * a.columnStride]} *
                               b.data[k * b.rowStride + column * b.columnStride];
                    }
                    *result++ = static_cast<T>(sum);
                }
            }
        }
    }

    int64_t workerBytes() const {
        return type == DataType::Float32
                   ? roundUp(static_cast<int64_t>(kernels::gemmScratchBytes(depth, columns)), kAlignment)
                   : 0;
    }

    DataType type;
    int64_t batch, rows, depth, columns;
    std::array<int64_t, 3> left, right;
};

}  // namespace

TensorSpec Contraction::Term::arranged(const Labels& order) const {
    TensorSpec result(spec.type, {});
    for (const char label : order) {
        const size_t axis = labels.find(label);
        result.shape.push_back(axis != Labels::npos ? spec.shape[axis] : 1);
        result.strides.push_back(axis != Labels::npos ? spec.strides[axis] : 0);
    }
    return result;
}

Contraction::Contraction(const Inputs& in, const std::vector<Labels>& inputLabels, const Labels& outputLabels)
    : sizes_(kLabelCount, 1), threads_(in.settings().threads) {
    std::vector<Term> terms;
    std::vector<size_t> lastUse(kLabelCount);
    for (size_t k = 0; k < in.size(); ++k) {
        terms.push_back(inputTerm(in, k, inputLabels[k]));
        for (const char label : terms.back().labels) lastUse[label] = k;
    }
    output_ = {in[0].type, shapeOf(outputLabels)};
    if (std::count(sizes_.begin(), sizes_.end(), 0) > 0) return;

    Term product = terms[0];
    for (size_t k = 1; k < terms.size(); ++k) {
        const Labels kept = filtered(product.labels + terms[k].labels,
                                     [&](char label) { return lastUse[label] > k || lists(outputLabels, label); });
        const Term left = sumAllBut(product, kept + terms[k].labels);
        product = contract(left, sumAllBut(terms[k], kept + left.labels), kept);
    }
    output_ = sumAllBut(product, outputLabels).arranged(outputLabels);
    isView_ = operations_.empty();
    // The last operation writes the output instead.
    if (!isView_) scratchBytes_ = operations_.back().result.position;
}

Contraction::Term Contraction::inputTerm(const Inputs& in, size_t index, const Labels& labels) {
    const TensorSpec& input = in[index];
    Term term{{}, {input.type, {}}, {true, static_cast<int64_t>(index)}};
    for (size_t axis = 0; axis < input.rank(); ++axis) {
        const char label = labels[axis];
        const int64_t size = input.shape[axis];
        const int64_t expected = size == 1 || sizes_[label] == 1 ? input.shape[labels.find(label)] : sizes_[label];
        if (size != expected || size != input.shape[labels.find(label)]) {
            failInput("{} is {}, but the equation ties its axis {} to one of another size", in.name(index), input.shape,
                      axis);
        }
        if (size == 1) continue;
        sizes_[label] = size;
        if (term.has(label)) {
            term.spec.strides[term.labels.find(label)] += input.strides[axis];  // a diagonal
        } else {
            term.labels += label;
            term.spec.shape.push_back(size);
            term.spec.strides.push_back(input.strides[axis]);
        }
    }
    return term;
}

Shape Contraction::shapeOf(const Labels& labels) const {
    Shape shape;
    for (const char label : labels) shape.push_back(sizes_[label]);
    return shape;
}

Contraction::Term Contraction::addOperation(Work work, const Term& left, const Term& right, size_t scratchBytes,
                                            const Labels& labels, const TensorSpec& result) {
    const auto reserve = [&](size_t bytes) {
        const Place place{false, scratchBytes_};
        scratchBytes_ = checkedAdd(scratchBytes_, roundUp(static_cast<int64_t>(bytes), kAlignment));
        return place;
    };
    operations_.push_back(
        {std::move(work), left.place, right.place, reserve(scratchBytes), reserve(result.byteSize())});
    return {labels, result, operations_.back().result};
}

Contraction::Term Contraction::denseCopy(const Term& term, const Labels& order) {
    const TensorSpec dense(term.spec.type, shapeOf(order));
    const auto work = [copy = kernels::StridedCopy(term.arranged(order), dense)](
                          const void* x, const void*, void* y, void*, ThreadPool& pool) { copy.run(x, y, pool); };
    return addOperation(work, term, term, 0, order, dense);
}

Contraction::Term Contraction::sumAllBut(Term term, const Labels& kept) {
    const Labels rest = filtered(term.labels, [&](char label) { return lists(kept, label); });
    if (rest == term.labels) return term;
    if (!term.spec.isCompact()) term = denseCopy(term, term.labels);
    kernels::AxisSet axes;
    for (size_t axis = 0; axis < term.labels.size(); ++axis) axes[axis] = !lists(kept, term.labels[axis]);
    const kernels::Reduction sum(term.spec, axes, {});
    const auto work = [sum](const void* x, const void*, void* y, void* scratch, ThreadPool& pool) {
        sum.run(x, y, scratch, pool);
    };
    return addOperation(work, term, term, sum.scratchBytes(), rest, kernels::reducedSpec(term.spec, axes, false));
}

Contraction::Term Contraction::contract(const Term& left, const Term& right, const Labels& kept) {
    const Labels batch = filtered(left.labels, [&](char label) { return right.has(label) && lists(kept, label); });
    const Labels depth = filtered(left.labels, [&](char label) { return !lists(kept, label); });
    const Labels rows = filtered(left.labels, [&](char label) { return !right.has(label); });
    const Labels columns = filtered(right.labels, [&](char label) { return !left.has(label); });
    const double work =
        static_cast<double>(shapeOf(rows + depth).total()) * static_cast<double>(shapeOf(columns).total());
    if (!depth.empty() && !rows.empty() && !columns.empty() && work >= kSmallestProduct) {
        return multiplyMatrices(left, right, batch, rows, depth, columns);
    }
    // The larger operand is read in its own order.
    const Labels order = right.spec.total() > left.spec.total() ? rows + right.labels : left.labels + columns;
    return sumAllBut(multiplyElements(left, right, order), kept);
}

Contraction::Term Contraction::multiplyElements(const Term& left, const Term& right, const Labels& order) {
    const TensorSpec product(left.spec.type, shapeOf(order));
    const TensorSpec operands[] = {left.arranged(order), right.arranged(order)};
    const auto work = [chain = kernels::ElementwiseChain({{kernels::ElementOp::Mul}}, operands, product)](
                          const void* a, const void* b, void* y, void*, ThreadPool& pool) {
        const void* const addresses[] = {a, b};
        chain.run(addresses, y, pool);
    };
    return addOperation(work, left, right, 0, order, product);
}

Contraction::Term Contraction::multiplyMatrices(Term left, Term right, const Labels& batch, const Labels& rows,
                                                const Labels& depth, const Labels& columns) {
    const auto asMatrices = [&](Term& term, const Labels& down, const Labels& across) {
        const auto strideOf = [&](const Labels& group) { return mergedStride(term.arranged(group)); };
        if (!strideOf(batch) || !strideOf(down) || !strideOf(across)) term = denseCopy(term, batch + down + across);
        return std::array{*strideOf(batch), *strideOf(down), *strideOf(across)};
    };
    const BatchedProduct product{left.spec.type,
                                 shapeOf(batch).total(),
                                 shapeOf(rows).total(),
                                 shapeOf(depth).total(),
                                 shapeOf(columns).total(),
                                 asMatrices(left, rows, depth),
                                 asMatrices(right, depth, columns)};
    const Labels order = batch + rows + columns;
    return addOperation(product, left, right, checkedMultiply(product.workerBytes(), threads_), order,
                        {product.type, shapeOf(order)});
}

void Contraction::run(const ForwardArgs& args) const {
    const auto address = [&](const Place& place) {
        return place.isInput ? args.in[place.position].data
                             : static_cast<std::byte*>(args.internals[0]) + place.position;
    };
    // Without operations, an input is empty.
    if (operations_.empty()) std::memset(args.out[0].data, 0, output_.byteSize());
    for (const Operation& operation : operations_) {
        void* result = &operation == &operations_.back() ? args.out[0].data : address(operation.result);
        operation.work(address(operation.left), address(operation.right), result, address(operation.scratch),
                       args.pool);
    }
}

}  // namespace gyre::engine
