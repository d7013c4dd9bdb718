// Operators that look for values in their input. For all but the last, the output's size depends on what they find.

#include "layers/indexing/groups.hpp"
#include "layers/indexing/slices.hpp"
#include "layers/shape/layout.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>
#include <numeric>

namespace gyre::engine {
namespace {

/// The input as [outer, size, inner] around an axis, or flattened where there is none.
struct AroundAxis {
    AroundAxis(const TensorSpec& input, std::optional<int64_t> attribute)
        : shape(attribute ? input.shape : Shape{input.total()}),
          axis(attribute ? resolveAxis(*attribute, input.rank()) : 0),
          outer(totalOf(shape, 0, axis)),
          size(shape[axis]),
          inner(totalOf(shape, axis + 1, shape.size())) {}

    /// Input 0 at these positions of the axis.
    Tensor take(const DynamicArgs& args, std::vector<int64_t> positions) const {
        Shape taken = shape;
        taken[axis] = std::ssize(positions);
        Tensor result = args.allocate(args.in[0].type, taken);
        for (int64_t& position : positions) position *= inner;
        if (result.empty()) return result;
        gatherSlices({positions, inner, outer, size * inner}, result.type(), args.in[0].data, result.data(), args.pool);
        return result;
    }

    Shape shape;
    size_t axis;
    int64_t outer;
    int64_t size;
    int64_t inner;
};

Tensor converted(const DynamicArgs& args, DataType type) {
    Tensor result = args.allocate(type, args.in[0].shape);
    convertElements(args.in[0].data, args.in[0].type, result.data(), type, result.total());
    return result;
}

class CompressLayer final : public LayerWithoutForward {
public:
    explicit CompressLayer(NodeReader& node) : axis_(node.find<int64_t>("axis")) {}

    MemoryShapes getMemoryShapes(const Inputs& in) const override {
        in.expectType(1, kBool);
        in.expectRank(1, 1);
        return {.sizeDependsOnData = true};
    }

    std::vector<Tensor> forwardDynamic(const DynamicArgs& args) override {
        const AroundAxis input(args.in[0], axis_);
        std::vector<int64_t> positions;
        for (int64_t k = 0, count = args.in[1].total(); k < count; ++k) {
            if (!args.in[1].as<bool>()[k]) continue;
            if (k >= input.size) failInput("condition selects position {}, but there are only {}", k, input.size);
            positions.push_back(k);
        }
        return {input.take(args, std::move(positions))};
    }

private:
    std::optional<int64_t> axis_;
};

class NonZeroLayer final : public LayerWithoutForward {
public:
    MemoryShapes getMemoryShapes(const Inputs& /*in*/) const override { return {.sizeDependsOnData = true}; }

    std::vector<Tensor> forwardDynamic(const DynamicArgs& args) override {
        const Shape& shape = args.in[0].shape;
        const Tensor mask = converted(args, DataType::Bool);
        const bool* flag = mask.data<bool>();
        const int64_t count = std::count(flag, flag + mask.total(), true);
        Tensor result = args.allocate(DataType::Int64, {std::ssize(shape), count});
        auto* positions = result.data<int64_t>();
        Shape position = filledShape(shape.size(), 0);
        for (int64_t found = 0; found < count; advance(position, shape)) {
            if (!*flag++) continue;
            for (size_t axis = 0; axis < shape.size(); ++axis) positions[axis * count + found] = position[axis];
            ++found;
        }
        return {result};
    }
};

class UniqueLayer final : public LayerWithoutForward {
public:
    explicit UniqueLayer(NodeReader& node) : axis_(node.find<int64_t>("axis")), sorted_(node.flag("sorted", true)) {}

    MemoryShapes getMemoryShapes(const Inputs& /*in*/) const override { return {.sizeDependsOnData = true}; }

    std::vector<Tensor> forwardDynamic(const DynamicArgs& args) override {
        const AroundAxis input(args.in[0], axis_);
        const Tensor keyTensor = sortKeys(args);
        const auto* keys = static_cast<const uint64_t*>(keyTensor.data());
        const auto compare = [&](int64_t left, int64_t right) {
            for (int64_t block = 0; block < input.outer && input.inner > 0; ++block) {
                const uint64_t* a = keys + (block * input.size + left) * input.inner;
                const uint64_t* b = keys + (block * input.size + right) * input.inner;
                const auto [x, y] = std::mismatch(a, a + input.inner, b);
                if (x != a + input.inner) return *x < *y ? -1 : 1;
            }
            return 0;
        };

        Tensor orderTensor = args.allocate(DataType::Int64, {input.size});
        const std::span order(orderTensor.data<int64_t>(), static_cast<size_t>(input.size));
        std::iota(order.begin(), order.end(), 0);
        std::stable_sort(order.begin(), order.end(), [&](int64_t a, int64_t b) { return compare(a, b) < 0; });
        std::vector<std::span<int64_t>> groups;
        for (size_t first = 0, next = 1; first < order.size(); ++next) {
            if (next < order.size() && compare(order[first], order[next]) == 0) continue;
            groups.push_back(order.subspan(first, next - first));
            first = next;
        }
        if (!sorted_) std::sort(groups.begin(), groups.end(), [](auto a, auto b) { return a.front() < b.front(); });

        Tensor firsts = args.allocate(DataType::Int64, {std::ssize(groups)});
        Tensor counts = args.allocate(DataType::Int64, {std::ssize(groups)});
        Tensor inverse = args.allocate(DataType::Int64, {input.size});
        for (int64_t group = 0; group < std::ssize(groups); ++group) {
            firsts.data<int64_t>()[group] = groups[group].front();
            counts.data<int64_t>()[group] = std::ssize(groups[group]);
            for (const int64_t position : groups[group]) inverse.data<int64_t>()[position] = group;
        }
        return {input.take(args, firsts.toVector<int64_t>()), firsts, inverse, counts};
    }

private:
    /// 64 bits for each element, which sort as unsigned integers in the elements' order. NaN is one value, and last.
    static Tensor sortKeys(const DynamicArgs& args) {
        constexpr uint64_t kSign = uint64_t{1} << 63;
        const DataType type = args.in[0].type;
        Tensor keys = converted(args, DataType::UInt64);
        const std::span values(keys.data<uint64_t>(), static_cast<size_t>(keys.total()));
        if (contains(kSigned, type)) {
            for (uint64_t& key : values) key ^= kSign;
        } else if (contains(kFloats, type)) {
            const Tensor reals = converted(args, DataType::Float64);
            const auto* real = reals.data<double>();
            for (uint64_t& key : values) {
                const auto bits = std::bit_cast<uint64_t>(*real == 0 ? 0.0 : *real);
                key = std::isnan(*real++) ? ~uint64_t{0} : (bits & kSign) != 0 ? ~bits : bits | kSign;
            }
        }
        return keys;
    }

    std::optional<int64_t> axis_;
    bool sorted_;
};

/// Counts, in each row of tokens, the n-grams of a fixed pool.
class TfIdfVectorizerLayer final : public Layer {
public:
    explicit TfIdfVectorizerLayer(NodeReader& node)
        : shortest_(node.required<int64_t>("min_gram_length")),
          longest_(node.required<int64_t>("max_gram_length")),
          mostSkipped_(node.required<int64_t>("max_skip_count")) {
        node.required<std::string>("mode");
        mode_ = node.choice<Mode>("mode", {"TF", "IDF", "TFIDF"});
        if (shortest_ < 1 || longest_ < shortest_ || mostSkipped_ < 0) {
            failModel("n-grams of {} to {} tokens with up to {} skipped are impossible", shortest_, longest_,
                      mostSkipped_);
        }
        if (!node.texts("pool_strings").empty()) failUnsupported("a pool of strings is not supported");
        pool_ = std::make_shared<const Pool>(node);
    }

    MemoryShapes getMemoryShapes(const Inputs& in) const override {
        Shape shape = in[0].shape;
        if (shape.empty() || shape.size() > 2) failInput("X is {}, expected [tokens] or [rows, tokens]", shape);
        shape[shape.size() - 1] = pool_->width;
        return {.outputs = {{DataType::Float32, shape}}};
    }

    void forward(const ForwardArgs& args) override {
        const int64_t tokens = args.in[0].shape[args.in[0].rank() - 1];
        for (int64_t row = 0; row < args.out[0].total() / pool_->width; ++row) {
            float* counts = args.out[0].as<float>() + row * pool_->width;
            std::fill_n(counts, pool_->width, 0.0F);
            for (int64_t skip = 0; skip <= mostSkipped_ && skip < tokens; ++skip) {
                for (int64_t start = 0; start < tokens; ++start) {
                    countFrom(args.in[0], row * tokens + start, (row + 1) * tokens, skip, counts);
                }
            }
        }
    }

private:
    enum class Mode { Frequency, Presence, WeightedFrequency };

    /// A tree of the n-grams: a node's number and a token lead to the next node. The root's number is 0.
    struct Pool {
        struct Node {
            size_t number = 0;
            /// Of the n-gram that ends here, if one does.
            int64_t column = -1;
            float weight = 1;
        };

        explicit Pool(NodeReader& node) {
            const auto tokens = node.required<std::vector<int64_t>>("pool_int64s");
            const auto columns = node.required<std::vector<int64_t>>("ngram_indexes");
            const std::vector<float> weights = node.numbers("weights");
            auto starts = node.required<std::vector<int64_t>>("ngram_counts");
            starts.push_back(std::ssize(tokens));
            if (starts.front() < 0 || !std::is_sorted(starts.begin(), starts.end())) {
                failModel("ngram_counts must rise from 0 to at most the pool's {} tokens", tokens.size());
            }
            if (!weights.empty() && weights.size() != columns.size()) {
                failModel("weights has {} elements, but ngram_indexes has {}", weights.size(), columns.size());
            }
            size_t gram = 0;
            for (int64_t length = 1; length < std::ssize(starts); ++length) {
                if ((starts[length] - starts[length - 1]) % length != 0) {
                    failModel("the pool's tokens for {}-grams are not a multiple of {}", length, length);
                }
                for (int64_t first = starts[length - 1]; first < starts[length]; first += length, ++gram) {
                    if (gram >= columns.size() || columns[gram] < 0) failModel("n-gram {} has no valid index", gram);
                    Node& last = insert({&tokens[first], static_cast<size_t>(length)});
                    if (last.column >= 0) failModel("n-gram {} is in the pool twice", gram);
                    last.column = columns[gram];
                    last.weight = weights.empty() ? 1 : weights[gram];
                }
            }
            for (const int64_t column : columns) width = std::max(width, checkedAdd(column, 1));
        }

        Node& insert(std::span<const int64_t> gram) {
            Node* node = nullptr;
            for (const int64_t token : gram) {
                const Node fresh{.number = nodes.size() + 1};
                node = &nodes.try_emplace({node != nullptr ? node->number : 0, token}, fresh).first->second;
            }
            return *node;
        }

        std::map<std::pair<size_t, int64_t>, Node> nodes;
        int64_t width = 0;
    };

    void countFrom(const TensorView& tokens, int64_t position, int64_t end, int64_t skip, float* counts) const {
        size_t number = 0;
        for (int64_t length = 1; length <= longest_ && position < end; ++length, position += skip + 1) {
            const auto found = pool_->nodes.find({number, indexAt(tokens, position)});
            if (found == pool_->nodes.end()) return;
            const Pool::Node& node = found->second;
            number = node.number;
            // A single token is the same whatever the skip, and counts once.
            if (node.column < 0 || length < shortest_ || (length == 1 && skip > 0)) continue;
            float& count = counts[node.column];
            count = mode_ == Mode::Presence ? node.weight : count + (mode_ == Mode::Frequency ? 1 : node.weight);
        }
    }

    int64_t shortest_;
    int64_t longest_;
    int64_t mostSkipped_;
    Mode mode_;
    std::shared_ptr<const Pool> pool_;
};

}  // namespace

void registerSearchLayers(Registry& registry) {
    registry.add<CompressLayer>(movingElements({.name = "Compress", .inputs = "input condition", .since = 9}));
    registry.add<NonZeroLayer>(movingElements({.name = "NonZero", .inputs = "X", .since = 9}));
    registry.add<UniqueLayer>(movingElements(
        {.name = "Unique", .inputs = "X", .outputs = "Y indices? inverse_indices? counts?", .since = 11}));
    registry.add<TfIdfVectorizerLayer>({.name = "TfIdfVectorizer", .inputs = "X", .types = kIndices, .since = 9});
}

}  // namespace gyre::engine
