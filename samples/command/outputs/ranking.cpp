#include "outputs/ranking.hpp"

#include "arguments.hpp"
#include "common.hpp"
#include "elements.hpp"
#include "plugins.hpp"

#include <algorithm>
#include <cmath>

namespace gyre::command {
namespace {

/// One past the classes' axis, or 0.
std::size_t classAxisEnd(const Shape& shape) {
    std::size_t end = shape.size();
    while (end > 0 && shape[end - 1] <= 1) --end;
    return end;
}

bool comesFirst(const Ranking::Entry& left, const Ranking::Entry& right) {
    if (std::isnan(left.score) != std::isnan(right.score)) return std::isnan(right.score);
    if (left.score > right.score || left.score < right.score) return left.score > right.score;
    return left.classIndex < right.classIndex;
}

}  // namespace

std::vector<std::string> readLabels(const std::string& path) {
    const std::string text = readText(path);
    std::vector<std::string> labels;
    for (const std::string_view line : split(text, "\n")) labels.emplace_back(line);
    while (!labels.empty() && labels.back().empty()) labels.pop_back();
    if (labels.empty()) failInput("{}: has no labels", path);
    return labels;
}

std::int64_t countClasses(const Shape& shape) {
    const std::size_t end = classAxisEnd(shape);
    return end == 0 ? 1 : shape[end - 1];
}

void Ranking::add(const Tensor& part, int top) {
    const std::int64_t classes = countClasses(part.shape());
    const std::int64_t kept = std::min<std::int64_t>(top, classes);
    classAxis = classAxisEnd(part.shape()) - 1;
    entriesPerRow = static_cast<std::size_t>(kept);
    std::vector<Entry> row;
    for (std::int64_t first = 0; first < part.total(); first += classes) {
        row.clear();
        for (const double score : doublesOf(part, first, classes)) row.push_back({std::ssize(row), score});
        std::partial_sort(row.begin(), row.begin() + kept, row.end(), comesFirst);
        entries.insert(entries.end(), row.begin(), row.begin() + kept);
    }
}

}  // namespace gyre::command
