#pragma once

#include "layers/common/absorbed_epilogue.hpp"
#include "layers/common/packed_matrices.hpp"
#include "layers/linear/rounded_matrix.hpp"

namespace gyre::engine {

/// Y = alpha * A @ B + beta * C, for a batch of matrices with any strides. Gemm and MatMul differ only in how they
/// read their inputs as such a batch.
class ProductLayer : public Layer {
public:
    MemoryShapes getMemoryShapes(const Inputs& in) const final;
    bool absorb(const Inputs& in, const TensorSpec& out, const Follower& follower,
                std::vector<size_t>& internals) final;
    void finalize(const Inputs& in, const Outputs& out) final;
    void forward(const ForwardArgs& args) final;
    BackendChoice initCUDA(Device& device, const Inputs& in, const Outputs& out) final;
    std::string kernelName() const final;
    int64_t flops(const Inputs& in, const Outputs& out) const final;

protected:
    enum Input { A, B, C };

    using Steps = work::Product::Steps;

    struct BatchAxis {
        int64_t size;
        /// The strides of A and B.
        int64_t a;
        int64_t b;
    };

    struct Product {
        /// Y is dense: the batch, the rows, the columns, perhaps without axes of size 1.
        Shape output;
        bool outputHasColumns = true;
        std::vector<BatchAxis> batch{};
        int64_t rows = 1;
        int64_t depth = 1;
        int64_t columns = 1;
        Steps a{};
        Steps b{};
        /// Set where there is a C.
        std::optional<Steps> c{};
        float alpha = 1;
        float beta = 1;
    };

    /// Checks the shapes. `a` and `b` are the layouts in which forward will find A and B.
    virtual Product describe(const TensorSpec& a, const TensorSpec& b, const Inputs& in) const = 0;

private:
    struct Plan : Product {
        DataType type = DataType::Undefined;
        bool packsB = false;
        /// What the settings ask for. A B that can't be rounded stays float32 all the same.
        kernels::Storage storage = kernels::Storage::Float32;
        bool addsCAsBias = false;
        int64_t count = 1;
        /// Whether threads take whole products, rather than share each.
        bool dividesBatch = false;
        size_t scratchBytesEach = 0;
    };

    Plan plan(const Inputs& in) const;
    /// The offsets into A and B of one product of the batch.
    BatchAxis offsetsOf(int64_t index) const;
    void forwardFloat32(const ForwardArgs& args) const;
    /// Shares the threads out among the products of the batch, or gives them all to each product in turn.
    using ProductTask = FunctionRef<void(int64_t index, int worker, ThreadPool& pool)>;
    void forEachProduct(ThreadPool& pool, ProductTask multiply) const;
    void forwardFloat64(const ForwardArgs& args) const;
    template <typename T>
    void forwardInteger(const ForwardArgs& args) const;
    /// Y = beta * C
    template <typename T>
    void startFromC(const ForwardArgs& args) const;

    /// Makes the plan on first use.
    void settle(const Inputs& in);

    std::optional<Plan> plan_;
    AbsorbedEpilogue epilogue_;
    /// A known B of float32 is in one of these.
    std::shared_ptr<const PackedMatrices> packed_;
    std::shared_ptr<const RoundedMatrix> rounded_;
};

}  // namespace gyre::engine
