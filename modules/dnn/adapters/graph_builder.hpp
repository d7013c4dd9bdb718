#pragma once

#include "graph/graph.hpp"

#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace gyre {

using engine::kNoValue;
using engine::ValueId;

/// An operator outside the registry, which gives a node its type in messages and profiles. It takes any inputs, and
/// lives as long as the program. One that runs a user's code is never computed ahead.
const engine::Operator& namedOperator(const std::string& type, bool isUsers);

/// Writes the graph that one public layer stands for. Every node takes the layer's name.
class GraphBuilder {
public:
    /// Gives a tensor's new shape, of the same total, or refuses it with failInput.
    using Reshaper = std::function<Shape(const Shape&)>;

    struct Call {
        std::string_view op;
        std::vector<ValueId> inputs;
        engine::Attributes attributes{};
        std::string_view domain{};
        int opset = domain.empty() ? engine::kNewestOpset : 1;
    };

    /// A constant that holds a blob's elements. Without a function, they are in the blob's own order.
    struct BlobUse {
        size_t index;
        ValueId value;
        std::function<Tensor(const Tensor&)> toBlobOrder;
        /// If not empty, the gradient's axes are first put in this order.
        std::vector<int64_t> permutation;
    };

    GraphBuilder(std::string type, std::string name) : type_(std::move(type)), name_(std::move(name)) {}

    ValueId input(std::string name);
    /// A default Tensor gives kNoValue.
    ValueId constant(const Tensor& tensor);

    /// Notes, for the backward pass, that the value is made from that blob if it is a constant. It returns the value.
    ValueId fromBlob(size_t index, ValueId value, std::function<Tensor(const Tensor&)> toBlobOrder = nullptr,
                     std::vector<int64_t> permutation = {});
    ValueId blob(size_t index, const Tensor& tensor) { return fromBlob(index, constant(tensor)); }
    const std::vector<BlobUse>& blobUses() const { return blobUses_; }

    /// An output that isn't wanted is kNoValue.
    std::vector<ValueId> nodeGiving(const std::vector<bool>& isWanted, Call call);
    std::vector<ValueId> node(size_t outputCount, Call call) {
        return nodeGiving(std::vector<bool>(outputCount, true), std::move(call));
    }
    ValueId node(Call call) { return node(1, std::move(call))[0]; }

    /// A view. kNoValue stays as it is.
    ValueId reshape(ValueId value, Reshaper reshaper);

    /// Views of `value` with the shape of `model`, which isn't computed for them. The second refuses, by `name`, a
    /// value that hasn't that shape and type already.
    ValueId reshapeLike(ValueId value, ValueId model) { return expectLike(value, model, ""); }
    ValueId expectLike(ValueId value, ValueId model, std::string name);

    const std::vector<engine::Node>& nodes() const { return model_.graph.nodes; }
    static bool isReshape(const engine::Node& node);

    engine::Model finish(const std::vector<ValueId>& outputs) &&;

private:
    ValueId addValue(engine::WeightPtr constant = nullptr);
    ValueId addView(std::vector<ValueId> inputs, engine::PrototypePtr prototype);

    std::string type_;
    std::string name_;
    engine::Model model_;
    std::vector<BlobUse> blobUses_;
};

}  // namespace gyre
