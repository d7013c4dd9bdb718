#pragma once

#include <gyre/tensor_io.hpp>

#include "support/catch.hpp"
#include "support/files.hpp"
#include "support/model_builder.hpp"
#include "support/tensors.hpp"

#include <filesystem>

namespace gyre::test {

inline bool mentions(const std::string& text, const std::string& phrase) {
    return text.find(phrase) != std::string::npos;
}

/// The low `count` bytes of a number, the least significant first.
inline std::string littleEndian(std::size_t value, int count) {
    std::string bytes;
    for (int k = 0; k < count; ++k) bytes += static_cast<char>(value >> 8 * k);
    return bytes;
}

/// A scratch folder in which the command runs.
class CommandFolder : public ScratchFolder {
public:
    /// `before` is put in front of the command, as "cat x.npy |" might be.
    CommandResult gyre(const std::string& arguments, const std::string& before = "") const {
        return runCommand("cd '" + *this / "" + "' && " + before + " '" + buildPath("gyre") + "' " + arguments);
    }

    /// What the command prints, where it must succeed with no message.
    std::string print(const std::string& arguments, const std::string& before = "") const {
        const CommandResult result = gyre(arguments, before);
        CAPTURE(arguments, result.out);
        REQUIRE(result.err == "");
        REQUIRE(result.status == 0);
        return result.out;
    }

    /// One of the outputs that the command writes with --output-dir.
    Tensor output(const std::string& arguments, int number = 0, const std::string& before = "") const {
        CHECK(print(arguments + " --output-dir out", before).empty());
        return readTensor(*this / ("out/output_" + std::to_string(number) + ".npy"));
    }

    /// Checks that the command ends with this status, prints nothing, and has the phrase in its message.
    void checkRefuses(const std::string& arguments, int status, const std::string& phrase,
                      const std::string& before = "") const {
        const CommandResult result = gyre(arguments, before);
        CAPTURE(arguments, phrase, result.err);
        CHECK(result.status == status);
        CHECK(result.out.empty());
        CHECK(mentions(result.err, phrase));
        if (status == 1) CHECK(result.err.starts_with("gyre: "));
    }

    /// Writes echo.onnx, whose output y is its input x.
    void writeEcho(const Shape& shape, DataType type = DataType::Float32) const {
        ModelBuilder model;
        model.namedNode("", "Identity", {model.input("x", type, shape)}, {"y"});
        model.output("y");
        writeFile(*this / "echo.onnx", model.bytes());
    }

    /// Writes sums.onnx, whose output y is the sum of each position of x [1, 1, time] and the two before it.
    void writeSums() const {
        ModelBuilder model;
        model.input("x", DataType::Float32, Shape{1, 1, -1});
        model.namedNode("", "Conv", {"x", model.constant(floats({1, 1, 3}, {1, 1, 1}))}, {"y"}, {{"pads", Ints{2, 0}}});
        model.output("y");
        writeFile(*this / "sums.onnx", model.bytes());
    }
};

}  // namespace gyre::test
