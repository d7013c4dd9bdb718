#pragma once

#include "core/layer.hpp"

#include <functional>
#include <string>
#include <vector>

namespace gyre::engine {

/// Multiplies tensors whose axes have labels, and sums over the labels that the output lacks. It takes them in pairs
/// from the left, each as a matrix product where it is one and otherwise as an elementwise product and a reduction.
class Contraction {
public:
    /// One character for each axis.
    using Labels = std::string;

    Contraction() = default;
    /// The inputs have one type and any layouts. Axes with one label must have one size, or 1.
    Contraction(const Inputs& in, const std::vector<Labels>& inputLabels, const Labels& outputLabels);

    /// Compact in whichever order is cheapest, unless it is a view of input 0.
    const TensorSpec& output() const { return output_; }
    bool isView() const { return isView_; }
    size_t scratchBytes() const { return static_cast<size_t>(scratchBytes_); }

    void run(const ForwardArgs& args) const;

private:
    /// An input, or else an offset in the scratch memory.
    struct Place {
        bool isInput = false;
        int64_t position = 0;
    };

    /// A tensor without axes of size 1, and with each label once.
    struct Term {
        bool has(char label) const { return labels.find(label) != Labels::npos; }
        /// With the axes of `order`, of size 1 for a label that it lacks.
        TensorSpec arranged(const Labels& order) const;

        Labels labels;
        TensorSpec spec;
        Place place;
    };

    using Work =
        std::function<void(const void* left, const void* right, void* result, void* scratch, ThreadPool& pool)>;

    struct Operation {
        Work work;
        Place left, right, scratch, result;
    };

    Term inputTerm(const Inputs& in, size_t index, const Labels& labels);
    Shape shapeOf(const Labels& labels) const;
    Term addOperation(Work work, const Term& left, const Term& right, size_t scratchBytes, const Labels& labels,
                      const TensorSpec& result);
    Term denseCopy(const Term& term, const Labels& order);
    Term sumAllBut(Term term, const Labels& kept);
    Term contract(const Term& left, const Term& right, const Labels& kept);
    Term multiplyElements(const Term& left, const Term& right, const Labels& order);
    Term multiplyMatrices(Term left, Term right, const Labels& batch, const Labels& rows, const Labels& depth,
                          const Labels& columns);

    /// By label.
    std::vector<int64_t> sizes_;
    int threads_ = 1;
    std::vector<Operation> operations_;
    TensorSpec output_;
    bool isView_ = false;
    int64_t scratchBytes_ = 0;
};

}  // namespace gyre::engine
