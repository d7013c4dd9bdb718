#include "outputs/output_files.hpp"

#include <gyre/error.hpp>
#include <gyre/tensor_io.hpp>

#include "npz.hpp"

#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <filesystem>

namespace gyre::command {
namespace {

namespace fs = std::filesystem;

volatile std::sig_atomic_t caughtSignal = 0;

[[noreturn]] void failWriting(const std::string& path, int error) {
    throw ResourceError(path + ": cannot write the file: " + std::generic_category().message(error));
}

std::string folderOf(const fs::path& file) { return file.has_parent_path() ? file.parent_path() : "."; }

/// Holds back the signals that ask a program to end, and delivers the last of them on destruction.
class DeferredSignals {
public:
    DeferredSignals() {
        for (std::size_t k = 0; k < kSignals.size(); ++k) {
            sigaction(kSignals[k], nullptr, &before_[k]);
            if (before_[k].sa_handler == SIG_IGN) continue;
            struct sigaction deferring {};
            deferring.sa_handler = [](int signal) { caughtSignal = signal; };
            sigaction(kSignals[k], &deferring, nullptr);
        }
    }
    DeferredSignals(const DeferredSignals&) = delete;
    DeferredSignals& operator=(const DeferredSignals&) = delete;

    ~DeferredSignals() {
        for (std::size_t k = 0; k < kSignals.size(); ++k) sigaction(kSignals[k], &before_[k], nullptr);
        if (caughtSignal != 0) std::raise(caughtSignal);
    }

private:
    static constexpr std::array kSignals{SIGINT, SIGTERM, SIGHUP, SIGQUIT};

    std::array<struct sigaction, kSignals.size()> before_{};
};

/// A hidden folder, in which the outputs wait until all are complete.
class Staging {
public:
    explicit Staging(const std::string& folder) : folder_(folder), path_(folder + "/.gyre-XXXXXX") {
        if (mkdtemp(path_.data()) == nullptr) {
            throw ResourceError(folder + ": cannot write in the folder: " + std::generic_category().message(errno));
        }
    }
    Staging(const Staging&) = delete;
    Staging& operator=(const Staging&) = delete;

    ~Staging() {
        std::error_code ignored;
        fs::remove_all(path_, ignored);
    }

    std::string pathOf(const std::string& name) const { return path_ + "/" + name; }

    void write(const std::string& name, const Tensor& tensor) const {
        try {
            writeTensor(pathOf(name), tensor);
        } catch (const Error& error) {
            std::string message = error.what();
            if (message.starts_with(path_)) message.replace(0, path_.size(), folder_);
            throw ResourceError(message);
        }
    }

    void publish(const std::string& name) const {
        const std::string target = folder_ + "/" + name;
        if (std::rename(pathOf(name).c_str(), target.c_str()) != 0) failWriting(target, errno);
    }

private:
    std::string folder_;
    std::string path_;
};

/// Whether gyre could have given a file this name.
bool isOutputName(std::string_view name) {
    constexpr std::string_view kStart = "output_";
    constexpr std::string_view kEnd = ".npy";
    if (!name.starts_with(kStart) || !name.ends_with(kEnd)) return false;
    const std::string_view number = name.substr(kStart.size(), name.size() - kStart.size() - kEnd.size());
    return number == "0" ||
           (!number.empty() && number[0] != '0' && number.find_first_not_of("0123456789") == number.npos);
}

std::vector<fs::path> earlierOutputs(const std::string& folder) {
    std::vector<fs::path> paths;
    std::error_code unlisted;
    for (const fs::directory_entry& entry : fs::directory_iterator(folder, unlisted)) {
        if (isOutputName(entry.path().filename().string()) && entry.is_regular_file()) paths.push_back(entry.path());
    }
    return paths;
}

void refuseToRemoveInput(const fs::path& earlier, const std::vector<Argument>& inputs) {
    for (const Argument& input : inputs) {
        if (std::error_code ignored; fs::equivalent(earlier, input.value, ignored)) {
            throw InputError(earlier.string() + " is the input" + (input.name.empty() ? "" : " '" + input.name + "'") +
                             ", and would be removed as an earlier run's output: choose another --output-dir");
        }
    }
}

}  // namespace

void writeFolder(const std::string& folder, const Outputs& outputs, const std::vector<Argument>& inputs) {
    std::error_code error;
    fs::create_directories(folder, error);
    if (error) throw ResourceError(folder + ": cannot create the folder: " + error.message());

    std::map<std::string, Tensor> files;
    for (const auto& [number, output] : outputs) files["output_" + std::to_string(number) + ".npy"] = output.tensor;
    const std::vector<fs::path> earlier = earlierOutputs(folder);
    for (const fs::path& path : earlier) {
        if (!files.contains(path.filename())) refuseToRemoveInput(path, inputs);
    }
    // A pipe or a device in an output's place is written to, which may wait for a reader: Ctrl-C must still work.
    std::erase_if(files, [&](const auto& file) {
        const fs::path path = fs::path(folder) / file.first;
        const bool isSpecial = fs::exists(path, error) && !fs::is_regular_file(path, error);
        if (isSpecial) writeTensor(path, file.second);
        return isSpecial;
    });

    const DeferredSignals deferred;
    const Staging staging(folder);
    for (const auto& [name, tensor] : files) {
        staging.write(name, tensor);
        if (caughtSignal != 0) throw std::runtime_error("interrupted");
    }
    // The earlier outputs go first, so that not even a killed run leaves some of them beside new ones.
    for (const fs::path& path : earlier) {
        if (fs::remove(path, error); error) {
            throw ResourceError(path.string() + ": cannot remove the earlier output: " + error.message());
        }
    }
    for (const auto& [name, tensor] : files) staging.publish(name);
}

void checkArchivePlace(const std::string& path, const std::vector<Argument>& inputs) {
    if (access(folderOf(path).c_str(), W_OK | X_OK) != 0) failWriting(path, errno);
    std::error_code absent;
    if (fs::exists(path, absent) && !fs::is_regular_file(path, absent)) {
        throw ResourceError(path + ": cannot write the file: it is a folder, a pipe or a device");
    }
    for (const Argument& input : inputs) {
        if (fs::equivalent(path, input.value, absent)) {
            failInput("{} is also an input, which would be lost: choose another --output", path);
        }
    }
}

void writeArchive(const std::string& path, const std::vector<NamedTensor>& arrays) {
    const std::string name = fs::path(path).filename();
    const DeferredSignals deferred;
    const Staging staging(folderOf(path));
    if (const int error = writeNpz(staging.pathOf(name), arrays); error != 0) failWriting(path, error);
    if (caughtSignal != 0) throw std::runtime_error("interrupted");
    staging.publish(name);
}

}  // namespace gyre::command
