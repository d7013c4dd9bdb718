#pragma once

// Chooses how an LSTM, GRU or RNN takes its steps, from a model of the time that each way would take.

#include "cuda4dnn/recurrent/kernels.hpp"

#include <optional>
#include <string>

namespace gyre::cuda4dnn::recurrent {

/// What a GPU can run at once.
struct Capacity {
    /// Asks the runtime about the current GPU, and this cell's persistent kernel.
    static Capacity of(const cudaDeviceProp& properties, const Cell& cell);

    /// 0 if one can't hold a block of the kernel.
    int multiprocessors = 0;
    /// float32 multiply-adds in each cycle of one multiprocessor.
    int floatLanes = 0;
    bool launchesCooperatively = false;
    /// Of 2, 4 and 8 blocks.
    int clusters[3] = {};
};

struct Schedule {
    /// Without one, each step is a product by cuBLAS and a kernel for the cell.
    std::optional<Team> team{};
    int teams = 0;
    int teamsPerLaunch = 0;
};

/// The layer has at least one sample. With `half`, cuBLAS multiplies float16.
Schedule chooseSchedule(const Work& work, const Capacity& capacity, bool half);

/// As in "persistent, a cluster of 8 blocks".
std::string toString(const Schedule& schedule);

inline bool takesTwoPasses(const Cell& cell) {
    return cell.hasPeepholeMatrices || (cell.kind == Cell::Kind::Gru && !cell.linearBeforeReset);
}

}  // namespace gyre::cuda4dnn::recurrent
