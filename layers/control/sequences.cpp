// The importer lowers most sequences to ordinary tensors. One whose length or shapes only a run can tell is "packed"
// into a vector of bytes, so that Loop and If carry it like any tensor. The bytes are a record for each element: its
// type, rank and sizes as int64, then its data. Joining two such vectors therefore joins their sequences. The importer
// sees to it that no other tensor is ever read as a packed sequence.

#include "core/axes.hpp"
#include "core/registry.hpp"
#include "layers/control/operators.hpp"
#include "layers/shape/layout.hpp"

#include <algorithm>
#include <cstring>
#include <numeric>

namespace gyre::engine {
namespace {

int64_t headerBytes(size_t rank) { return static_cast<int64_t>((2 + rank) * sizeof(int64_t)); }

/// These two return the end of what they wrote.
std::byte* writeBytes(std::byte* target, const void* source, size_t count) {
    if (count > 0) std::memcpy(target, source, count);
    return target + count;
}

std::byte* writeHeader(std::byte* target, DataType type, const Shape& shape) {
    const int64_t front[] = {static_cast<int64_t>(type), std::ssize(shape)};
    return writeBytes(writeBytes(target, front, sizeof front), shape.begin(), shape.size() * sizeof(int64_t));
}

/// Walks the records of a packed sequence.
class Records {
public:
    explicit Records(const TensorView& packed) : next_(packed.as<std::byte>()), end_(next_ + packed.total()) {}

    bool done() const { return next_ == end_; }
    const std::byte* position() const { return next_; }

    /// The data may be unaligned.
    TensorView read() {
        const auto type = static_cast<DataType>(readNumber());
        Shape shape;
        for (int64_t rank = readNumber(); rank > 0; --rank) shape.push_back(readNumber());
        const TensorView element({type, shape}, next_);
        next_ += element.byteSize();
        return element;
    }

    int64_t countRest() const {
        int64_t count = 0;
        for (Records rest = *this; !rest.done(); rest.read()) ++count;
        return count;
    }

private:
    int64_t readNumber() {
        int64_t number = 0;
        std::memcpy(&number, next_, sizeof number);
        next_ += sizeof number;
        return number;
    }

    std::byte* next_;
    const std::byte* end_;
};

/// A position in [-count, count) as an index. With `mayBeEnd`, `count` is allowed too.
int64_t resolvePosition(int64_t position, int64_t count, bool mayBeEnd = false) {
    if (position < -count || position >= count + (mayBeEnd ? 1 : 0)) {
        failInput("position is {}, but the sequence has {} elements", position, count);
    }
    return position < 0 ? position + count : position;
}

class ConstructLayer final : public Layer {
public:
    MemoryShapes getMemoryShapes(const Inputs& in) const override {
        int64_t bytes = 0;
        for (const TensorView& element : in) {
            bytes = checkedAdd(bytes, headerBytes(element.rank()) + static_cast<int64_t>(element.byteSize()));
        }
        return {.outputs = {{DataType::UInt8, {bytes}}}};
    }

    void forward(const ForwardArgs& args) override {
        auto* target = args.out[0].as<std::byte>();
        for (const TensorView& element : args.in) {
            target = writeBytes(writeHeader(target, element.type, element.shape), element.data, element.byteSize());
        }
    }
};

class LengthLayer final : public Layer {
public:
    MemoryShapes getMemoryShapes(const Inputs& /*in*/) const override { return {.outputs = {{DataType::Int64, {}}}}; }
    void forward(const ForwardArgs& args) override { *args.out[0].as<int64_t>() = Records(args.in[0]).countRest(); }
};

/// Takes, erases or inserts at a position. What is inserted is itself a packed sequence.
class PositionLayer final : public LayerWithoutForward {
public:
    enum class Action { Take, Unwrap, Erase, Insert };

    explicit PositionLayer(Action action) : action_(action) {}

    MemoryShapes getMemoryShapes(const Inputs& in) const override {
        in.expectType(Position, kIndices);
        if (in[Position].total() != 1) in.expect(Position, {}, "a scalar");
        return {.sizeDependsOnData = true};
    }

    std::vector<Tensor> forwardDynamic(const DynamicArgs& args) override {
        const Inputs& in = args.in;
        Records records(in[Sequence]);
        if (action_ == Action::Unwrap && records.done()) failInput("the optional is empty");
        const int64_t index = resolvePosition(indexAt(in[Position], 0), records.countRest(), action_ == Action::Insert);
        for (int64_t k = 0; k < index; ++k) records.read();
        if (action_ == Action::Take || action_ == Action::Unwrap) {
            const TensorView element = records.read();
            Tensor result = args.allocate(element.type, element.shape);
            writeBytes(static_cast<std::byte*>(result.data()), element.data, element.byteSize());
            return {result};
        }
        const std::byte* first = in[Sequence].as<std::byte>();
        const int64_t before = records.position() - first;
        if (action_ == Action::Erase) records.read();
        const int64_t after = first + in[Sequence].total() - records.position();
        const int64_t inserted = in.has(Inserted) ? in[Inserted].total() : 0;
        Tensor result = args.allocate(DataType::UInt8, {before + inserted + after});
        std::byte* target = writeBytes(static_cast<std::byte*>(result.data()), first, before);
        writeBytes(writeBytes(target, in[Inserted].data, inserted), records.position(), after);
        return {result};
    }

private:
    enum Input { Sequence, Position, Inserted };

    Action action_;
};

class ConcatFromSequenceLayer final : public LayerWithoutForward {
public:
    explicit ConcatFromSequenceLayer(NodeReader& node)
        : axis_(node.required<int64_t>("axis")), stacks_(node.flag("new_axis")) {}

    MemoryShapes getMemoryShapes(const Inputs& /*in*/) const override { return {.sizeDependsOnData = true}; }

    std::vector<Tensor> forwardDynamic(const DynamicArgs& args) override {
        if (Records(args.in[0]).done()) failInput("the sequence is empty, so the result has no shape");
        // As in Concat, an empty tensor of another shape is passed over.
        Records search(args.in[0]);
        TensorView first = search.read();
        while (!stacks_ && first.total() == 0 && !search.done()) first = search.read();
        const size_t axis = resolveAxis(axis_, first.rank() + (stacks_ ? 1 : 0));
        const Shape outer = axesOf(first.shape, 0, axis);
        const Shape inner = axesOf(first.shape, stacks_ ? axis : axis + 1, first.rank());
        int64_t length = 0;
        for (Records records(args.in[0]); !records.done();) {
            const TensorView element = records.read();
            Shape expected = first.shape;
            if (!stacks_ && element.rank() == first.rank()) expected[axis] = element.shape[axis];
            if (!stacks_ && element.total() == 0 && element.shape != expected) continue;
            if (element.type != first.type || element.shape != expected) {
                failInput("the sequence holds {} and {}, which can't be joined along axis {}", first, element, axis);
            }
            length = checkedAdd(length, stacks_ ? 1 : element.shape[axis]);
        }

        Tensor result = args.allocate(first.type, joined(joined(outer, {length}), inner));
        if (result.empty()) return {result};
        const int64_t rows = outer.total();
        auto* target = static_cast<std::byte*>(result.data());
        for (Records records(args.in[0]); !records.done();) {
            const TensorView element = records.read();
            const size_t width = element.byteSize() / rows;
            for (int64_t row = 0; row < rows; ++row) {
                writeBytes(target + row * (result.byteSize() / rows), element.as<std::byte>() + row * width, width);
            }
            target += width;
        }
        return {result};
    }

private:
    int64_t axis_;
    bool stacks_;
};

/// The parts into which SplitToSequence cuts an axis of input 0. Input 1 is a size for all parts or one for each.
class Parts {
public:
    Parts(const Inputs& in, int64_t axis) : axis_(resolveAxis(axis, in[0].rank())), whole_(in[0].shape[axis_]) {
        if (!in.has(1)) return;
        in.expectType(1, kIndices);
        if (in[1].rank() == 0) {
            size_ = in.integer(1);
            if (size_ < 1) failInput("split is {}, expected 1 or more", size_);
            size_ = std::min(size_, whole_ + 1);
            return;
        }
        in.expectRank(1, 1, "a scalar or a vector");
        bounds_ = {0};
        for (const int64_t size : in.ints(1)) {
            if (size < 0 || size > whole_) failInput("split holds {}, but the axis has {}", size, whole_);
            bounds_.push_back(checkedAdd(bounds_.back(), size));
        }
        if (bounds_.back() != whole_) {
            failInput("the sizes in split add up to {}, but the axis has {}", bounds_.back(), whole_);
        }
    }
    Parts() = default;

    size_t axis() const { return axis_; }
    int64_t count() const { return bounds_.empty() ? ceilDiv(whole_, size_) : std::ssize(bounds_) - 1; }
    int64_t start(int64_t part) const { return bounds_.empty() ? std::min(part * size_, whole_) : bounds_[part]; }
    int64_t size(int64_t part) const { return start(part + 1) - start(part); }

private:
    size_t axis_ = 0;
    int64_t whole_ = 0;
    int64_t size_ = 1;
    std::vector<int64_t> bounds_;
};

/// One part of a split, as a view.
class SplitPartLayer final : public LayerWithoutForward {
public:
    explicit SplitPartLayer(NodeReader& node) : axis_(node.integer("axis", 0)) {}

    MemoryShapes getMemoryShapes(const Inputs& in) const override {
        const Parts parts(in, axis_);
        const int64_t part = resolvePosition(in.integer(2), parts.count());
        Shape shape = in[0].shape;
        shape[parts.axis()] = parts.size(part);
        return viewOfInput(in, shape, in[0].strides, parts.start(part) * in[0].strides[parts.axis()]);
    }

    AxisMap describeAxes(const Inputs& in, const Outputs& out) const override {
        AxisMap axes = keptAxes(mixedAt(in[0].rank(), resolveAxis(axis_, in[0].rank())), out);
        axes.movedInputs = 1;
        return axes;
    }

private:
    int64_t axis_;
};

class SplitCountLayer final : public Layer {
public:
    explicit SplitCountLayer(NodeReader& node) : axis_(node.integer("axis", 0)) {}

    MemoryShapes getMemoryShapes(const Inputs& in) const override {
        const Parts checked(in, axis_);
        return {.outputs = {{DataType::Int64, {}}}, .access = {Access::None, Access::None}};
    }

    void finalize(const Inputs& in, const Outputs& /*out*/) override { count_ = Parts(in, axis_).count(); }
    void forward(const ForwardArgs& args) override { *args.out[0].as<int64_t>() = count_; }

private:
    int64_t axis_;
    int64_t count_ = 0;
};

/// All the parts of a split, packed.
class SplitToSequenceLayer final : public Layer {
public:
    explicit SplitToSequenceLayer(NodeReader& node)
        : axis_(node.integer("axis", 0)), keepsAxis_(node.flag("keepdims", true)) {}

    MemoryShapes getMemoryShapes(const Inputs& in) const override {
        const int64_t count = Parts(in, axis_).count();
        const int64_t headers = checkedMultiply(count, headerBytes(in[0].rank() - (keepsAxis_ ? 0 : 1)));
        return {.outputs = {{DataType::UInt8, {checkedAdd(headers, static_cast<int64_t>(in[0].byteSize()))}}},
                .access = {Access::Dense, Access::None}};
    }

    void finalize(const Inputs& in, const Outputs& /*out*/) override { parts_ = Parts(in, axis_); }

    void forward(const ForwardArgs& args) override {
        const TensorView& x = args.in[0];
        const size_t axis = parts_.axis();
        const Shape outer = axesOf(x.shape, 0, axis);
        const Shape inner = axesOf(x.shape, axis + 1, x.rank());
        auto* target = args.out[0].as<std::byte>();
        for (int64_t part = 0; part < parts_.count(); ++part) {
            const int64_t size = parts_.size(part);
            target = writeHeader(target, x.type, joined(keepsAxis_ ? joined(outer, {size}) : outer, inner));
            const size_t width = size * inner.total() * sizeOf(x.type);
            for (int64_t row = 0; width > 0 && row < outer.total(); ++row) {
                const int64_t offset = (row * x.shape[axis] + parts_.start(part)) * inner.total();
                target = writeBytes(target, addressOf(x, offset), width);
            }
        }
    }

private:
    int64_t axis_;
    bool keepsAxis_;
    Parts parts_;
};

}  // namespace

void registerSequenceOperators(Registry& registry) {
    using Action = PositionLayer::Action;
    const auto info = [](std::string_view name, std::string_view inputs) {
        return seeingTrueTypes({.name = name, .inputs = inputs, .domain = kInternalDomain});
    };
    registry.add<ConstructLayer>(info("SequenceConstruct", "inputs..."));
    registry.add<LengthLayer>(info("SequenceLength", "sequence"));
    registry.add<PositionLayer>(info("SequenceAt", "sequence position"), Action::Take);
    registry.add<PositionLayer>(info("OptionalGetElement", "optional position"), Action::Unwrap);
    registry.add<PositionLayer>(info("SequenceErase", "sequence position"), Action::Erase);
    registry.add<PositionLayer>(info("SequenceInsert", "sequence position tensor"), Action::Insert);
    registry.add<ConcatFromSequenceLayer>(info("ConcatFromSequence", "sequence"));
    registry.add<SplitToSequenceLayer>(info("SplitToSequence", "input split?"));
    registry.add<SplitPartLayer>(movingElements(info("SplitPart", "input split position")));
    registry.add<SplitCountLayer>(movingElements(info("SplitCount", "input split")));
}

}  // namespace gyre::engine
