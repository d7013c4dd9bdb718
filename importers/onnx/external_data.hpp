#pragma once

#include "importer/byte_source.hpp"

#include <memory>
#include <optional>
#include <set>
#include <string>

namespace gyre::engine {

/// Opens the files that hold a model's external data, and none outside its folder.
class ExternalFiles {
public:
    /// A model from memory has no path, and can have no external data.
    explicit ExternalFiles(std::optional<std::string> modelPath) : modelPath_(std::move(modelPath)) {}

    /// Valid until the next call. Its faults don't name the location.
    ByteSource& open(const std::string& location);
    const std::set<std::string>& opened() const { return opened_; }

private:
    std::set<std::string> opened_;
    std::optional<std::string> modelPath_;
    std::string location_;
    std::unique_ptr<ByteSource> file_;
};

}  // namespace gyre::engine
