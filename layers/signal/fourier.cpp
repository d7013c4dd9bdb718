// DFT and STFT. A signal's last axis has size 1 for real values, or 2 for their real and imaginary parts.

#include "core/axes.hpp"
#include "core/registry.hpp"
#include "kernels/fft.hpp"
#include "kernels/reduce.hpp"
#include "layers/signal/operators.hpp"

#include <algorithm>

namespace gyre::engine {
namespace {

using kernels::AxisSplit;
using kernels::Fft;
using Complex = Fft::Complex;

constexpr double kNanosecondsPerPoint = 15;

/// The real or complex values of a dense float32 or float64 tensor.
class Signal {
public:
    explicit Signal(const TensorView& tensor) : tensor_(tensor), parts_(tensor.shape[tensor.rank() - 1]) {}

    Complex get(int64_t index) const { return {part(index * parts_), parts_ == 2 ? part(index * 2 + 1) : 0}; }

    void set(int64_t index, Complex value) const {
        setPart(index * parts_, value.real());
        if (parts_ == 2) setPart(index * 2 + 1, value.imag());
    }

    double part(int64_t index) const { return isSingle() ? tensor_.as<float>()[index] : tensor_.as<double>()[index]; }

private:
    bool isSingle() const { return tensor_.type == DataType::Float32; }

    void setPart(int64_t index, double value) const {
        if (isSingle()) {
            tensor_.as<float>()[index] = static_cast<float>(value);
        } else {
            tensor_.as<double>()[index] = value;
        }
    }

    const TensorView& tensor_;
    int64_t parts_;
};

/// Returns whether input 0 is complex.
bool checkParts(const Inputs& in) {
    in.expectRankAtLeast(0, 2, "[..., 1] if real or [..., 2] if complex");
    const int64_t parts = in[0].shape[in[0].rank() - 1];
    if (parts != 1 && parts != 2)
        failInput("{} is {}, expected [..., 1] if real or [..., 2] if complex", in.name(0), in[0].shape);
    return parts == 2;
}

/// Runs many transforms of one length, each in its worker's buffer.
class FourierLayer : public Layer {
public:
    void finalize(const Inputs& in, const Outputs& out) override {
        length_ = transformLength(in);
        if (out[0].total() > 0) fft_ = Fft(length_);
    }

protected:
    virtual int64_t transformLength(const Inputs& in) const = 0;

    MemoryShapes shapesFor(const Inputs& in, const Shape& output) const {
        MemoryShapes shapes{.outputs = {{in[0].type, output}}, .access = std::vector(in.size(), Access::None)};
        shapes.access[0] = Access::Dense;
        // One more buffer than there are threads stands for the tables, so that the memory limit covers them.
        const int64_t buffer = output.total() > 0 ? Fft::bufferSize(transformLength(in)) : 0;
        shapes.internals = {
            static_cast<size_t>(checkedMultiply(buffer, (in.settings().threads + 1) * sizeof(Complex)))};
        return shapes;
    }

    void transformEach(const ForwardArgs& args, int64_t count, FunctionRef<void(int64_t, Complex*)> load,
                       FunctionRef<void(int64_t, const Complex*)> store) const {
        args.pool.parallelFor(
            count, kNanosecondsPerPoint * static_cast<double>(length_), [&](int64_t first, int64_t last, int worker) {
                Complex* buffer = static_cast<Complex*>(args.internals[0]) + worker * Fft::bufferSize(length_);
                for (int64_t index = first; index < last; ++index) {
                    load(index, buffer);
                    store(index, fft_.forward(buffer));
                }
            });
    }

    int64_t length() const { return length_; }

private:
    int64_t length_ = 0;
    Fft fft_;
};

/// Along one axis, which is cut or padded with zeros to dft_length. A one-sided transform goes from real values to the
/// first half of their spectrum, or back.
class DftLayer final : public FourierLayer {
public:
    explicit DftLayer(NodeReader& node)
        : defaultAxis_(node.opset() < 20 ? node.integer("axis", 1) : -2),
          inverse_(node.flag("inverse")),
          oneSided_(node.flag("onesided")) {}

    MemoryShapes getMemoryShapes(const Inputs& in) const override {
        if (const bool isComplex = checkParts(in); oneSided_ && isComplex != inverse_) {
            failInput("input is {}, but a one-sided {} values", in[X].shape,
                      inverse_ ? "inverse needs complex" : "transform needs real");
        }
        const int64_t length = transformLength(in);
        if (length < 1) failInput("the length of the transform is {}, expected 1 or more", length);
        Shape shape = in[X].shape;
        shape[axis(in)] = oneSided_ && !inverse_ ? length / 2 + 1 : length;
        shape[shape.size() - 1] = oneSided_ && inverse_ ? 1 : 2;
        return shapesFor(in, shape);
    }

    void finalize(const Inputs& in, const Outputs& out) override {
        FourierLayer::finalize(in, out);
        const Shape& shape = in[X].shape;
        const size_t along = axis(in);
        from_ = {totalOf(shape, 0, along), shape[along], totalOf(shape, along + 1, shape.size() - 1)};
        to_ = {from_.outer, out[0].shape[along], from_.inner};
    }

    // The inverse is the conjugate of the transform of the conjugate, over the length.
    void forward(const ForwardArgs& args) override {
        const Signal x(args.in[X]);
        const Signal y(args.out[0]);
        const int64_t n = length();
        const bool mirrors = oneSided_ && inverse_;
        const int64_t given = std::min(from_.size, mirrors ? n / 2 + 1 : n);
        const auto load = [&](int64_t line, Complex* values) {
            const int64_t start = from_.startOf(line);
            std::fill(values + given, values + n, Complex());
            for (int64_t k = 0; k < given; ++k) {
                const Complex value = x.get(start + k * from_.inner);
                if (mirrors && k > 0) values[n - k] = value;
                values[k] = inverse_ ? std::conj(value) : value;
            }
        };
        const auto store = [&](int64_t line, const Complex* values) {
            const int64_t start = to_.startOf(line);
            for (int64_t k = 0; k < to_.size; ++k) {
                y.set(start + k * to_.inner, inverse_ ? std::conj(values[k]) / static_cast<double>(n) : values[k]);
            }
        };
        transformEach(args, from_.lines(), load, store);
    }

    AxisMap describeAxes(const Inputs& in, const Outputs& out) const override {
        Labels labels = mixedAt(in[X].rank(), axis(in));
        labels[labels.size() - 1] = kMixed;
        return keptAxes(labels, out);
    }

private:
    enum Input { X, Length, Axis };

    size_t axis(const Inputs& in) const {
        const size_t along = resolveAxis(in.has(Axis) ? in.integer(Axis) : defaultAxis_, in[X].rank());
        if (along + 1 == in[X].rank()) failInput("axis is the last one, which holds the real and imaginary parts");
        return along;
    }

    int64_t transformLength(const Inputs& in) const override {
        const int64_t size = in[X].shape[axis(in)];
        return in.has(Length) ? in.integer(Length) : oneSided_ && inverse_ ? 2 * (size - 1) : size;
    }

    int64_t defaultAxis_;
    bool inverse_;
    bool oneSided_;
    AxisSplit from_;
    AxisSplit to_;
};

/// The spectra [batch, frames, bins, 2] of windowed frames of a signal [batch, samples, 1 or 2].
class StftLayer final : public FourierLayer {
public:
    explicit StftLayer(NodeReader& node) : oneSided_(node.flag("onesided", true)) {}

    MemoryShapes getMemoryShapes(const Inputs& in) const override {
        // PyTorch exports a real signal without its last axis.
        if (in[X].rank() != 2) {
            in.expectRank(X, 3, "[batch, samples, 1 or 2]");
            if (checkParts(in) && oneSided_)
                failInput("signal is {}, but a one-sided transform needs real values", in[X].shape);
        }
        const int64_t samples = in[X].shape[1];
        const int64_t step = in.integer(Step);
        if (step < 1) failInput("frame_step is {}, expected 1 or more", step);
        const int64_t length = transformLength(in);
        if (length < 1 || length > samples)
            failInput("a frame has {} samples, expected 1 to the signal's {}", length, samples);
        in.expectSameType(Window, X);
        if (in.has(Window)) in.expect(Window, {length}, "[frame_length]");
        MemoryShapes shapes =
            shapesFor(in, {in[X].shape[0], (samples - length) / step + 1, oneSided_ ? length / 2 + 1 : length, 2});
        if (in.has(Window)) shapes.access[Window] = Access::Dense;
        return shapes;
    }

    void finalize(const Inputs& in, const Outputs& out) override {
        FourierLayer::finalize(in, out);
        step_ = in.integer(Step);
    }

    void forward(const ForwardArgs& args) override {
        TensorView signal = args.in[X];
        if (signal.rank() == 2) signal.shape.push_back(1);
        const Signal x(signal);
        const Signal y(args.out[0]);
        const int64_t frames = args.out[0].shape[1];
        const int64_t bins = args.out[0].shape[2];
        const auto load = [&](int64_t frame, Complex* values) {
            const int64_t start = frame / frames * signal.shape[1] + frame % frames * step_;
            for (int64_t k = 0; k < length(); ++k) values[k] = x.get(start + k);
            if (!args.in.has(Window)) return;
            const Signal window(args.in[Window]);
            for (int64_t k = 0; k < length(); ++k) values[k] *= window.part(k);
        };
        const auto store = [&](int64_t frame, const Complex* values) {
            for (int64_t k = 0; k < bins; ++k) y.set(frame * bins + k, values[k]);
        };
        transformEach(args, signal.shape[0] * frames, load, store);
    }

    AxisMap describeAxes(const Inputs& in, const Outputs& /*out*/) const override {
        AxisMap axes{.inputs = {{0}}, .outputs = {{0}}};
        if (in.has(Length) || in.has(Window)) {
            axes.windows = {{.axis = 1, .span = transformLength(in), .stride = in.integer(Step)}};
        }
        return axes;
    }

private:
    enum Input { X, Step, Window, Length };

    int64_t transformLength(const Inputs& in) const override {
        if (in.has(Length)) return in.integer(Length);
        return in.has(Window) ? in.dims<1>(Window, "[frame_length]")[0] : in[X].shape[1];
    }

    bool oneSided_;
    int64_t step_ = 0;
};

}  // namespace

void registerFourierOperators(Registry& registry) {
    registry.add<DftLayer>(
        {.name = "DFT", .inputs = "input dft_length?", .outputs = "output", .since = 17, .until = 19});
    registry.add<DftLayer>({.name = "DFT", .inputs = "input dft_length? axis?", .outputs = "output", .since = 20});
    registry.add<StftLayer>(
        {.name = "STFT", .inputs = "signal frame_step window? frame_length?", .outputs = "output", .since = 17});
}

}  // namespace gyre::engine
