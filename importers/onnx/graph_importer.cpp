#include "importer/graph_importer.hpp"

#include "core/function_ref.hpp"
#include "core/memory.hpp"
#include "importer/declarations.hpp"
#include "importer/functions.hpp"
#include "importer/node_order.hpp"
#include "importer/scope.hpp"
#include "importer/translate/declared_types.hpp"
#include "importer/translate/packed_weights.hpp"
#include "importer/translate/sequence.hpp"
#include "importer/translate/translation.hpp"
#include "importer/unsupported_list.hpp"

#include <set>

namespace gyre::engine {
namespace {

/// Inlining copies names and attributes, which the limit on nodes doesn't bound. This allows 256 bytes for each node.
constexpr size_t kMaxInlinedBytes = 256 * kMaxNodes;

using NamedAttributes = std::vector<std::pair<std::string_view, BoundAttribute>>;

/// What a fault is blamed on: an operator or a kind of value, and its name.
struct Place {
    std::string_view kind;
    std::string_view name;
};

class GraphImporter {
public:
    GraphImporter(const ModelFile& file, TensorReader& tensors, const Registry& registry, const ExtraOperators* extras)
        : file_(file),
          tensors_(tensors),
          registry_(registry),
          extras_(extras),
          opsets_(file.model.opset_import()),
          functions_(file, opsets_) {}

    ImportedModel run() && {
        const proto::GraphProto& source = file_.model.graph();
        Graph& graph = result_.model.graph;
        const Body body{opsets_};
        Scope scope{body};
        addSources(source, scope, graph);
        try {
            if (!file_.exceededLimit.empty()) failUnsupported("{}", file_.exceededLimit);
            functions_.checkExpansion(source);
            addNodes(source.node(), scope, graph);
        } catch (...) {
            // Only a limit gets this far as Unsupported. The outputs can still be described.
            const CaughtFault caught = caughtFault();
            if (caught.fault != Fault::Unsupported) throw;
            unsupported_.add(caught.message);
            for (const auto& output : source.output()) {
                if (!scope.find(output.name())) define(output.name(), scope);
            }
        }
        addOutputs(source, scope, graph);
        if (unsupported_.lines().empty()) finishTranslation();

        std::erase_if(result_.optionalInputs, [&](const Port& port) { return !optionalValues_.contains(port.value); });
        result_.unsupported = unsupported_.lines();
        for (const Port& input : graph.inputs) {
            if (input.type != DataType::Undefined || !result_.unsupported.empty()) continue;
            failModel("the input '{}' declares no element type", result_.model.values[input.value].name);
        }
        return std::move(result_);
    }

private:
    /// The translations that need the whole graph.
    void finishTranslation() {
        weights_.clear();
        try {
            if (hasSequences_) lowerSequences(context_);
            settlePackedWeights(context_, packed_);
            types_.roundPorts(result_.model.graph);
        } catch (...) {
            const CaughtFault caught = caughtFault();
            if (caught.fault != Fault::Unsupported) throw;
            unsupported_.add(caught.message);
        }
    }

    /// Runs `work`. What it finds unsupported is listed and gives false; any other fault is the model's, at `place`.
    bool attempt(Place place, FunctionRef<void()> work) {
        try {
            work();
            return true;
        } catch (...) {
            const CaughtFault caught = caughtFault();
            if (caught.fault != Fault::Unsupported) {
                rethrowAt(fmt::format("{} '{}'", place.kind, place.name), Fault::Model);
            }
            unsupported_.add(fmt::format("{}: {}", place.kind, caught.message), place.name);
            return false;
        }
    }

    ValueId define(std::string_view name, Scope& scope, WeightPtr constant = nullptr) {
        std::string publicName = scope.publicName(name);
        countInlined(publicName.size());
        const ValueId value = result_.model.addValue(std::move(publicName), std::move(constant));
        scope.define(name, value);
        return value;
    }

    /// Defines the constant that `read` makes of a message. All the calls of a function share it.
    void defineConstant(Place place, std::string_view name, Scope& scope, const void* message,
                        FunctionRef<Tensor()> read) {
        WeightPtr& weight = weights_[message];
        attempt(place, [&] {
            if (weight != nullptr) return;
            weight = makeWeight(read());
            result_.parameters += weight->shape().total();
        });
        attempt(place, [&] { define(name, scope, weight); });
    }

    /// A tensor of 4-bit integers stays packed, since its readers may have a use for that.
    void defineTensor(Place place, std::string_view name, Scope& scope, const proto::TensorProto& tensor) {
        const NarrowType* narrow = findNarrowType(tensor.data_type());
        const bool staysPacked = narrow != nullptr && narrow->isInteger() && narrow->bits == 4;
        const auto value = static_cast<ValueId>(result_.model.values.size());
        const int64_t parameters = result_.parameters;
        defineConstant(place, name, scope, &tensor,
                       [&] { return staysPacked ? tensors_.readCodes(tensor) : tensors_.read(tensor); });
        types_.declare(value, tensor.data_type());
        if (!staysPacked || result_.model.values[value].constant == nullptr) return;
        const Shape shape(tensor.dims().data(), tensor.dims().data() + tensor.dims().size());
        packed_.emplace(value, PackedConstant{narrow, shape});
        if (result_.parameters != parameters) result_.parameters = parameters + shape.total();
    }

    /// Only the main graph's ports must be tensors.
    void declarePort(const proto::TypeProto& type, Port& port) {
        const proto::TypeProto& element = depth_ == 0 ? type : elementTypeOf(type);
        Port unused;
        readPortType(element, &element == &type ? port : unused);
        types_.declare(port.value, element.tensor_type().elem_type());
    }

    void addSources(const proto::GraphProto& source, Scope& scope, Graph& graph) {
        for (const proto::TensorProto& tensor : source.initializer()) {
            defineTensor({"initializer", tensor.name()}, tensor.name(), scope, tensor);
        }
        for (const proto::SparseTensorProto& sparse : source.sparse_initializer()) {
            const std::string& name = sparse.values().name();
            defineConstant({"initializer", name}, name, scope, &sparse, [&] { return tensors_.read(sparse); });
        }
        const auto firstInput = static_cast<ValueId>(result_.model.values.size());
        for (const proto::ValueInfoProto& input : source.input()) {
            const auto known = scope.values.find(input.name());
            if (known != scope.values.end() && known->second < firstInput) {
                if (depth_ == 0) addOptionalInput(input, known->second);
                continue;
            }
            attempt({"input", input.name()}, [&] {
                graph.inputs.push_back({define(input.name(), scope)});
                declarePort(input.type(), graph.inputs.back());
            });
        }
    }

    /// The model runs without this input, so a declaration that gyre can't use only leaves the shape free.
    void addOptionalInput(const proto::ValueInfoProto& input, ValueId value) {
        const WeightPtr& initializer = result_.model.values[value].constant;
        if (initializer == nullptr || packed_.contains(value) || !optionalValues_.insert(value).second) return;
        Port port{value};
        try {
            readPortType(input.type(), port);
        } catch (...) {
            caughtFault();
            port = {value};
        }
        port.type = initializer->type();
        result_.optionalInputs.push_back(std::move(port));
    }

    void addOutputs(const proto::GraphProto& source, const Scope& scope, Graph& graph) {
        for (const proto::ValueInfoProto& output : source.output()) {
            graph.outputs.push_back({findResult(output.name(), scope, "the graph")});
            attempt({"output", output.name()}, [&] { declarePort(output.type(), graph.outputs.back()); });
        }
    }

    static ValueId findResult(std::string_view name, const Scope& scope, std::string_view owner) {
        const ValueId value = scope.find(name).value_or(kNoValue);
        if (value == kNoValue)
            failModel("{}'s output '{}' is not given by any node, input or initializer", owner, name);
        return value;
    }

    void addNodes(const Repeated<proto::NodeProto>& nodes, Scope& scope, Graph& graph) {
        scope.values.reserve(scope.values.size() + nodes.size());
        if (graph.nodes.empty()) graph.nodes.reserve(nodes.size());
        for (const proto::NodeProto* node : sorter_.sort(nodes)) addNode(*node, scope, graph);
    }

    void addNode(const proto::NodeProto& source, Scope& scope, Graph& graph) {
        Node node{.name = scope.body.prefix + std::string(nameOf(source))};
        if (++nodeCount_ > kMaxNodes) failUnsupported("functions that expand to {}", tooManyNodes());
        if (callDepth_ > 0) countInlined(node.name.size() + source.ByteSizeLong());
        if (inlinedBytes_ > kMaxInlinedBytes) {
            failUnsupported("functions that expand past the limit of {}", describeBytes(kMaxInlinedBytes));
        }

        NamedAttributes attributes;
        attempt({source.op_type(), node.name}, [&] {
            node.inputs = findInputs(source, scope);
            attributes = bindAttributes(source, scope);
        });
        if (const Function* function = functions_.find(source)) {
            return inlineCall(*function, source, node, attributes, scope, graph);
        }
        ++result_.operatorCounts[operatorName(source)];
        if (source.op_type() == "Constant" && canonicalDomain(source.domain()).empty()) {
            return addConstant(source, node, attributes, scope);
        }
        addOperator(source, std::move(node), attributes, scope, graph);
    }

    static std::vector<ValueId> findInputs(const proto::NodeProto& source, const Scope& scope) {
        std::vector<ValueId> inputs;
        inputs.reserve(source.input().size());
        for (const std::string& name : source.input()) {
            const std::optional<ValueId> value = name.empty() ? kNoValue : scope.find(name);
            if (!value) failModel("it reads '{}', which is not given by any node, input or initializer", name);
            inputs.push_back(*value);
        }
        return inputs;
    }

    NamedAttributes bindAttributes(const proto::NodeProto& source, const Scope& scope) {
        NamedAttributes attributes;
        std::set<std::string_view> names;
        for (const proto::AttributeProto& attribute : source.attribute()) {
            if (!names.insert(attribute.name()).second) failModel("the attribute {} is given twice", attribute.name());
            const BoundAttribute bound = scope.bind(attribute);
            if (bound.value == nullptr) continue;
            if (bound.value != &attribute) countInlined(bound.value->ByteSizeLong());
            attributes.emplace_back(attribute.name(), bound);
        }
        return attributes;
    }

    void addConstant(const proto::NodeProto& source, const Node& node, const NamedAttributes& attributes,
                     Scope& scope) {
        const Place place{"Constant", node.name};
        attempt(place, [&] {
            if (attributes.size() == 1 && source.input().empty() && source.output().size() == 1) return;
            failModel("it has {} attributes, {} inputs and {} outputs, expected 1, 0 and 1", attributes.size(),
                      source.input().size(), source.output().size());
        });
        const std::string_view name = attributes[0].first;
        const proto::AttributeProto& value = *attributes[0].second.value;
        if (name == "value" && typeOf(value) == proto::AttributeProto::TENSOR) {
            return defineTensor(place, source.output(0), scope, value.t());
        }
        defineConstant(place, source.output(0), scope, &value,
                       [&] { return readConstant(name, readAttribute(value, tensors_)); });
    }

    const Operator* findExtra(const proto::NodeProto& source, const Scope& scope) const {
        const std::string_view domain = canonicalDomain(source.domain());
        const Operator* extra = extras_ != nullptr ? extras_->find(domain, source.op_type()) : nullptr;
        if (extra == nullptr) return nullptr;
        const int opset = scope.body.opsets.find(domain).value_or(1);
        const int served = domain.empty() ? std::clamp(opset, kOldestOpset, kNewestOpset) : opset;
        return registry_.find(domain, source.op_type(), served) == nullptr ? extra : nullptr;
    }

    void addOperator(const proto::NodeProto& source, Node node, const NamedAttributes& attributes, Scope& scope,
                     Graph& graph) {
        const std::string nodeName = node.name;
        const Place place{source.op_type(), nodeName};
        const Operator* extra = findExtra(source, scope);
        const TranslatedOperator* translated = nullptr;
        // The type of a tensor among the attributes, as in ConstantOfShape.
        int64_t valueType = 0;
        attempt(place, [&] {
            const ResolvedOperator resolved =
                extra != nullptr ? ResolvedOperator{extra, 1} : resolveOperator(source, scope.body.opsets, registry_);
            node.op = resolved.op;
            node.opset = resolved.opset;
            translated = resolved.translated;
            if (node.op == nullptr) unsupported_.add(resolved.lacking, node.name);
        });
        bool isUsable = node.op != nullptr;
        for (const auto& entry : attributes) {
            const BoundAttribute& bound = entry.second;
            Attribute& attribute = node.attributes.emplace_back(Attribute{std::string(entry.first), {}});
            if (typeOf(*bound.value) == proto::AttributeProto::GRAPH) {
                const Graph& subgraph = node.subgraphs.emplace_back(importSubgraph(bound.value->g(), *bound.scope));
                attribute.value =
                    SubgraphRef{node.subgraphs.size() - 1, subgraph.inputs.size(), subgraph.outputs.size()};
            } else if (isUsable) {
                isUsable = attempt(place, [&] { attribute.value = readAttribute(*bound.value, tensors_); });
                if (const auto* tensor = std::get_if<Tensor>(&attribute.value)) {
                    countInlined(tensor->byteSize());
                    valueType = bound.value->t().data_type();
                }
            }
        }
        attempt(place, [&] {
            for (const std::string& name : source.output()) {
                node.outputs.push_back(name.empty() ? kNoValue : define(name, scope));
            }
            if (!isUsable) return;
            if (!node.outputs.empty()) types_.declare(node.outputs[0], valueType);
            types_.follow(node);
            if (extra != nullptr) prepareExtra(node);
            const size_t firstNode = graph.nodes.size();
            if (extra == nullptr && translate(node, translated, graph)) {
                nodeCount_ += graph.nodes.size() - firstNode;
                return countInlined((graph.nodes.size() - firstNode) * node.name.size());
            }
            if (extra == nullptr && translated == nullptr) prepareLayer(node);
            if (!node.subgraphs.empty()) findCaptures(node);
            graph.nodes.push_back(std::move(node));
        });
    }

    /// An extra operator copies its constant inputs now, and wouldn't see a value that is set or widened later.
    void prepareExtra(Node& node) {
        for (const ValueId input : node.inputs) {
            optionalValues_.erase(input);
            const auto packed = packed_.find(input);
            if (packed == packed_.end()) continue;
            WeightPtr& constant = result_.model.values[input].constant;
            constant = makeWeight(widen(*packed->second.type, constant->plain(), packed->second.shape));
            packed_.erase(packed);
        }
        extras_->prepare(node, result_.model);
    }

    /// Returns true if other nodes have taken this one's place in `graph`.
    bool translate(Node& node, const TranslatedOperator* translated, Graph& graph) {
        // ONNX Runtime ignores stash_type, so some tools leave it at 0, which names no type.
        std::erase_if(node.attributes, [](const Attribute& attribute) {
            const auto* number = std::get_if<int64_t>(&attribute.value);
            return attribute.name == "stash_type" && number != nullptr && *number == 0;
        });
        if (translated == nullptr) return types_.translate(node, graph);
        if (translated->translate == nullptr) {
            hasSequences_ = true;
            return false;
        }
        Translation translation(context_, node,
                                types_.isFloat64(node.input(0)) ? DataType::Float64 : DataType::Float32);
        translated->translate(translation);
        translation.attributes.requireAllRead();
        translation.appendTo(graph);
        return true;
    }

    Graph importSubgraph(const proto::GraphProto& source, const Scope& outer) {
        if (++depth_ > kMaxSubgraphDepth) failUnsupported("{}", nestedTooDeeply());
        Graph graph;
        Scope scope{outer.body, &outer};
        addSources(source, scope, graph);
        addNodes(source.node(), scope, graph);
        addOutputs(source, scope, graph);
        --depth_;
        return graph;
    }

    void inlineCall(const Function& function, const proto::NodeProto& source, const Node& call,
                    const NamedAttributes& attributes, Scope& caller, Graph& graph) {
        if (++callDepth_ > kMaxCallDepth) failCallsTooDeep();
        const proto::FunctionProto& definition = function.definition;
        const Place place{source.op_type(), call.name};
        Body body{function.opsets, call.name + "/"};
        Scope scope{body};
        countInlined(function.attributes.size() + definition.input().size());
        attempt(place, [&] {
            if (source.input_size() > definition.input_size() || source.output_size() > definition.output_size()) {
                failModel("it has {} inputs and {} outputs, but its function has {} and {}", source.input_size(),
                          source.output_size(), definition.input_size(), definition.output_size());
            }
            for (int k = 0; k < definition.input_size(); ++k) scope.define(definition.input(k), call.input(k));
            for (int k = 0; k < source.output_size(); ++k) {
                if (source.output(k).empty()) continue;
                scope.results.emplace(definition.output(k), caller.publicName(source.output(k)));
            }
            body.arguments.insert(attributes.begin(), attributes.end());
            for (const auto& [name, value] : function.attributes) body.arguments.insert({name, {value, &scope}});
            for (const auto& [name, value] : attributes) {
                if (!function.attributes.contains(name)) failUnsupported("unknown attribute '{}'", name);
            }
        });
        addNodes(definition.node(), scope, graph);

        attempt(place, [&] {
            for (int k = 0; k < source.output_size(); ++k) {
                if (source.output(k).empty()) continue;
                bindResult(source.output(k), findResult(definition.output(k), scope, "its function"), caller, graph);
            }
        });
        --callDepth_;
    }

    /// A function may return an input, or one value twice. The caller's name then needs a value of its own.
    void bindResult(std::string_view name, ValueId value, Scope& caller, Graph& graph) {
        const std::string publicName = caller.publicName(name);
        if (result_.model.values[value].name == publicName) return caller.define(name, value);
        Node copy{.name = publicName,
                  .op = registry_.find("", "Identity", kNewestOpset),
                  .inputs = {value},
                  .outputs = {define(name, caller)}};
        if (copy.op == nullptr) return unsupported_.add("the operator Identity", publicName);
        prepareLayer(copy);
        types_.follow(copy);
        graph.nodes.push_back(std::move(copy));
    }

    void countInlined(size_t bytes) {
        if (callDepth_ > 0) inlinedBytes_ += bytes;
    }

    const ModelFile& file_;
    TensorReader& tensors_;
    const Registry& registry_;
    const ExtraOperators* extras_;
    const Opsets opsets_;
    const FunctionTable functions_;
    NodeSorter sorter_;
    UnsupportedList unsupported_;
    std::unordered_map<const void*, WeightPtr> weights_;
    std::set<ValueId> optionalValues_;
    size_t depth_ = 0;
    size_t callDepth_ = 0;
    size_t nodeCount_ = 0;
    size_t inlinedBytes_ = 0;
    bool hasSequences_ = false;
    PackedConstants packed_;
    ImportedModel result_;
    const ImportContext context_{result_.model, registry_, optionalValues_};
    DeclaredTypes types_{context_};
};

}  // namespace

ImportedModel importGraph(const ModelFile& file, TensorReader& tensors, const Registry& registry,
                          const ExtraOperators* extras) {
    if (file.model.opset_import().empty()) {
        failModel("it imports no opset, so it is cut short or older than any ONNX that gyre reads");
    }
    if (file.model.graph().output().empty()) failModel("the graph has no outputs");
    return GraphImporter(file, tensors, registry, extras).run();
}

}  // namespace gyre::engine
