#pragma once

#include "common.hpp"
#include "outputs/ranking.hpp"
#include "outputs/summary.hpp"

namespace gyre::command {

/// What run and stream do with a model's outputs: write them, summarise them and rank them.
class Results {
public:
    /// Reads the labels and checks the output's place, so that a mistake in either shows before the model runs. The
    /// options must outlive this.
    Results(const Net& net, const Options& options);

    /// The most elements of an output that deliver needs to be given.
    std::int64_t mostNeeded() const;

    // Each takes a further part of each output, or Tensor(), and does nothing unless the options ask for its work.
    void summarize(const std::vector<Tensor>& parts);
    /// The parts must hold whole rows, in their order. It is an error if no part has the classes to be ranked.
    void rank(const std::vector<Tensor>& parts);

    /// Writes the files, and then prints the report.
    void deliver(const Outputs& outputs) const;

private:
    bool writes() const;
    bool prints() const;
    void printText(const Outputs& outputs) const;
    void printAsJson(const Outputs& outputs) const;

    const Options& options_;
    std::vector<std::string> names_;
    std::vector<Argument> inputFiles_;
    std::vector<std::string> labels_;
    std::vector<Summary> summaries_;
    std::vector<Ranking> rankings_;
};

}  // namespace gyre::command
