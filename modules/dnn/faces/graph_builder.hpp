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

    GraphBuilder(std::string type, std::string name) : type_(std::move(type)), name_(std::move(name)) {}

    ValueId input(std::string name);
    /// A default Tensor gives kNoValue.
    ValueId constant(const Tensor& tensor);

    std::vector<ValueId> node(size_t outputCount, Call call);
    ValueId node(Call call) { return node(1, std::move(call))[0]; }

    /// A view. kNoValue stays as it is.
    ValueId reshape(ValueId value, Reshaper reshaper);

    engine::Model finish(const std::vector<ValueId>& outputs) &&;

private:
    ValueId addValue(engine::WeightPtr constant = nullptr);

    std::string type_;
    std::string name_;
    engine::Model model_;
};

}  // namespace gyre
