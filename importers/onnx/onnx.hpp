#pragma once

#include "graph/graph.hpp"
#include "importer/byte_source.hpp"

#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace gyre::engine {

struct ImportedModel {
    /// Constant nodes have become constants, and calls of the model's functions their bodies. Operators without
    /// a layer are translated (see translate/). If anything is unsupported, only the graph's inputs and outputs may be
    /// used.
    Model model;
    /// The initializers that the main graph also lists as inputs. In `model` they are constants, and not inputs.
    std::vector<Port> optionalInputs;
    /// How often each operator occurs in the file, subgraphs included.
    std::map<std::string, size_t> operatorCounts;
    /// The elements of all the constants.
    int64_t parameters = 0;
    /// Everything that gyre can't run, one line each.
    std::vector<std::string> unsupported;
    /// The files of external data that were read, relative to the model's folder.
    std::set<std::string> externalFiles;
};

/// Operators from outside the registry, for the nodes that it has none for.
class ExtraOperators {
public:
    virtual ~ExtraOperators() = default;

    /// Null if there is none. The default domain is "".
    virtual const Operator* find(std::string_view domain, const std::string& name) const = 0;
    /// Stands in for prepareLayer, on a node of an operator that find gave.
    virtual void prepare(Node& node, const Model& model) const = 0;
};

/// A wrong or unreadable model is a Model fault. The registry must outlive the result.
ImportedModel importOnnxFile(const std::string& path, const Registry& registry, const ExtraOperators* extras = nullptr);
/// The same from memory, where there can be no external data.
ImportedModel importOnnxBytes(std::string_view bytes, const Registry& registry, const ExtraOperators* extras = nullptr);

/// A serialised TensorProto. A wrong one is an Input fault.
Tensor readTensorProto(ByteSource& source);

}  // namespace gyre::engine
