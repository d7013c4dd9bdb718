#pragma once

#include <gyre/layer.hpp>

#include "dnn/adapters/layer_adapter.hpp"
#include "dnn/layers/blobs.hpp"
#include "graph/graph.hpp"

#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

namespace gyre {

struct UserLayer;

/// A Net as cv::dnn shows it: numbered layers, joined by pins, to which more can be added. It begins from an imported
/// model, which may be empty, and makes the model that the engine runs.
class LayerGraph {
public:
    /// An input or an output of a layer.
    struct Pin {
        int layer = -1;
        int index = 0;
    };

    struct Entry {
        enum class Kind { Inputs, Node, Output, Added };

        /// Null for an imported node that was never exposed.
        Layer* layer() const { return shared ? shared->get() : nullptr; }

        Kind kind;
        std::string name;
        std::string type;
        /// The output that feeds each input, or no layer.
        std::vector<Pin> sources{};
        /// An added layer gets its outputs when the model is built.
        std::vector<engine::ValueId> outputs{};
        /// A Node's position in the imported graph.
        size_t node = 0;

        /// A Net and its clones share one cv::Ptr, so that its count of references shows whether a caller has another.
        std::shared_ptr<const cv::Ptr<Layer>> shared{};
        std::shared_ptr<UserLayer> user{};
        /// What the model was built from: the graph of one of gyre's classes, or else the layer's blobs.
        LayerAdapter::Graph graph{};
        BlobSnapshot snapshot{};
        /// A caller of this Net may have written into the blobs since their elements were last compared. The elements
        /// can be reached only through the layer or a Mat, so once nobody holds either, this is false until expose().
        bool mayBeEdited = true;
    };

    explicit LayerGraph(engine::Model imported);

    /// For another Net. The copy shares the added layers and the users' layers, but not the copies of imported weights.
    /// It keeps the weights that it has now when their elements are written to, unless it exposes the layer itself.
    LayerGraph clone() const;

    /// The imported model, whose inputs are the Net's.
    const engine::Model& imported() const { return imported_; }
    const std::vector<Entry>& entries() const { return entries_; }
    /// An InputError if no layer has this id.
    const Entry& entry(int id) const;
    /// The layer that has this name or computes this tensor, or -1.
    int find(const std::string& name) const;
    /// As find, but an unknown name is an InputError.
    int require(const std::string& name) const;
    /// The layers whose outputs are the Net's.
    std::vector<int> unconnected() const;
    /// The constants that an imported node reads.
    std::vector<engine::ValueId> constantsOf(int id) const;

    /// The layer object for a caller, who may then edit its blobs.
    cv::Ptr<Layer> expose(int id);
    int add(const std::string& name, const std::string& type, LayerParams& params);
    /// The output that addLayerToPrev continues from.
    Pin last() const;
    Pin outputPin(const std::string& alias) const;
    Pin inputPin(const std::string& alias) const;
    void connect(Pin from, Pin to);
    int registerOutput(const std::string& name, Pin source);
    void nameInputs(const std::vector<std::string>& names);

    /// Whether the model must be built again. It reads the elements of the blobs that a caller holds, or has held since
    /// the last call.
    bool isStale();
    engine::Model build();

    /// In the built model: all the outputs of an added layer, or one by its pin. Empty for any other name.
    std::vector<engine::ValueId> addedValues(const std::string& name) const;
    /// The first output of the added user's layer that a name refers to, if it hasn't yet said how many it has.
    std::optional<engine::ValueId> uncountedOutput(const std::string& name) const;

private:
    int append(Entry entry);
    int appendAdded(const std::string& name, const std::string& type, LayerParams& params);
    /// Refuses an output that can't exist, and makes it if it is a new input of a Net built by hand.
    void requireOutput(Pin output);
    void importNodes();
    void importOutputs();
    void addInputs(size_t count);
    /// `alias` names a tensor or a layer, or is "layer.port".
    std::optional<Pin> findPin(const std::string& alias, bool isInput) const;

    std::vector<size_t> blobInputs(const Entry& entry) const;
    void takeBlobs(Entry& entry);
    std::vector<int> addedInOrder() const;
    void lower(Entry& entry, size_t requiredOutputs, engine::Model& model);

    engine::Model imported_;
    std::vector<Entry> entries_;
    std::unordered_map<std::string, int> idsByName_;
    std::unordered_map<std::string, Pin> pinsByTensor_;
    /// The layer for each of the imported model's outputs.
    std::vector<int> importedOutputs_;
    /// The layers that registerOutput has returned, in order.
    std::vector<int> registered_;
    size_t firstAdded_ = 0;
    /// Constants with this ValueId or a higher one replace blobs that the caller has changed.
    size_t firstReplacement_ = imported_.values.size();
    /// The entries that have a layer object.
    std::vector<int> watched_;
    bool isEdited_ = false;
};

}  // namespace gyre
