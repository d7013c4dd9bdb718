#pragma once

#include <cstddef>
#include <functional>

namespace gyre::test {

/// How often `work` calls operator new, on any thread. Every tensor's allocation is one such call.
std::size_t countAllocations(const std::function<void()>& work);

}  // namespace gyre::test
