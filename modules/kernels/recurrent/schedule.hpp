#pragma once

#include "kernels/recurrent/problem.hpp"

namespace gyre::kernels::recurrent {

/// How the work is cut up. Every schedule gives the same results but for rounding.
///
/// A scan takes one group of samples through one direction. Scans are independent, so they either run side by side with
/// no barrier, or one after another with each step's units sliced among the threads.
struct Schedule {
    int64_t groups = 1;
    bool scansInParallel = false;
    /// The tasks that share a step, and those that share the product of the inputs. Both are 1 with scansInParallel.
    int64_t stepSlices = 1;
    int64_t inputSlices = 1;
    /// How many inputs, of consecutive steps, are multiplied by W at once. At least a group's samples.
    int64_t inputRows = 1;
    /// If not 0, steps look ahead (see engine.cpp) in stages of this many blocks. Only for cells of one pass.
    int64_t stageBlocks = 0;
};

/// `narrow` is the storage of the matrices that gain from it. With Ranges::OfBatch there is a single group, and with
/// any ranges no looking ahead.
Schedule chooseSchedule(const Problem& problem, int threads, Storage narrow);

}  // namespace gyre::kernels::recurrent
