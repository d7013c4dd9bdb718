#include "layers/loss/likelihood_loss.hpp"

#include "kernels/normalize.hpp"

namespace gyre::engine {

LikelihoodLossLayer::LikelihoodLossLayer(NodeReader& node, Scores scores)
    : scores_(scores),
      reduction_(node.choice<Reduction>("reduction", {"mean", "sum", "none"})),
      ignored_(node.find<int64_t>("ignore_index")) {}

MemoryShapes LikelihoodLossLayer::getMemoryShapes(const Inputs& in) const {
    in.expectRankAtLeast(X, 2, "[batch, classes, ...]");
    const Shape& x = in[X].shape;
    Shape labels(x.begin() + 1, x.end());
    labels[0] = x[0];
    in.expectType(Labels, kIndices);
    in.expect(Labels, labels, "[batch, ...]");
    in.expectSameType(Weights, X);
    if (in.has(Weights)) in.expect(Weights, {x[1]}, "[classes]");
    MemoryShapes shapes{.outputs = {{in[X].type, reduction_ == Reduction::None ? labels : Shape()}}};
    if (scores_ == Scores::Logits) shapes.outputs.emplace_back(in[X].type, x);
    return shapes;
}

void LikelihoodLossLayer::forward(const ForwardArgs& args) {
    visitFloat(args.in[X].type, [&]<typename T>(T) { compute<T>(args); });
}

template <typename T>
void LikelihoodLossLayer::compute(const ForwardArgs& args) const {
    const auto& [in, out, internals, pool] = args;
    const Shape& shape = in[X].shape;
    const kernels::AxisSplit split{shape[0], shape[1], totalOf(shape, 2, shape.size())};
    const T* logProbabilities = in[X].as<T>();
    if (scores_ == Scores::Logits && shape.total() > 0) {
        kernels::softmax(in[X].as<T>(), out[LogProbabilities].as<T>(), split, kernels::SoftmaxForm::Logarithm, pool);
        logProbabilities = out[LogProbabilities].as<T>();
    }
    double losses = 0;
    double weights = 0;
    for (int64_t line = 0; line < split.lines(); ++line) {
        const int64_t label =
            in[Labels].type == DataType::Int32 ? in[Labels].as<int32_t>()[line] : in[Labels].as<int64_t>()[line];
        T loss = 0;
        if (label != ignored_) {
            if (label < 0 || label >= split.size)
                failInput("{} holds {}, but there are {} classes", in.name(Labels), label, split.size);
            const T weight = in.has(Weights) ? in[Weights].as<T>()[label] : 1;
            loss = -weight * logProbabilities[split.startOf(line) + label * split.inner];
            losses += loss;
            weights += weight;
        }
        if (reduction_ == Reduction::None) out[Loss].as<T>()[line] = loss;
    }
    if (reduction_ != Reduction::None)
        *out[Loss].as<T>() = static_cast<T>(reduction_ == Reduction::Mean ? losses / weights : losses);
}

}  // namespace gyre::engine
