#include "layers/builtin_operators.hpp"
#include "support/catch.hpp"
#include "support/files.hpp"

#include <cstdlib>

namespace gyre::test {
namespace {

using namespace engine;

constexpr std::string_view kIntroduction = R"(# Operators

Generated from the registry by `GYRE_UPDATE_DOCS=1 build/test/test_docs`.

The types are those of the first input. `float` is float16, float32 and float64; `int` and `uint` are 8 to 64 bits wide.
Layers that compute see float16 widened to float32, and their results are rounded back. Every operator runs on the CPU,
and none has a CUDA node.

`Constant` nodes and calls of a model's own functions are resolved on loading. Sequences, maps, optionals, strings,
bfloat16 and the types narrower than a byte or a float16 aren't supported, nor are the operators on them.
)";

std::string describeTypes(TypeSet types) {
    if (types == kAllTypes) return "all";
    std::string text;
    const auto add = [&](const std::string& words) { text += (text.empty() ? "" : ", ") + words; };
    for (const auto& [group, name] : {std::pair{kFloats, "float"}, {kSigned, "int"}, {kUnsigned, "uint"}}) {
        if ((types & group) != group) continue;
        add(name);
        types &= ~group;
    }
    if (types != 0) add(typeNames(types));
    return text.empty() ? "no input" : text;
}

std::string describeOpsets(const OperatorInfo& info) {
    if (!info.domain.empty()) return std::to_string(info.since);
    const int first = std::max(info.since, kOldestOpset);
    return first == info.until ? std::to_string(first) : fmt::format("{} to {}", first, info.until);
}

std::string operatorsPage() {
    std::string page(kIntroduction);
    std::string_view domain = kInternalDomain;
    for (const Operator* entry : builtinOperators().operators()) {
        const OperatorInfo& info = entry->info;
        if (info.domain == kInternalDomain || (info.domain.empty() && info.until < kOldestOpset)) continue;
        if (std::exchange(domain, info.domain) != info.domain) {
            page += fmt::format("\n## {}\n\n| Operator | Opsets | Types |\n|---|---|---|\n",
                                domain.empty() ? "ai.onnx" : domain);
        }
        page += fmt::format("| {} | {} | {} |\n", info.name, describeOpsets(info), describeTypes(info.types));
    }
    return page;
}

TEST_CASE("The page of operators is what the registry generates", "[docs]") {
    const std::string path = sourcePath("docs/operators.md");
    if (std::getenv("GYRE_UPDATE_DOCS") != nullptr) writeFile(path, operatorsPage());
    INFO("Run this test with GYRE_UPDATE_DOCS=1 to write the page again");
    CHECK((readFile(path) == operatorsPage()));
}

}  // namespace
}  // namespace gyre::test
