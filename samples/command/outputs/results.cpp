#include "outputs/results.hpp"

#include "elements.hpp"
#include "json.hpp"
#include "outputs/output_files.hpp"

namespace gyre::command {
namespace {

/// An output of up to this many elements is shown in full.
constexpr std::int64_t kMostShown = 32;

bool isShown(const Output& output) { return output.shape.total() > 0 && output.shape.total() <= kMostShown; }

/// Integers keep all their digits.
Json valuesOf(const Tensor& tensor) {
    if (isFloat(tensor.type())) return doublesOf(tensor, 0, tensor.total());
    if (tensor.type() == DataType::UInt64) return tensor.toVector<std::uint64_t>();
    return tensor.convertedTo(DataType::Int64).toVector<std::int64_t>();
}

std::string describe(const Summary& summary, DataType type) {
    const int digits = isFloat(type) ? 6 : 15;
    std::string text;
    if (summary.finite > 0) {
        text = fmt::format(", min {:.{}g}, max {:.{}g}, mean {:g}", summary.least, digits, summary.greatest, digits,
                           summary.mean());
    }
    if (summary.nans > 0) text += fmt::format(", {} NaN", summary.nans);
    if (summary.infinities > 0) text += fmt::format(", {} infinite", summary.infinities);
    return text;
}

/// The axes before the classes'.
Shape rowsOf(const Output& output, const Ranking& ranking) {
    return {output.shape.begin(), output.shape.begin() + ranking.classAxis};
}

}  // namespace

Results::Results(const Net& net, const Options& options)
    : options_(options),
      names_(namesOf(net.outputs())),
      inputFiles_(options.input.values),
      summaries_(names_.size()),
      rankings_(names_.size()) {
    for (const auto* files : {&options.streaming.frames, &options.streaming.sequences}) {
        inputFiles_.insert(inputFiles_.end(), files->begin(), files->end());
    }
    if (!options.output.archive.empty()) checkArchivePlace(options.output.archive, inputFiles_);
    if (!options.output.labels.empty()) labels_ = readLabels(options.output.labels);
}

bool Results::writes() const { return !options_.output.folder.empty() || !options_.output.archive.empty(); }

bool Results::prints() const { return !writes() || options_.output.top > 0 || options_.json; }

std::int64_t Results::mostNeeded() const { return writes() ? INT64_MAX : kMostShown; }

void Results::summarize(const std::vector<Tensor>& parts) {
    if (!prints()) return;
    for (std::size_t number = 0; number < parts.size(); ++number) summaries_[number].add(parts[number]);
}

void Results::rank(const std::vector<Tensor>& parts) {
    if (options_.output.top == 0) return;
    bool hasRanked = false;
    for (std::size_t number = 0; number < parts.size(); ++number) {
        const std::int64_t classes = countClasses(parts[number].shape());
        if (classes < 2 || (!labels_.empty() && classes != std::ssize(labels_))) continue;
        rankings_[number].add(parts[number], options_.output.top);
        hasRanked = true;
    }
    if (hasRanked) return;
    std::string counts;
    for (std::size_t number = 0; number < parts.size(); ++number) {
        if (isAbsent(parts[number])) continue;
        counts += fmt::format("{} '{}' has {}", counts.empty() ? ":" : ",", names_[number],
                              countClasses(parts[number].shape()));
    }
    if (labels_.empty()) failInput("--top needs an output of two classes or more{}", counts);
    failInput("{} has {} labels, one on each line, and no output has that many classes{}", options_.output.labels,
              labels_.size(), counts);
}

void Results::deliver(const Outputs& outputs) const {
    if (!options_.output.folder.empty()) writeFolder(options_.output.folder, outputs, inputFiles_);
    if (!options_.output.archive.empty()) {
        std::vector<NamedTensor> arrays;
        for (const auto& [number, output] : outputs) arrays.push_back({names_[number], output.tensor});
        writeArchive(options_.output.archive, arrays);
    }
    if (prints()) options_.json ? printAsJson(outputs) : printText(outputs);
}

void Results::printText(const Outputs& outputs) const {
    for (const auto& [number, output] : outputs) {
        fmt::print("{}: {}{}{}\n", names_[number], toString(output.type), toString(output.shape),
                   describe(summaries_[number], output.type));
        const Ranking& ranking = rankings_[number];
        if (ranking.entries.empty() && isShown(output)) {
            std::string line = " ";
            for (const Json& value : valuesOf(output.tensor)) {
                line += " " + (value.is_number_float() ? fmt::format("{:g}", value.get<double>()) : value.dump());
            }
            fmt::print("{}\n", line);
        }
        const Shape rows = rowsOf(output, ranking);
        for (std::size_t k = 0; k < ranking.entries.size(); ++k) {
            const auto [classIndex, score] = ranking.entries[k];
            const auto row = static_cast<std::int64_t>(k / ranking.entriesPerRow);
            fmt::print("{}  {:>10g}  {:>5}{}\n", rows.total() > 1 ? "  " + toString(unravel(row, rows)) : "", score,
                       classIndex, labels_.empty() ? "" : "  " + labels_[static_cast<std::size_t>(classIndex)]);
        }
    }
}

void Results::printAsJson(const Outputs& outputs) const {
    Json list = Json::array();
    for (const auto& [number, output] : outputs) {
        const Summary& summary = summaries_[number];
        Json json = {{"name", names_[number]}, {"type", toString(output.type)},   {"shape", toJson(output.shape)},
                     {"min", summary.least},   {"max", summary.greatest},         {"mean", summary.mean()},
                     {"nans", summary.nans},   {"infinities", summary.infinities}};
        if (isShown(output)) json["values"] = valuesOf(output.tensor);
        const Ranking& ranking = rankings_[number];
        for (std::size_t k = 0; k < ranking.entries.size(); ++k) {
            const auto [classIndex, score] = ranking.entries[k];
            Json entry = {{"class", classIndex}, {"score", score}};
            if (!labels_.empty()) entry["label"] = labels_[static_cast<std::size_t>(classIndex)];
            json["top"][k / ranking.entriesPerRow].push_back(std::move(entry));
        }
        list.push_back(std::move(json));
    }
    printJson({{"outputs", std::move(list)}});
}

}  // namespace gyre::command
