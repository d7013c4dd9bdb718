#include "core/registry.hpp"

namespace gyre::engine {

void Registry::add(Operator entry) {
    const std::pair key(entry.info.domain, entry.info.name);
    operators_.emplace(key, std::move(entry));
}

const Operator* Registry::find(std::string_view domain, std::string_view name, int opset) const {
    for (auto [entry, last] = operators_.equal_range({domain, name}); entry != last; ++entry) {
        const OperatorInfo& info = entry->second.info;
        if (info.since <= opset && opset <= info.until) return &entry->second;
    }
    return nullptr;
}

std::vector<const Operator*> Registry::operators() const {
    std::vector<const Operator*> all;
    all.reserve(operators_.size());
    for (const auto& [key, entry] : operators_) all.push_back(&entry);
    return all;
}

PrototypePtr Registry::share(const LayerPrototype* prototype) { return PrototypePtr(prototype); }

}  // namespace gyre::engine
