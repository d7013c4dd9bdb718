#pragma once

// Small models whose layers are just large enough to be shared between threads.

#include <gyre/net.hpp>

#include <functional>

namespace gyre::test {

/// 3x3, depthwise and pointwise convolutions, pooling and a product, over [1, 24, height, width].
Net pictureNet(int threads);
Tensor randomPicture(int64_t side);

/// An LSTM that exposes no state, over [steps, batch, 96].
Net sequenceNet(int threads);
Tensor randomSequence(int64_t steps);

/// Calls work(0) to work(count - 1), each on a thread of its own, and waits for them. `work` must not use Catch2.
void onThreads(int count, const std::function<void(int)>& work);

}  // namespace gyre::test
