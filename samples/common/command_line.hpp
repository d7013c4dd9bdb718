#pragma once

#include <gyre/net.hpp>

#include <functional>
#include <memory>
#include <string>

namespace CLI {
class App;
}

namespace samples {

/// A sample's options, which always include --help, --version, --backend, --precision and --threads. Names are written
/// as
/// "-o,--output", or as "INPUT" for an argument. Each variable holds its default, and must outlive run().
class CommandLine {
public:
    explicit CommandLine(const std::string& description);
    ~CommandLine();

    void require(const std::string& names, std::string& value, const std::string& help);
    void add(const std::string& names, std::string& value, const std::string& help);
    void add(const std::string& names, bool& value, const std::string& help);
    void add(const std::string& names, int& value, int least, int most, const std::string& help);
    void add(const std::string& names, float& value, float least, float most, const std::string& help);

    /// Parses the arguments and calls `sample`. Returns the exit status: 0, 1 if `sample` threw, or 2 for wrong usage.
    int run(int argc, char** argv, const std::function<void()>& sample);

    /// Loads a model for the chosen back end, precision and threads.
    gyre::Net load(const std::string& path) const;
    /// The same choices for layers that are used alone, which follow OpenCV's threads and run only on the CPU.
    void applyToLayers() const;

private:
    std::unique_ptr<CLI::App> app_;
    std::string backend_ = "cpu";
    std::string precision_ = "fp32";
    int threads_ = 0;
};

}  // namespace samples
