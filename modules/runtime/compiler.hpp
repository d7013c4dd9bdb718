#pragma once

#include "graph/shape_walk.hpp"
#include "runtime/plan_options.hpp"
#include "runtime/program.hpp"

#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

namespace gyre::engine {

/// The names of the optimisations that are switched off.
using DisabledPasses = std::set<std::string, std::less<>>;

/// Those that rewrite the graph, and then the planner's.
std::vector<std::string> optimizationNames();
inline constexpr std::string_view kArenaPass = "arena";
inline constexpr std::string_view kReplayPass = "replay";

PlanOptions planOptions(const Settings& settings, const DisabledPasses& disabled);

/// Keeps a model as it was imported, and makes programs from it. Clones and streams share one, on any threads.
class Compiler {
public:
    Compiler(Model model, const Registry& registry) : model_(std::move(model)), registry_(registry) {}

    const Model& model() const { return model_; }
    const Registry& registry() const { return registry_; }

    /// A program with the model's inputs that computes these values of its main graph.
    std::shared_ptr<const Program> compile(const std::vector<ValueId>& outputs, const DisabledPasses& disabled) const;

    /// The program of a changed copy of model(). It shares folded weights with the other programs, so a value that is
    /// computed from constants alone must still mean what it did.
    std::shared_ptr<const Program> compile(Model edited, const DisabledPasses& disabled) const;
    /// The same for a model with a numbering of its own. `originals` has, for each of its values, the value of model()
    /// that means the same, or kNoValue.
    std::shared_ptr<const Program> compile(Model edited, std::span<const ValueId> originals,
                                           const DisabledPasses& disabled) const;

    /// Runs single nodes of the model, for a walk of its shapes.
    NodeEvaluator evaluator() const;

private:
    std::vector<WeightPtr> fold(const Model& model, std::span<const ValueId> originals, const Node& node,
                                size_t memoryLimit) const;

    Model model_;
    const Registry& registry_;
    mutable std::recursive_mutex mutex_;
    mutable std::map<std::pair<std::vector<ValueId>, DisabledPasses>, std::weak_ptr<const Program>> programs_;
    mutable std::unordered_map<ValueId, std::weak_ptr<const Weight>> folded_;
};

}  // namespace gyre::engine
