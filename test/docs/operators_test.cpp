#include "importer/translate/translation.hpp"
#include "layers/builtin_operators.hpp"
#include "support/catch.hpp"
#include "support/files.hpp"

#include <algorithm>
#include <cstdlib>

namespace gyre::test {
namespace {

using namespace engine;

constexpr std::string_view kIntroduction = R"(# Operators

Generated from the registry by `GYRE_UPDATE_DOCS=1 build/test/test_docs`.

The types are those of the first input. `float` is float16, float32 and float64; `int` and `uint` are 8 to 64 bits wide.
float16 is [computed in float32](onnx.md#float16-models). Every operator runs on the CPU.

The last column is for a [GPU](cuda.md), where `float` is float16 and float32. A `view` needs no node. Whatever is blank there
falls back to the CPU, as do tensors of 2^30 elements or more, or of more than six axes that can't be merged.

`Constant` nodes and calls of a model's own functions are resolved on loading. So are the operators that are marked
`translated`: they become [other operators](onnx.md#onnx-runtimes-operators), which run where their own rows say. `float`
includes [bfloat16 and narrower types](onnx.md#bfloat16-and-narrower-types) wherever ONNX allows them. Strings, maps and
complex numbers aren't supported, nor are the operators on them.
)";

/// Whether a layer has a node is known only once it is planned, so the registry cannot give this column.
constexpr std::pair<std::string_view, std::string_view> kCudaNodes[] = {
    {"yes",
     "Cast CastLike CenterCropPad Concat ConstantOfShape DepthToSpace Flatten Gather Pad Reshape SpaceToDepth Squeeze "
     "Tile Unsqueeze Where"},
    {"view", "Expand Identity OptionalGetElement Slice Split Transpose"},
    {"view, in inference", "Dropout"},
    {"while planning", "BlackmanWindow HammingWindow HannWindow MelWeightMatrix OptionalHasElement Shape Size"},
    {"its subgraphs", "If Loop Scan"},
    {"float",
     "Abs Acos Acosh Add ArgMax ArgMin Asin Asinh Atan Atanh AveragePool BiasGelu Ceil Celu Clip Conv ConvTranspose "
     "Cos "
     "Cosh Div Elu Equal Erf Exp FastGelu Floor Gelu Gemm GlobalAveragePool GlobalMaxPool Greater GreaterOrEqual "
     "GroupNormalization HardSigmoid HardSwish InstanceNormalization IsInf IsNaN LeakyRelu Less LessOrEqual Log "
     "LogSoftmax MatMul Max Mean Min Mish Mod Mul Neg PRelu Pow QuickGelu RMSNormalization Reciprocal ReduceL1 "
     "ReduceL2 "
     "ReduceLogSum ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare Relu Round Selu Shrink Sigmoid "
     "Sign Sin Sinh Softmax Softplus Softsign Sqrt Sub Sum Swish Tan Tanh ThresholdedRelu"},
    {"all but float64", "Conv2D GRU LSTM RNN SRU"},
    {"float; any type for nearest", "Resize Upsample"},
    {"float, with constant parameters", "BatchNormalization"},
    {"float, with p of 1 or 2", "GlobalLpPool"},
    {"float, without Mean and InvStdDev", "LayerNormalization"},
    {"float, without Indices", "MaxPool"},
};

std::string_view describeCudaNode(std::string_view name) {
    for (const auto& [description, names] : kCudaNodes) {
        if (fmt::format(" {} ", names).find(fmt::format(" {} ", name)) != std::string::npos) return description;
    }
    return {};
}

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
    std::vector<const Operator*> operators = builtinOperators().operators();
    for (const TranslatedOperator& translated : translatedOperators()) operators.push_back(&translated.op);
    std::ranges::stable_sort(operators, {}, [](const Operator* entry) {
        return std::tuple(entry->info.domain, entry->info.name, entry->info.since);
    });
    for (const Operator* entry : operators) {
        const OperatorInfo& info = entry->info;
        if (info.domain == kInternalDomain || (info.domain.empty() && info.until < kOldestOpset)) continue;
        if (std::exchange(domain, info.domain) != info.domain) {
            page += fmt::format("\n## {}\n\n| Operator | Opsets | Types | CUDA |\n|---|---|---|---|\n",
                                domain.empty() ? "ai.onnx" : domain);
        }
        page += fmt::format("| {} | {} | {} | {} |\n", info.name, describeOpsets(info), describeTypes(info.types),
                            entry->create ? describeCudaNode(info.name) : "translated");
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
