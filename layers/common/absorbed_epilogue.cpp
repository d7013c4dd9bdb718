#include "layers/common/absorbed_epilogue.hpp"

#include "core/memory.hpp"

#include <algorithm>
#include <cmath>

namespace gyre::engine {
namespace {

/// Whether the operand holds one value, or one for each position along that axis of `out`.
bool isColumnwise(const TensorSpec& operand, const TensorSpec& out, std::optional<size_t> columnAxis) {
    if (operand.total() == 1) return true;
    const size_t missing = out.rank() - operand.rank();
    return columnAxis && *columnAxis >= missing && operand.shape[*columnAxis - missing] == operand.total();
}

bool areFinite(const std::vector<float>& values) {
    return std::all_of(values.begin(), values.end(), [](float value) { return std::isfinite(value); });
}

}  // namespace

const float* AbsorbedEpilogue::Columnwise::data(const Inputs& in) const {
    if (input) return in[*input].as<const float>();
    return numbers.empty() ? nullptr : numbers.data();
}

std::vector<float>& AbsorbedEpilogue::Columnwise::own(const Inputs& in, int64_t columns, float neutral) {
    if (input) numbers = in.value(*input).toVector<float>();
    input.reset();
    numbers.resize(static_cast<size_t>(columns) + kReadableSlack / sizeof(float), neutral);
    return numbers;
}

bool AbsorbedEpilogue::absorb(const Inputs& in, const TensorSpec& out, std::optional<size_t> columnAxis,
                              const Follower& follower) {
    const TensorSpec& result = follower.output;
    if (out.type != DataType::Float32 || result.type != out.type || result.shape != out.shape ||
        !result.hasStrides(out.strides) || out.total() == 0) {
        return false;
    }
    const std::optional<Pointwise> step = follower.layer.asPointwise(follower.in, follower.link);
    if (!step) return false;
    const int64_t columns = columnAxis ? out.shape[*columnAxis] : 1;
    if (step->kind == Pointwise::Kind::Activate) return absorbActivation(in, columns, step->activation);
    if (follower.in.size() != 2) return false;

    const size_t other = 1 - follower.link;
    const TensorView& operand = follower.in[other];
    const bool adds = step->kind == Pointwise::Kind::Add;
    if (isColumnwise(operand, out, columnAxis)) {
        if (adds && phase_ != Phase::AfterActivation && !bias_.present() && operand.total() == columns &&
            operand.isDense()) {
            bias_.input = in.size();
            return true;
        }
        if (follower.in.isKnown(other)) {
            const std::vector<float> values = follower.in.value(other).toVector<float>();
            return adds ? add(in, columns, values) : multiply(in, columns, values);
        }
    }
    if (!adds || phase_ != Phase::Start || operand.shape != out.shape || !operand.hasStrides(out.strides)) return false;
    residual_ = in.size();
    phase_ = Phase::AfterResidual;
    return true;
}

bool AbsorbedEpilogue::absorbActivation(const Inputs& in, int64_t columns, const Activation& activation) {
    if (activation.kind == Activation::Kind::Affine) {
        AbsorbedEpilogue folded = *this;
        if (folded.multiply(in, columns, {activation.alpha}) && folded.add(in, columns, {activation.beta})) {
            *this = std::move(folded);
            return true;
        }
    }
    if (phase_ == Phase::AfterActivation) return false;
    activation_ = activation;
    phase_ = Phase::AfterActivation;
    return true;
}

bool AbsorbedEpilogue::multiply(const Inputs& in, int64_t columns, const std::vector<float>& factors) {
    const bool isLate = phase_ == Phase::AfterActivation;
    Columnwise& scale = isLate ? lateScale_ : scale_;
    Columnwise& bias = isLate ? lateBias_ : bias_;
    // An infinite factor doesn't distribute over a sum.
    if (phase_ == Phase::AfterResidual || !scale.isKnown(in) || !bias.isKnown(in) || !areFinite(factors)) {
        return false;
    }
    const auto scaleUp = [&](std::vector<float>& values) {
        for (int64_t k = 0; k < columns; ++k) values[k] *= factors[factors.size() == 1 ? 0 : k];
    };
    scaleUp(scale.own(in, columns, 1));
    if (bias.present()) scaleUp(bias.own(in, columns, 0));
    return true;
}

bool AbsorbedEpilogue::add(const Inputs& in, int64_t columns, const std::vector<float>& terms) {
    const bool isLate = phase_ == Phase::AfterActivation;
    Columnwise& bias = isLate ? lateBias_ : bias_;
    if (!bias.isKnown(in)) return false;
    std::vector<float>& values = bias.own(in, columns, 0);
    for (int64_t k = 0; k < columns; ++k) values[k] += terms[terms.size() == 1 ? 0 : k];
    return true;
}

void AbsorbedEpilogue::shiftInputs(size_t distance) {
    for (std::optional<size_t>* input : {&scale_.input, &bias_.input, &residual_}) {
        if (*input) **input += distance;
    }
}

kernels::Epilogue AbsorbedEpilogue::bind(const Inputs& in, int64_t rowStride) const {
    return {.scale = scale_.data(in),
            .bias = bias_.data(in),
            .residual = {residual_ ? in[*residual_].as<const float>() : nullptr, rowStride},
            .activation = activation_,
            .lateScale = lateScale_.data(in),
            .lateBias = lateBias_.data(in)};
}

work::Epilogue AbsorbedEpilogue::describe(const Inputs& in, int64_t columns) const {
    const auto described = [&](Columnwise values) -> work::Epilogue::Columnwise {
        if (!values.present() || !values.isKnown(in)) return {values.input};
        values.own(in, columns, 0).resize(static_cast<size_t>(columns));
        return {.numbers = std::move(values.numbers)};
    };
    return {described(scale_), described(bias_), residual_, activation_, described(lateScale_), described(lateBias_)};
}

}  // namespace gyre::engine
