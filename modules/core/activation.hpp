#pragma once

namespace gyre::engine {

/// A function of one number that kernels can apply to their results while these are still in registers or cache.
struct Activation {
    enum class Kind {
        Identity,
        Relu,
        Clip,             ///< x limited to [alpha, beta]
        LeakyRelu,        ///< x, or alpha * x below 0
        ThresholdedRelu,  ///< x above alpha, else 0
        Affine,           ///< alpha * x + beta
        HardSigmoid,      ///< alpha * x + beta limited to [0, 1]
        HardSwish,        ///< x * (x / 6 + 1 / 2 limited to [0, 1])
        Sigmoid,
        Swish,  ///< x * sigmoid(alpha * x)
        Tanh,
        ScaledTanh,  ///< alpha * tanh(beta * x)
        Elu,         ///< x, or alpha * (e^x - 1) below 0
        Softsign,
        Softplus,
        Gelu,
        GeluTanh,
    };

    Kind kind = Kind::Identity;
    float alpha = 0;
    float beta = 0;

    bool operator==(const Activation&) const = default;
};

}  // namespace gyre::engine
