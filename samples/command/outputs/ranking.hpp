#pragma once

// The highest scores of an output, for --top and --labels.

#include <gyre/tensor.hpp>

#include <string>
#include <vector>

namespace gyre::command {

/// One label for each line, without the spaces around it. Empty lines at the end don't count.
std::vector<std::string> readLabels(const std::string& path);

/// The classes lie along an output's last axis of a size above 1. This is that size, or 1 where there is none.
std::int64_t countClasses(const Shape& shape);

/// The best classes of each row, best first. Of equal scores the lower class comes first, and NaN comes last.
struct Ranking {
    struct Entry {
        std::int64_t classIndex;
        double score;
    };

    /// Appends the rows of `part`, which has two classes or more, and as many as any earlier part.
    void add(const Tensor& part, int top);

    std::size_t classAxis = 0;
    std::size_t entriesPerRow = 0;
    std::vector<Entry> entries;
};

}  // namespace gyre::command
