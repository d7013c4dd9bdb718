#include "core/registry.hpp"
#include "core/subgraph_runner.hpp"
#include "layers/control/operators.hpp"

#include <cstring>
#include <limits>

namespace gyre::engine {
namespace {

/// Tensors of one shape, stacked along a new first axis whose size isn't known beforehand.
class Stack {
public:
    /// Makes this a stack of bytes, to which each push adds a whole vector of them.
    void holdBytes() {
        holdsBytes_ = true;
        item_ = TensorSpec(DataType::UInt8, {});
    }

    void push(const Tensor& item, const DynamicArgs& args) {
        if (!holdsBytes_ && count_ == 0) item_ = TensorSpec(item.type(), item.shape());
        if (item.type() != item_.type || (!holdsBytes_ && item.shape() != item_.shape)) {
            failInput("a scan output is {} in iteration {}, but was {} in the first", toString(item), count_, item_);
        }
        const int64_t added = holdsBytes_ ? item.total() : 1;
        if (count_ + added > capacity_) {
            capacity_ = std::max(count_ + added, 2 * capacity_);
            storage_ = resized(capacity_, args);
        }
        std::memcpy(static_cast<char*>(storage_.data()) + usedBytes(), item.data(), item.byteSize());
        count_ += added;
    }

    /// What the items would have been, for a stack that stays empty.
    void describeItems(const TensorSpec& item) {
        if (!holdsBytes_) item_ = item.present() ? item : TensorSpec(DataType::Float32, {});
    }

    Tensor finish(const DynamicArgs& args) const {
        return count_ > 0 && count_ == capacity_ ? storage_ : resized(count_, args);
    }

private:
    size_t usedBytes() const { return static_cast<size_t>(count_) * item_.byteSize(); }

    Tensor resized(int64_t items, const DynamicArgs& args) const {
        Shape shape{items};
        for (const int64_t size : item_.shape) shape.push_back(size);
        Tensor result = args.allocate(item_.type, shape);
        if (count_ > 0) std::memcpy(result.data(), storage_.data(), usedBytes());
        return result;
    }

    TensorSpec item_;
    Tensor storage_;
    int64_t count_ = 0;
    int64_t capacity_ = 0;
    bool holdsBytes_ = false;
};

/// for (i = 0; i < M && cond; ++i) (cond, carried..., scanned...) = body(i, cond, carried...)
///
/// In the internal form, the last `lists` scan outputs are packed sequences (see sequences.cpp), which are joined end
/// to end. That builds a list of tensors of any shapes in linear time.
class LoopLayer final : public LayerWithoutForward {
public:
    LoopLayer(NodeReader& node, bool isInternal)
        : carriedCount_(std::max<size_t>(node.inputCount(), Carried) - Carried),
          listCount_(isInternal ? node.required<int64_t>("lists") : 0) {
        const auto body = node.required<SubgraphRef>("body");
        const size_t leastOutputs = 1 + std::max(carriedCount_, node.outputCount());
        if (body.inputCount != Carried + carriedCount_ || body.outputCount < leastOutputs) {
            failModel("the body has {} inputs and {} outputs, expected {} and {}", body.inputCount, body.outputCount,
                      Carried + carriedCount_, leastOutputs);
        }
        if (!node.hasInput(M) && !node.hasInput(Cond)) failModel("with neither M nor cond, the loop would never end");
        for (size_t k = Carried; k < node.inputCount(); ++k) {
            if (!node.hasInput(k)) failModel("the input v_initial[{}] is missing", k - Carried);
        }
        scannedCount_ = body.outputCount - 1 - carriedCount_;
    }

    MemoryShapes getMemoryShapes(const Inputs& in) const override {
        in.expectType(Cond, kBool);
        for (const size_t k : {M, Cond}) {
            if (in.has(k) && in[k].total() != 1) failInput("{} is {}, expected one element", in.name(k), in[k].shape);
        }
        return {.sizeDependsOnData = true};
    }

    std::vector<Tensor> forwardDynamic(const DynamicArgs& args) override {
        const Inputs& in = args.in;
        SubgraphRunner& body = *args.subgraphs[0];
        // Exporters declare these two as scalars or as vectors of one.
        Tensor iteration(DataType::Int64, filledShape(body.declaredRank(M), 1));
        Tensor condition(DataType::Bool, filledShape(body.declaredRank(Cond), 1));
        int64_t& index = *iteration.data<int64_t>();
        bool& goesOn = *condition.data<bool>();
        goesOn = !in.has(Cond) || *in[Cond].as<bool>();
        const int64_t limit = in.has(M) ? *in[M].as<int64_t>() : std::numeric_limits<int64_t>::max();

        std::vector<TensorView> inputs = {TensorView(iteration), TensorView(condition)};
        for (size_t k = 0; k < carriedCount_; ++k) inputs.push_back(in[Carried + k]);
        std::vector<Tensor> outputs(carriedCount_);
        std::vector<Stack> stacks(scannedCount_);
        for (size_t k = scannedCount_ - listCount_; k < scannedCount_; ++k) stacks[k].holdBytes();
        for (; index < limit && (goesOn || !in.has(Cond)); ++index) {
            const std::span<const Tensor> results = body.run(inputs);
            if (results[0].type() != DataType::Bool || results[0].total() != 1) {
                failModel("the body's condition is {}, expected one bool", toString(results[0]));
            }
            goesOn = *results[0].data<bool>();
            for (size_t k = 0; k < carriedCount_; ++k) inputs[Carried + k] = TensorView(outputs[k] = results[1 + k]);
            for (size_t k = 0; k < scannedCount_; ++k) stacks[k].push(results[1 + carriedCount_ + k], args);
        }
        if (index == 0) skipBody(args, inputs, outputs, stacks);
        for (const Stack& stack : stacks) outputs.push_back(stack.finish(args));
        return outputs;
    }

private:
    enum Input : size_t { M, Cond, Carried };

    void skipBody(const DynamicArgs& args, const std::vector<TensorView>& inputs, std::vector<Tensor>& outputs,
                  std::vector<Stack>& stacks) const {
        for (size_t k = 0; k < carriedCount_; ++k) {
            const TensorView& initial = inputs[Carried + k];
            outputs[k] = args.allocate(initial.type, initial.shape);
            std::memcpy(outputs[k].data(), initial.data, initial.byteSize());
        }
        if (stacks.empty()) return;
        const auto specs = args.subgraphs[0]->outputSpecs(std::vector<TensorSpec>(inputs.begin(), inputs.end()));
        for (size_t k = 0; k < scannedCount_; ++k) stacks[k].describeItems(specs[1 + carriedCount_ + k]);
    }

    size_t carriedCount_;
    size_t listCount_;
    size_t scannedCount_ = 0;
};

}  // namespace

void registerLoop(Registry& registry) {
    for (const bool isInternal : {false, true}) {
        registry.add<LoopLayer>({.name = "Loop",
                                 .inputs = "M? cond? v_initial...?",
                                 .outputs = "outputs...?",
                                 .types = typeSet(DataType::Int64),
                                 .domain = isInternal ? kInternalDomain : "",
                                 .takesFloat16 = true},
                                isInternal);
    }
}

}  // namespace gyre::engine
