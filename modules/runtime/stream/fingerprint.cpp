// Each value gets a digest of what computes it, and the model one of its outputs'.

#include "runtime/stream/fingerprint.hpp"

#include "graph/hidden_state.hpp"
#include "runtime/stream/checksum.hpp"

#include <algorithm>

namespace gyre::engine {
namespace {

class Digest {
public:
    void add(uint64_t number) { addBytes(&number, sizeof number); }
    void add(int64_t number) { add(static_cast<uint64_t>(number)); }
    void add(float number) { addBytes(&number, sizeof number); }
    void add(std::string_view text) {
        add(uint64_t{text.size()});
        addBytes(text.data(), text.size());
    }
    void add(const Tensor& tensor) {
        add(static_cast<uint64_t>(tensor.type()));
        add(std::vector(tensor.shape().begin(), tensor.shape().end()));
        addBytes(tensor.data(), tensor.byteSize());
    }
    template <typename T>
    void add(const std::vector<T>& items) {
        add(uint64_t{items.size()});
        for (const T& item : items) add(item);
    }

    /// A CRC is linear, so differences could cancel where digests are digested again. A product prevents that.
    uint64_t value() const {
        constexpr uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;
        return (sum_ ^ sum_ >> 32) * kGoldenRatio;
    }

private:
    void addBytes(const void* bytes, size_t count) { sum_ = crc64({static_cast<const char*>(bytes), count}, sum_); }

    uint64_t sum_ = 0;
};

/// As a packed form it is made once, and leaves no plain copy of a weight that had none.
struct WeightDigest final : PackedWeight {
    explicit WeightDigest(const Tensor& plain) { digest.add(plain); }
    size_t byteSize() const override { return sizeof digest; }
    Digest digest;
};

/// Saved states depend on this list, so it must not grow when other operators learn to carry state.
bool isNamedInFingerprint(const Node& node) {
    return node.is("LSTM") || node.is("GRU") || node.is("RNN") || node.is("LSTM", kGyreDomain) ||
           node.is("SRU", kGyreDomain);
}

class Fingerprinter {
public:
    explicit Fingerprinter(const Model& model) : model_(model), digests_(model.values.size()) {}

    /// `depth` tells a subgraph's inputs from those of the graphs around it.
    uint64_t ofGraph(const Graph& graph, uint64_t depth) {
        Digest whole;
        for (size_t k = 0; k < graph.inputs.size(); ++k) {
            Digest input;
            input.add(std::vector<uint64_t>{depth, k});
            whole.add(digests_[graph.inputs[k].value] = input.value());
            if (depth == 0) whole.add(model_.values[graph.inputs[k].value].name);
        }
        for (const Node& node : graph.nodes) addNode(node, depth);
        for (const Port& output : graph.outputs) {
            whole.add(ofValue(output.value));
            if (depth == 0) whole.add(model_.values[output.value].name);
        }
        return whole.value();
    }

private:
    uint64_t ofValue(ValueId value) const {
        if (value == kNoValue) return 0;
        const WeightPtr& weight = model_.values[value].constant;
        if (!weight) return digests_[value];
        const auto digest = [](const Tensor& plain) { return std::make_shared<WeightDigest>(plain); };
        return weight->packed<WeightDigest>({.name = "digest"}, digest)->digest.value();
    }

    void addNode(const Node& node, uint64_t depth) {
        Digest digest;
        digest.add(node.op->info.domain);
        digest.add(node.op->info.name);
        if (depth == 0 && isNamedInFingerprint(node)) digest.add(uniqueName(model_, node));
        digest.add(uint64_t{node.inputs.size()});
        for (const ValueId input : node.inputs) digest.add(ofValue(input));

        std::vector<const Attribute*> attributes;
        for (const Attribute& attribute : node.attributes) attributes.push_back(&attribute);
        std::ranges::sort(attributes, {}, &Attribute::name);
        for (const Attribute* attribute : attributes) {
            digest.add(attribute->name);
            const auto addValue = [&]<typename T>(const T& value) {
                if constexpr (std::is_same_v<T, SubgraphRef>) {
                    digest.add(ofGraph(node.subgraphs[value.index], depth + 1));
                } else {
                    digest.add(value);
                }
            };
            std::visit(addValue, attribute->value);
        }
        for (size_t k = 0; k < node.outputs.size(); ++k) {
            Digest output = digest;
            output.add(uint64_t{k});
            if (node.outputs[k] != kNoValue) digests_[node.outputs[k]] = output.value();
        }
    }

    const Model& model_;
    std::vector<uint64_t> digests_;
};

}  // namespace

uint64_t fingerprintOf(const Model& model) { return Fingerprinter(model).ofGraph(model.graph, 0); }

}  // namespace gyre::engine
