#include "common/command_line.hpp"

#include <gyre/threads.hpp>
#include <gyre/version.hpp>

#include <fmt/core.h>
#include <CLI/CLI.hpp>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <string_view>

namespace samples {
namespace {

/// Unlike CLI::Range, this refuses NaN.
CLI::Validator between(double least, double most) {
    const auto check = [=](const std::string& text) {
        char* end = nullptr;
        const double value = std::strtod(text.c_str(), &end);
        const bool valid = !text.empty() && *end == '\0' && value >= least && value <= most;
        return valid ? "" : fmt::format("'{}' is not a number from {} to {}", text, least, most);
    };
    return {check, ""};
}

}  // namespace

CommandLine::CommandLine(const std::string& description) : app_(std::make_unique<CLI::App>(description)) {
    app_->add_option("--backend", backend_, "Where the models run")
        ->check(CLI::IsMember({"cpu", "cuda"}))
        ->capture_default_str();
    app_->add_option("--precision", precision_, "fp16 and int8 store weights smaller where that is faster")
        ->check(CLI::IsMember({"fp32", "fp16", "int8"}))
        ->capture_default_str();
    add("--threads", threads_, 0, gyre::kMaxThreads,
        fmt::format("CPU threads, up to {}; 0 is one for each usable core", gyre::kMaxThreads));
}

CommandLine::~CommandLine() = default;

void CommandLine::require(const std::string& names, std::string& value, const std::string& help) {
    app_->add_option(names, value, help)->required();
}

void CommandLine::add(const std::string& names, std::string& value, const std::string& help) {
    app_->add_option(names, value, help)->capture_default_str();
}

void CommandLine::add(const std::string& names, bool& value, const std::string& help) {
    app_->add_flag(names, value, help);
}

void CommandLine::add(const std::string& names, int& value, int least, int most, const std::string& help) {
    app_->add_option(names, value, help)->check(between(least, most))->capture_default_str();
}

void CommandLine::add(const std::string& names, float& value, float least, float most, const std::string& help) {
    app_->add_option(names, value, help)->check(between(least, most))->capture_default_str();
}

int CommandLine::run(int argc, char** argv, const std::function<void()>& sample) {
    const std::string path = argc > 0 ? argv[0] : "";
    app_->name(path.substr(path.rfind('/') + 1));
    app_->set_version_flag("--version", app_->get_name() + " " GYRE_VERSION);
    // A limit on the size of files then gives an error, and the unfinished file is removed.
    std::signal(SIGXFSZ, SIG_IGN);
    try {
        app_->parse(argc, argv);
        if (backend_ == "cuda" && precision_ == "int8") {
            throw CLI::ValidationError("--precision", "int8 is for the CPU; cuda takes fp32 or fp16");
        }
    } catch (const CLI::ParseError& error) {
        return app_->exit(error) == 0 ? 0 : 2;
    }
    try {
        sample();
        return 0;
    } catch (const std::exception& error) {
        const std::string_view message = error.what();
        fmt::print(stderr, "{}: {}{}", app_->get_name(), message, message.ends_with('\n') ? "" : "\n");
        return 1;
    }
}

gyre::Net CommandLine::load(const std::string& path) const {
    gyre::Net net = gyre::readNetFromONNX(path);
    net.setNumThreads(threads_);
    if (backend_ == "cuda") {
        net.setPreferableBackend(gyre::DNN_BACKEND_CUDA);
        net.setPreferableTarget(precision_ == "fp16" ? gyre::DNN_TARGET_CUDA_FP16 : gyre::DNN_TARGET_CUDA);
    } else if (precision_ != "fp32") {
        net.setPreferableTarget(precision_ == "fp16" ? gyre::DNN_TARGET_CPU_FP16 : gyre::DNN_TARGET_CPU_INT8);
    }
    return net;
}

void CommandLine::applyToLayers() const {
    if (backend_ != "cpu") throw gyre::UnsupportedError("layers that are used alone run only on the CPU");
    if (precision_ != "fp32") throw gyre::UnsupportedError("layers that are used alone run only in fp32");
    if (threads_ > 0) cv::setNumThreads(threads_);
}

}  // namespace samples
