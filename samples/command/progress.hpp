#pragma once

#include <fmt/core.h>
#include <unistd.h>

#include <chrono>
#include <cstdint>
#include <cstdio>

namespace gyre::command {

/// One line on the standard error, if that is a terminal, which is wiped at the end.
class Progress {
public:
    /// A total of 0 is unknown.
    explicit Progress(std::int64_t total) : total_(total) {}
    Progress(const Progress&) = delete;
    Progress& operator=(const Progress&) = delete;
    ~Progress() {
        if (shown_ != start_) std::fputs("\r\033[K", stderr);
    }

    void update(std::int64_t done) {
        constexpr std::chrono::milliseconds kInterval(100);
        const Clock::time_point now = isTerminal_ ? Clock::now() : shown_;
        if (now - shown_ < kInterval) return;
        shown_ = now;
        const double rate = static_cast<double>(done) / std::chrono::duration<double>(now - start_).count();
        const std::string total = total_ > 0 ? fmt::format(" of {}", total_) : "";
        fmt::print(stderr, "\r\033[Kframe {}{}, {:.0f} a second", done, total, rate);
    }

private:
    using Clock = std::chrono::steady_clock;

    std::int64_t total_;
    bool isTerminal_ = isatty(STDERR_FILENO) != 0;
    Clock::time_point start_ = Clock::now();
    Clock::time_point shown_ = start_;
};

}  // namespace gyre::command
