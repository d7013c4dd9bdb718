#include "reference/recurrent.hpp"

#include <algorithm>
#include <cmath>
#include <stdexcept>

namespace gyre::reference {
namespace {

using Values = std::vector<double>;

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }
double limited(double x, double limit) { return std::clamp(x, -limit, limit); }

/// An absent tensor is `fallback` everywhere.
class Array {
public:
    explicit Array(const Tensor& tensor, double fallback = 0)
        : values_(tensor.empty() ? Values() : tensor.convertedTo(DataType::Float64).toVector<double>()),
          fallback_(fallback) {}

    double operator[](int64_t index) const { return values_.empty() ? fallback_ : values_[index]; }

    /// The product of `vector` with the elements at first, first + stride ...
    double dot(const Values& vector, int64_t first, int64_t stride) const {
        double sum = 0;
        for (int64_t k = 0; k < std::ssize(vector); ++k) sum += vector[k] * (*this)[first + k * stride];
        return sum;
    }

private:
    Values values_;
    double fallback_;
};

class Evaluator {
public:
    explicit Evaluator(const RecurrentNode& node)
        : node_(node),
          steps_(node.x.shape()[node.format.find('T')]),
          batch_(node.x.shape()[node.format.find('N')]),
          inputs_(node.x.shape()[node.format.find('C')]),
          directions_(node.directions()),
          hidden_(node.isSru() ? node.bias.total() / 2 / directions_ : node.r.shape()[node.isOnnx() ? 2 : 1]),
          gates_(node.w.total() / directions_ / hidden_ / inputs_) {}

    std::vector<Tensor> run() const {
        const Shape stateShape =
            batchFirst() ? Shape{batch_, directions_, hidden_} : Shape{directions_, batch_, hidden_};
        Tensor everyH(DataType::Float64, sequenceShape());
        Tensor everyC = everyH.clone();
        Tensor finalH(DataType::Float64, stateShape);
        Tensor finalC = finalH.clone();
        for (int64_t d = 0; d < directions_; ++d) {
            for (int64_t n = 0; n < batch_; ++n) {
                const int64_t state = (batchFirst() ? n * directions_ + d : d * batch_ + n) * hidden_;
                Values h;
                Values c;
                for (int64_t m = 0; m < hidden_; ++m) {
                    h.push_back(initialH_[state + m]);
                    c.push_back(initialC_[state + m]);
                }
                const auto length = static_cast<int64_t>(lengths_[n]);
                for (int64_t step = 0; step < length; ++step) {
                    const bool backwards = d == 1 || node_.direction == "reverse";
                    const int64_t t =
                        (node_.alignsRight ? steps_ - length : 0) + (backwards ? length - 1 - step : step);
                    advance(d, n, inputAt(t, n), h, c);
                    for (int64_t m = 0; m < hidden_; ++m) {
                        everyH.data<double>()[sequenceIndex(t, d, n, m)] += finalH.data<double>()[state + m] = h[m];
                        everyC.data<double>()[sequenceIndex(t, d, n, m)] += finalC.data<double>()[state + m] = c[m];
                    }
                }
            }
        }
        if (node_.isSru()) return {everyH, finalC, everyC};
        if (!node_.isLstm()) return {everyH, finalH};
        if (node_.isOnnx()) return {everyH, finalH, finalC};
        return {everyH, finalH, finalC, everyC};
    }

private:
    bool batchFirst() const { return node_.isOnnx() && node_.format == "NTC"; }
    bool hasDirectionAxis() const { return node_.isOnnx() || node_.direction == "stack"; }
    int64_t features() const { return node_.direction == "concat" ? 2 * hidden_ : hidden_; }

    int64_t formatIndex(int64_t t, int64_t n, int64_t feature, int64_t count) const {
        if (node_.format == "NCT") return (n * count + feature) * steps_ + t;
        return (node_.format == "TNC" ? t * batch_ + n : n * steps_ + t) * count + feature;
    }

    Shape sequenceShape() const {
        if (batchFirst()) return {batch_, steps_, directions_, hidden_};
        if (hasDirectionAxis()) return {steps_, directions_, batch_, hidden_};
        Shape shape = node_.x.shape();
        shape[node_.format.find('C')] = features();
        return shape;
    }

    int64_t sequenceIndex(int64_t t, int64_t d, int64_t n, int64_t m) const {
        if (batchFirst()) return ((n * steps_ + t) * directions_ + d) * hidden_ + m;
        if (hasDirectionAxis()) return ((t * directions_ + d) * batch_ + n) * hidden_ + m;
        return formatIndex(t, n, node_.direction == "concat" ? d * hidden_ + m : m, features());
    }

    Values inputAt(int64_t t, int64_t n) const {
        Values x;
        for (int64_t k = 0; k < inputs_; ++k)
            x.push_back(x_[formatIndex(t, n, k, inputs_)] * inputMask_[n * inputs_ + k]);
        return x;
    }

    std::vector<NamedFunction> functionsOf(int64_t d, const std::vector<NamedFunction>& defaults) const {
        const std::vector<NamedFunction>& all = node_.activations.empty() ? defaults : node_.activations;
        const auto first = d == 0 ? all.begin() : all.end() - std::ssize(defaults);
        return {first, first + std::ssize(defaults)};
    }

    /// These two take the gate's position in the node's own order, and include the bias.
    double fromInput(int64_t d, int64_t gate, int64_t m, const Values& x) const {
        const int64_t all = gates_ * hidden_;
        const int64_t column = gate * hidden_ + m;
        if (node_.isOnnx()) return w_.dot(x, (d * all + column) * inputs_, 1) + bias_[2 * d * all + column];
        return w_.dot(x, d * inputs_ * all + column, all) + bias_[d * all + column];
    }
    double fromState(int64_t d, int64_t gate, int64_t m, const Values& h) const {
        const int64_t all = gates_ * hidden_;
        const int64_t column = gate * hidden_ + m;
        if (node_.isOnnx()) return r_.dot(h, (d * all + column) * hidden_, 1) + bias_[(2 * d + 1) * all + column];
        return r_.dot(h, d * hidden_ * all + column, all);
    }

    void advance(int64_t d, int64_t n, const Values& x, Values& h, Values& c) const {
        if (node_.isSru()) return sru(d, n, x, h, c);
        if (node_.isLstm()) return lstm(d, x, h, c);
        node_.op == "GRU" ? gru(d, x, h) : rnn(d, x, h);
    }

    void lstm(int64_t d, const Values& x, Values& h, Values& c) const {
        const auto functions = functionsOf(d, {{"Sigmoid"}, {"Tanh"}, {"Tanh"}});
        const Values oldH = h;
        const Values oldC = c;
        const auto gate = [&](char name, int64_t m, const Values& seen) {
            const auto position = static_cast<int64_t>(std::string(node_.isOnnx() ? "iofg" : "ifgo").find(name));
            double sum = fromInput(d, position, m, x) + fromState(d, position, m, oldH);
            if (name == 'g') return functions[1](limited(sum, node_.clip));
            const int64_t hole = d * 3 + static_cast<int64_t>(std::string(node_.isOnnx() ? "iof" : "ifo").find(name));
            sum += node_.peepholes.shape().size() == 4 ? peepholes_.dot(seen, hole * hidden_ * hidden_ + m, hidden_)
                                                       : peepholes_[hole * hidden_ + m] * seen[m];
            return functions[0](limited(sum + (name == 'f' ? node_.forgetBias : 0), node_.clip));
        };
        for (int64_t m = 0; m < hidden_; ++m) {
            const double input = gate('i', m, oldC);
            const double forget = node_.inputForget ? 1 - input : gate('f', m, oldC);
            c[m] = limited(forget * oldC[m] + input * gate('g', m, oldC), node_.cellClip);
        }
        for (int64_t m = 0; m < hidden_; ++m) h[m] = gate('o', m, c) * functions[2](c[m]);
    }

    void gru(int64_t d, const Values& x, Values& h) const {
        const auto functions = functionsOf(d, {{"Sigmoid"}, {"Tanh"}});
        const Values oldH = h;
        const auto gate = [&](int64_t position, int64_t m) {
            return functions[0](limited(fromInput(d, position, m, x) + fromState(d, position, m, oldH), node_.clip));
        };
        Values resetH;
        for (int64_t m = 0; m < hidden_; ++m) resetH.push_back(gate(1, m) * oldH[m]);
        for (int64_t m = 0; m < hidden_; ++m) {
            const double carried =
                node_.linearBeforeReset ? gate(1, m) * fromState(d, 2, m, oldH) : fromState(d, 2, m, resetH);
            const double update = gate(0, m);
            h[m] = update * oldH[m] + (1 - update) * functions[1](limited(fromInput(d, 2, m, x) + carried, node_.clip));
        }
    }

    void rnn(int64_t d, const Values& x, Values& h) const {
        const NamedFunction function = functionsOf(d, {{"Tanh"}})[0];
        const Values oldH = h;
        for (int64_t m = 0; m < hidden_; ++m) {
            h[m] = function(limited(fromInput(d, 0, m, x) + fromState(d, 0, m, oldH), node_.clip));
        }
    }

    void sru(int64_t d, int64_t n, const Values& x, Values& h, Values& c) const {
        const NamedFunction function = functionsOf(d, {{"Tanh"}})[0];
        const int64_t all = directions_ * hidden_;
        for (int64_t m = 0; m < hidden_; ++m) {
            const int64_t unit = d * hidden_ + m;
            const auto part = [&](int64_t j) {
                return node_.weightsInBlocks ? w_.dot(x, (j * all + unit) * inputs_, 1)
                                             : w_.dot(x, unit * gates_ + j, all * gates_);
            };
            const double forget = sigmoid(part(1) + peepholes_[unit] * c[m] + bias_[unit]);
            const double reset = sigmoid(part(2) + peepholes_[all + unit] * c[m] + bias_[all + unit]);
            const double highway = gates_ == 4 ? part(3) : node_.highwayScale == 0 ? 0 : node_.highwayScale * x[unit];
            c[m] = forget * c[m] + (1 - forget) * part(0);
            h[m] = reset * function(c[m]) * cellMask_[(d * batch_ + n) * hidden_ + m] + (1 - reset) * highway;
        }
    }

    const RecurrentNode& node_;
    int64_t steps_;
    int64_t batch_;
    int64_t inputs_;
    int64_t directions_;
    int64_t hidden_;
    int64_t gates_;
    Array x_{node_.x};
    Array w_{node_.w};
    Array r_{node_.r};
    Array bias_{node_.bias};
    Array lengths_{node_.lengths, static_cast<double>(steps_)};
    Array initialH_{node_.initialH};
    Array initialC_{node_.initialC};
    Array peepholes_{node_.peepholes};
    Array inputMask_{node_.inputMask, 1};
    Array cellMask_{node_.cellMask, 1};
};

}  // namespace

double NamedFunction::operator()(double x) const {
    if (std::isnan(x)) return x;
    if (name == "Tanh") return std::tanh(x);
    if (name == "Sigmoid") return sigmoid(x);
    if (name == "Relu") return std::max(x, 0.0);
    if (name == "Affine") return alpha * x + beta;
    if (name == "LeakyRelu") return x >= 0 ? x : alpha * x;
    if (name == "ThresholdedRelu") return x > alpha ? x : 0;
    if (name == "ScaledTanh") return alpha * std::tanh(beta * x);
    if (name == "HardSigmoid") return std::clamp(alpha * x + beta, 0.0, 1.0);
    if (name == "Elu") return x >= 0 ? x : alpha * std::expm1(x);
    if (name == "Softsign") return x / (1 + std::abs(x));
    if (name == "Softplus") return x > 40 ? x : std::log1p(std::exp(x));
    throw std::invalid_argument("no activation is called " + name);
}

std::vector<Tensor> recurrent(const RecurrentNode& node) { return Evaluator(node).run(); }

}  // namespace gyre::reference
