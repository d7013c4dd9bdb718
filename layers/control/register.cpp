#include "core/registry.hpp"
#include "layers/control/operators.hpp"
#include "layers/families.hpp"

namespace gyre::engine {
namespace {

/// The branch that `cond` chooses is planned in this node's place, so it fuses and shares memory like any other part.
class IfLayer final : public LayerWithoutForward {
public:
    explicit IfLayer(NodeReader& node) : then_(branch(node, "then_branch")), else_(branch(node, "else_branch")) {}

    MemoryShapes getMemoryShapes(const Inputs& in) const override {
        return {.inlinedSubgraph = in.number(0) != 0 ? then_ : else_};
    }

private:
    static size_t branch(NodeReader& node, std::string_view name) {
        const auto graph = node.required<SubgraphRef>(name);
        if (graph.inputCount != 0 || graph.outputCount < node.outputCount()) {
            failModel("{} has {} inputs and {} outputs, expected 0 and {}", name, graph.inputCount, graph.outputCount,
                      node.outputCount());
        }
        return graph.index;
    }

    size_t then_;
    size_t else_;
};

}  // namespace

void registerControlLayers(Registry& registry) {
    registry.add<IfLayer>({.name = "If", .inputs = "cond", .outputs = "outputs...?", .types = kBool});
    registerLoop(registry);
    registerScan(registry);
    registerSequenceOperators(registry);
}

}  // namespace gyre::engine
