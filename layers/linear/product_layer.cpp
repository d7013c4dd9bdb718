#include "layers/linear/product_layer.hpp"

#include "core/device.hpp"
#include "core/subnormals.hpp"
#include "kernels/strips/packing.hpp"

#include <cmath>

namespace gyre::engine {
namespace {

/// Roughly, for deciding whether threads are worth waking.
constexpr double kNanosecondsPerMultiplication = 0.03;
constexpr double kNanosecondsPerIntegerMultiplication = 0.6;
constexpr double kNanosecondsPerProduct = 100;
/// With so many products for each thread, whole ones share out evenly enough.
constexpr int64_t kProductsPerThread = 4;

}  // namespace

ProductLayer::Plan ProductLayer::plan(const Inputs& in) const {
    const bool packsB = in[A].type == DataType::Float32 && in.isKnown(B) && in[B].total() > 0;
    Plan result{describe(in[A], packsB ? TensorSpec(in[B].type, in[B].shape) : TensorSpec(in[B]), in), in[A].type,
                packsB};
    checkedTotal(result.output);

    // Products that share their B, and whose rows continue each other, are one product.
    std::erase_if(result.batch, [](const BatchAxis& axis) { return axis.size == 1; });
    for (; !result.batch.empty(); result.batch.pop_back()) {
        const BatchAxis& axis = result.batch.back();
        if (axis.b != 0 || (result.rows > 1 && axis.a != result.rows * result.a.row)) break;
        if (result.rows == 1) result.a.row = axis.a;
        result.rows *= axis.size;
    }
    for (const BatchAxis& axis : result.batch) result.count *= axis.size;
    if (result.depth == 1) result.a.column = 1;

    const int threads = in.settings().threads;
    result.dividesBatch =
        result.count >= threads && (result.count % threads == 0 || result.count >= threads * kProductsPerThread);
    result.addsCAsBias = result.type == DataType::Float32 && result.c && result.beta == 1 && in[C].isDense() &&
                         in[C].total() == result.columns && (result.c->column == 1 || result.columns == 1);
    if (result.type == DataType::Float32 && !packsB) {
        result.scratchBytesEach = kernels::gemmScratchBytes(result.depth, result.columns);
    }
    if (packsB && in[B].total() == result.depth * result.columns && in.settings().device == nullptr) {
        result.storage = kernels::narrowStorage(in.settings().weightPrecision, result.depth, result.columns);
    }
    if (result.storage != kernels::Storage::Float32) {
        result.scratchBytesEach =
            kernels::narrowGemmScratchBytes({nullptr, result.rows, result.depth, result.a.row, result.a.column});
    }
    return result;
}

MemoryShapes ProductLayer::getMemoryShapes(const Inputs& in) const {
    in.expectSameType(B, A);
    in.expectSameType(C, A);
    const Plan product = plan(in);
    const int64_t copies = product.dividesBatch ? in.settings().threads : 1;
    return {.outputs = {{product.type, product.output}},
            .internals = {static_cast<size_t>(checkedMultiply(static_cast<int64_t>(product.scratchBytesEach), copies))},
            .access = {Access::Strided, product.packsB ? Access::Packed : Access::Strided, Access::Strided},
            .inPlaceInputs = AbsorbedEpilogue::inPlaceInputs(in)};
}

void ProductLayer::settle(const Inputs& in) {
    if (plan_) return;
    plan_ = plan(in);
    if (plan_->addsCAsBias) epilogue_.addBias(C);
}

bool ProductLayer::absorb(const Inputs& in, const TensorSpec& out, const Follower& follower,
                          std::vector<size_t>& /*internals*/) {
    settle(in);
    // Any other C takes the residual's place, in Y's own memory.
    if (plan_->c && !plan_->addsCAsBias) return false;
    return epilogue_.absorb(in, out, plan_->outputHasColumns ? std::optional(out.rank() - 1) : std::nullopt, follower);
}

void ProductLayer::finalize(const Inputs& in, const Outputs& /*out*/) {
    settle(in);
    if (!plan_->packsB) return;
    if (plan_->storage != kernels::Storage::Float32) {
        const kernels::Matrix<float> layout{nullptr, plan_->depth, plan_->columns, plan_->b.row, plan_->b.column};
        rounded_ = RoundedMatrix::of(*in[B].weight, layout, plan_->storage);
        if (rounded_) return;
    }
    const int64_t size = plan_->depth * plan_->columns;
    packed_ = PackedMatrices::of(
        *in[B].weight, {plan_->depth, plan_->b.row, plan_->columns, plan_->b.column, in[B].total() / size, size});
}

ProductLayer::BatchAxis ProductLayer::offsetsOf(int64_t index) const {
    BatchAxis offsets{1, 0, 0};
    for (auto axis = plan_->batch.rbegin(); axis != plan_->batch.rend(); index /= axis->size, ++axis) {
        offsets.a += index % axis->size * axis->a;
        offsets.b += index % axis->size * axis->b;
    }
    return offsets;
}

void ProductLayer::forward(const ForwardArgs& args) {
    if (plan_->type == DataType::Float32) return forwardFloat32(args);
    if (plan_->type == DataType::Float64) return forwardFloat64(args);
    // Sums wrap around, so signed ones have the same bits as unsigned ones.
    sizeOf(plan_->type) == sizeof(uint32_t) ? forwardInteger<uint32_t>(args) : forwardInteger<uint64_t>(args);
}

template <typename T>
void ProductLayer::startFromC(const ForwardArgs& args) const {
    const Plan& product = *plan_;
    const T* const c = args.in[C].as<const T>();
    T* y = args.out[0].as<T>();
    for (int64_t row = 0; row < product.rows; ++row) {
        for (int64_t column = 0; column < product.columns; ++column) {
            *y++ = product.beta * c[row * product.c->row + column * product.c->column];
        }
    }
}

void ProductLayer::forwardFloat32(const ForwardArgs& args) const {
    const FlushSubnormals flush;
    const Plan& product = *plan_;
    const kernels::Result result{args.out[0].as<float>(), product.columns};
    kernels::Epilogue epilogue = epilogue_.bind(args.in, product.columns);
    epilogue.alpha = product.alpha;
    if (product.c && !product.addsCAsBias) {
        startFromC<float>(args);
        epilogue.residual = {result.data, result.stride};
    }
    const auto multiply = [&](int64_t index, int worker, ThreadPool& pool) {
        const BatchAxis offsets = offsetsOf(index);
        const kernels::Matrix<float> a{args.in[A].as<const float>() + offsets.a, product.rows, product.depth,
                                       product.a.row, product.a.column};
        const int64_t row = index * product.rows;
        if (packed_) {
            const int64_t matrix = offsets.b == 0 ? 0 : offsets.b / (product.depth * product.columns);
            return kernels::gemm(a, (*packed_)[matrix], result.from(row, 0), epilogue.from(row, 0), pool);
        }
        void* const scratch = static_cast<std::byte*>(args.internals[0]) + worker * product.scratchBytesEach;
        if (rounded_) {
            return kernels::gemm(a, rounded_->matrix(), result.from(row, 0), epilogue.from(row, 0), scratch, pool);
        }
        const kernels::Matrix<float> b{args.in[B].as<const float>() + offsets.b, product.depth, product.columns,
                                       product.b.row, product.b.column};
        kernels::gemm(a, b, result.from(row, 0), epilogue.from(row, 0), scratch, pool);
    };
    forEachProduct(args.pool, multiply);
}

void ProductLayer::forEachProduct(ThreadPool& pool, ProductTask multiply) const {
    const Plan& product = *plan_;
    if (product.count == 1 || !product.dividesBatch) {
        for (int64_t index = 0; index < product.count; ++index) multiply(index, 0, pool);
        return;
    }
    const double multiplications =
        static_cast<double>(product.rows * product.columns) * static_cast<double>(product.depth);
    pool.parallelFor(product.count, kNanosecondsPerProduct + multiplications * kNanosecondsPerMultiplication,
                     [&](int64_t first, int64_t last, int worker) {
                         for (int64_t index = first; index < last; ++index)
                             multiply(index, worker, ThreadPool::serial());
                     });
}

void ProductLayer::forwardFloat64(const ForwardArgs& args) const {
    const Plan& product = *plan_;
    if (product.c) startFromC<double>(args);
    forEachProduct(args.pool, [&](int64_t index, int /*worker*/, ThreadPool& pool) {
        const BatchAxis offsets = offsetsOf(index);
        kernels::gemm(
            {args.in[A].as<const double>() + offsets.a, product.rows, product.depth, product.a.row, product.a.column},
            {args.in[B].as<const double>() + offsets.b, product.depth, product.columns, product.b.row,
             product.b.column},
            args.out[0].as<double>() + index * product.rows * product.columns, product.columns, pool, product.alpha,
            product.c ? 1 : 0);
    });
}

template <typename T>
void ProductLayer::forwardInteger(const ForwardArgs& args) const {
    const Plan& product = *plan_;
    const auto alpha = static_cast<T>(static_cast<int64_t>(product.alpha));
    const auto beta = static_cast<T>(static_cast<int64_t>(product.beta));
    const auto multiplyRows = [&](int64_t first, int64_t last, int) {
        for (int64_t line = first; line < last; ++line) {
            const BatchAxis offsets = offsetsOf(line / product.rows);
            const int64_t row = line % product.rows;
            T* const y = args.out[0].as<T>() + line * product.columns;
            for (int64_t column = 0; column < product.columns; ++column) {
                y[column] =
                    product.c ? beta * args.in[C].as<const T>()[row * product.c->row + column * product.c->column] : 0;
            }
            for (int64_t k = 0; k < product.depth; ++k) {
                const T factor =
                    alpha * args.in[A].as<const T>()[offsets.a + row * product.a.row + k * product.a.column];
                const T* const b = args.in[B].as<const T>() + offsets.b + k * product.b.row;
                for (int64_t column = 0; column < product.columns; ++column)
                    y[column] += factor * b[column * product.b.column];
            }
        }
    };
    const auto multiplications = static_cast<double>(product.depth * product.columns);
    args.pool.parallelFor(product.count * product.rows, multiplications * kNanosecondsPerIntegerMultiplication,
                          multiplyRows);
}

BackendChoice ProductLayer::initCUDA(Device& device, const Inputs& in, const Outputs& out) {
    settle(in);
    work::Product product{.rows = plan_->rows,
                          .depth = plan_->depth,
                          .columns = plan_->columns,
                          .a = plan_->a,
                          .b = plan_->b,
                          .c = plan_->addsCAsBias ? std::nullopt : plan_->c,
                          .alpha = plan_->alpha,
                          .beta = plan_->beta,
                          .epilogue = epilogue_.describe(in, plan_->columns)};
    for (const BatchAxis& axis : plan_->batch) {
        product.batch.push_back(axis.size);
        product.aBatchStrides.push_back(axis.a);
        product.bBatchStrides.push_back(axis.b);
    }
    return device.makeNode(product, in, out);
}

std::string ProductLayer::kernelName() const {
    if (rounded_) return plan_->storage == kernels::Storage::Float16 ? "float16 weights" : "8-bit weights";
    if (plan_->type == DataType::Float32) return packed_ ? "packed" : "run-time B";
    return plan_->type == DataType::Float64 ? "float64" : "integer";
}

int64_t ProductLayer::flops(const Inputs& /*in*/, const Outputs& out) const {
    return clampedCount(2 * static_cast<double>(out[0].total()) * static_cast<double>(plan_->depth));
}

}  // namespace gyre::engine
