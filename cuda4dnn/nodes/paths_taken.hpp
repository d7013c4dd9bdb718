#pragma once

#include <algorithm>
#include <string>
#include <vector>

namespace gyre::cuda4dnn {

/// For the profile of a node whose path depends on addresses, or on what a library accepts at each call. It remembers
/// all that were taken, since a graph of any of them may be replayed.
template <typename Path>
class PathsTaken {
public:
    void add(Path path) {
        if (std::find(paths_.begin(), paths_.end(), path) == paths_.end()) paths_.push_back(path);
    }

    /// As in "cuDNN 1 or direct". Before the first run it names the path that is planned.
    template <typename NameOf>
    std::string describe(Path planned, const NameOf& nameOf) const {
        std::string text = nameOf(paths_.empty() ? planned : paths_[0]);
        for (size_t k = 1; k < paths_.size(); ++k) text += " or " + nameOf(paths_[k]);
        return text;
    }

private:
    std::vector<Path> paths_;
};

}  // namespace gyre::cuda4dnn
