#pragma once

// The recurrent operators in float64, straight from their equations.

#include <gyre/tensor.hpp>

#include <limits>
#include <string>
#include <vector>

namespace gyre::reference {

struct NamedFunction {
    double operator()(double x) const;

    std::string name;
    double alpha = 0;
    double beta = 0;
};

/// One node. A default Tensor is an absent input.
struct RecurrentNode {
    bool isOnnx() const { return op.find("::") == std::string::npos; }
    bool isLstm() const { return op.ends_with("LSTM"); }
    bool isSru() const { return op.ends_with("SRU"); }
    int64_t directions() const { return direction == "forward" || direction == "reverse" ? 1 : 2; }

    /// "LSTM", "GRU", "RNN", "ai.gyre::LSTM" or "ai.gyre::SRU".
    std::string op;
    std::string direction = "forward";
    /// ONNX's layout 1 is "NTC".
    std::string format = "TNC";
    bool alignsRight = false;
    /// Empty for the defaults; else those of one direction, or of both.
    std::vector<NamedFunction> activations{};
    double clip = std::numeric_limits<double>::infinity();
    double cellClip = std::numeric_limits<double>::infinity();
    double forgetBias = 0;
    bool inputForget = false;
    bool linearBeforeReset = false;
    double highwayScale = 1;
    bool weightsInBlocks = false;

    Tensor x{};
    Tensor w{};
    Tensor r{};
    Tensor bias{};
    Tensor lengths{};
    Tensor initialH{};
    Tensor initialC{};
    /// The LSTM's P and the SRU's V.
    Tensor peepholes{};
    Tensor inputMask{};
    Tensor cellMask{};
};

/// All the operator's outputs, in its order.
std::vector<Tensor> recurrent(const RecurrentNode& node);

}  // namespace gyre::reference
