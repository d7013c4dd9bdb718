#include "importer/onnx.hpp"

#include "importer/graph_importer.hpp"

namespace gyre::engine {
namespace {

ImportedModel importSource(ByteSource& source, std::optional<std::string> path, const Registry& registry,
                           const ExtraOperators* extras) {
    const ModelFile file(source);
    TensorReader tensors(source, file.tables, std::move(path));
    ImportedModel imported = importGraph(file, tensors, registry, extras);
    imported.externalFiles = tensors.externalFiles().opened();
    return imported;
}

/// Inside a catch block: throws the fault again, with Model and Input faults as `blame`.
[[noreturn]] void rethrowAs(Fault blame) {
    const auto [fault, message] = caughtFault();
    fail(fault == Fault::Model || fault == Fault::Input ? blame : fault, message);
}

}  // namespace

ImportedModel importOnnxFile(const std::string& path, const Registry& registry, const ExtraOperators* extras) {
    try {
        ByteSource source(ByteSource::File{path});
        return importSource(source, path, registry, extras);
    } catch (...) {
        rethrowAt(path, Fault::Model);
    }
}

ImportedModel importOnnxBytes(std::string_view bytes, const Registry& registry, const ExtraOperators* extras) {
    try {
        ByteSource source(bytes);
        return importSource(source, std::nullopt, registry, extras);
    } catch (...) {
        rethrowAs(Fault::Model);
    }
}

Tensor readTensorProto(ByteSource& source) {
    try {
        proto::TensorProto tensor;
        SideTables tables;
        parseTensor(source, tensor, tables);
        return TensorReader(source, tables, std::nullopt).read(tensor);
    } catch (...) {
        rethrowAs(Fault::Input);
    }
}

}  // namespace gyre::engine
