#include "check/expected.hpp"
#include "check/first_difference.hpp"
#include "check/report.hpp"

#include <algorithm>

namespace gyre::command {
namespace {

constexpr const char* kPlainRun = "a plain run on the CPU";

Tolerance chooseTolerance(const Options& options) {
    const std::string& precision = options.model.precision;
    const Tolerance usual = precision == "int8"   ? Tolerance{5e-2, 5e-2}
                            : precision == "fp16" ? Tolerance{1e-2, 1e-2}
                                                  : Tolerance{1e-4, 1e-3};
    return {options.check.absoluteTolerance.value_or(usual.absolute),
            options.check.relativeTolerance.value_or(usual.relative)};
}

/// Float32 on the CPU, with no pass and no Winograd convolution: each node is computed as the model spells it.
Net loadPlainNet(const ModelOptions& model) {
    return loadNet({.path = model.path,
                    .threads = model.threads,
                    .saveMemory = true,
                    .memoryLimit = model.memoryLimit,
                    .timeout = model.timeout,
                    .disabledPasses = {"all"}});
}

std::set<std::string> namesThatDiffer(const std::vector<Comparison>& comparisons) {
    std::set<std::string> names;
    for (const Comparison& result : comparisons) {
        if (!result.agrees()) names.insert(result.name);
    }
    return names;
}

class Checker {
public:
    explicit Checker(const Options& options)
        : options_(options),
          net_(loadNet(options.model)),
          reader_(net_, options.input, /*guessesSizes=*/options.check.expected.empty()) {
        report_.tested = options.model.backend + " " + options.model.precision;
        report_.tolerance = chooseTolerance(options);
    }

    CheckReport run() {
        reader_.explainFailure([&] {
            if (options_.streaming.chunk > 0) return checkChunks();
            options_.check.expected.empty() ? checkAgainstPlainRun() : checkAgainstExpected();
        });
        report_.madeUp = reader_.madeUp();
        return report_;
    }

private:
    void checkAgainstPlainRun() {
        std::vector<NamedTensor> inputs = reader_.read();
        reader_.requireOptionsUsed(options_.streaming);
        for (const std::string& name : reader_.missing()) inputs.push_back(reader_.makeUp(name));
        report_.reference = kPlainRun;
        compareOutputs(wholeRunner(net_, inputs), wholeRunner(loadPlainNet(options_.model), inputs),
                       namesOf(net_.outputs()));
    }

    void checkChunks() {
        const ChunkedRun run = prepareChunkedRun(net_, reader_, options_.streaming);
        reader_.requireOptionsUsed(options_.streaming);
        if (run.outputs.empty()) failInput("every output of the model is state, so there is nothing to compare");
        report_.tested += fmt::format(" in chunks of {}", options_.streaming.chunk);
        report_.reference = "the whole sequence";
        compareOutputs(run.chunks, run.whole, run.outputs);
    }

    void checkAgainstExpected() {
        const std::vector<NamedTensor> inputs = reader_.read();
        reader_.requireOptionsUsed(options_.streaming);
        const std::map<std::string, Tensor> expected = readExpected(net_, options_.check.expected);
        const Runner tested = wholeRunner(net_, inputs);
        const Runner lookUp = [&](const std::vector<std::string>& names) {
            std::vector<Tensor> tensors;
            for (const std::string& name : names) tensors.push_back(expected.at(name));
            return tensors;
        };

        std::vector<std::string> outputs;
        for (const TensorInfo& output : net_.outputs()) {
            (expected.contains(output.name) ? outputs : report_.unchecked).push_back(output.name);
        }
        std::vector<std::string> inner;
        for (const auto& [name, tensor] : expected) {
            if (std::ranges::count(outputs, name) == 0) inner.push_back(name);
        }
        // The outputs have a run of their own, since asking for inner tensors keeps layers from being fused.
        report_.reference = "the expected values";
        report_.comparisons = compareRuns(tested, lookUp, outputs, report_.tolerance);
        for (const Comparison& result : compareRuns(tested, lookUp, inner, report_.tolerance)) {
            report_.comparisons.push_back(result);
        }
        const std::set<std::string> differing = namesThatDiffer(report_.comparisons);
        if (differing.empty()) return;
        if (!inner.empty()) return nameEarliest(differing);

        const Runner plain = wholeRunner(loadPlainNet(options_.model), inputs);
        const std::set<std::string> unlikePlain =
            namesThatDiffer(compareRuns(tested, plain, {differing.begin(), differing.end()}, report_.tolerance));
        report_.plainRunAgrees = unlikePlain.empty();
        locate(tested, plain, kPlainRun, unlikePlain);
    }

    void compareOutputs(const Runner& tested, const Runner& reference, const std::vector<std::string>& outputs) {
        report_.comparisons = compareRuns(tested, reference, outputs, report_.tolerance);
        locate(tested, reference, report_.reference, namesThatDiffer(report_.comparisons));
    }

    /// Searches the tensors up to the last of the outputs that differ.
    void locate(const Runner& tested, const Runner& reference, const std::string& referenceName,
                const std::set<std::string>& differing) {
        if (differing.empty()) return;
        std::vector<InnerTensor> tensors = inspectONNX(options_.model.path).innerTensors;
        while (!tensors.empty() && !differing.contains(tensors.back().name)) tensors.pop_back();
        report_.first = findFirstDifference(tested, reference, namesOf(tensors), report_.tolerance);
        if (!report_.first) return;
        report_.origin = *std::ranges::find(tensors, report_.first->name, &InnerTensor::name);
        report_.firstReference = referenceName;
    }

    /// Names the first in the graph of the tensors that have been found to differ.
    void nameEarliest(const std::set<std::string>& differing) {
        for (const InnerTensor& tensor : inspectONNX(options_.model.path).innerTensors) {
            if (!differing.contains(tensor.name)) continue;
            report_.first = *std::ranges::find(report_.comparisons, tensor.name, &Comparison::name);
            report_.origin = tensor;
            report_.firstReference = report_.reference;
            return;
        }
    }

    const Options& options_;
    Net net_;
    InputReader reader_;
    CheckReport report_;
};

}  // namespace

void check(const Options& options) {
    const CheckReport report = Checker(options).run();
    options.json ? printAsJson(report) : printText(report);
    const std::set<std::string> differing = namesThatDiffer(report.comparisons);
    if (differing.empty()) return;
    throw std::runtime_error(fmt::format("{} {} from {}", listNames({differing.begin(), differing.end()}),
                                         differing.size() == 1 ? "differs" : "differ", report.reference));
}

}  // namespace gyre::command
