#pragma once

#include "core/attributes.hpp"
#include "core/layer.hpp"
#include "core/operator_info.hpp"

#include <functional>
#include <map>
#include <memory>
#include <type_traits>
#include <vector>

namespace gyre::engine {

/// Makes each plan's copy of one node's layer.
class LayerPrototype {
public:
    virtual ~LayerPrototype() = default;
    virtual std::unique_ptr<Layer> instantiate() const = 0;
};

using PrototypePtr = std::shared_ptr<const LayerPrototype>;

template <typename ConcreteLayer>
class PrototypeOf final : public LayerPrototype {
public:
    explicit PrototypeOf(ConcreteLayer layer) : layer_(std::move(layer)) {}
    std::unique_ptr<Layer> instantiate() const override { return std::make_unique<ConcreteLayer>(layer_); }

private:
    ConcreteLayer layer_;
};

struct Operator {
    OperatorInfo info;
    std::function<PrototypePtr(NodeReader&)> create;
};

/// The operators by domain, name and opset.
class Registry {
public:
    /// The layer is built as ConcreteLayer(NodeReader&, arguments...), or without the reader if it has no attributes.
    template <typename ConcreteLayer, typename... Arguments>
    void add(const OperatorInfo& info, Arguments... arguments) {
        add({info, [=]([[maybe_unused]] NodeReader& node) -> PrototypePtr {
                 if constexpr (std::is_constructible_v<ConcreteLayer, NodeReader&, Arguments...>) {
                     return share(new PrototypeOf<ConcreteLayer>(ConcreteLayer(node, arguments...)));
                 } else {
                     return share(new PrototypeOf<ConcreteLayer>(ConcreteLayer(arguments...)));
                 }
             }});
    }
    void add(Operator entry);

    /// Null if no entry serves that opset. The default domain is "".
    const Operator* find(std::string_view domain, std::string_view name, int opset) const;

    /// Sorted by domain and name.
    std::vector<const Operator*> operators() const;

private:
    /// Out of line, so that each layer doesn't instantiate a control block of its own.
    static PrototypePtr share(const LayerPrototype* prototype);

    std::multimap<std::pair<std::string_view, std::string_view>, Operator> operators_;
};

}  // namespace gyre::engine
