#include "layers/indexing/slices.hpp"

#include <algorithm>
#include <cstring>
#include <type_traits>

namespace gyre::engine {
namespace {

template <typename T>
T combine(T old, T update, ScatterReduction reduction) {
    using enum ScatterReduction;
    if constexpr (std::is_same_v<T, Float16>) {
        return Float16(combine(static_cast<float>(old), static_cast<float>(update), reduction));
    } else {
        if (reduction == Max) return update > old || update != update ? update : old;
        if (reduction == Min) return update < old || update != update ? update : old;
        // Integers wrap, and bools come to "or" and "and".
        using Wide = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
        const auto left = static_cast<Wide>(old), right = static_cast<Wide>(update);
        const Wide result = reduction == Add ? left + right : left * right;
        return static_cast<T>(result);
    }
}

}  // namespace

void gatherSlices(const Slices& slices, DataType type, const void* data, void* gathered, ThreadPool& pool) {
    const size_t size = sizeOf(type);
    const size_t sliceBytes = static_cast<size_t>(slices.length) * size;
    const int64_t count = std::ssize(slices.offsets);
    if (count == 0) return;
    const double nanosecondsEach = 1 + 0.1 * static_cast<double>(sliceBytes);
    pool.parallelFor(slices.blocks * count, nanosecondsEach, [&](int64_t first, int64_t last, int /*worker*/) {
        withByteCount(sliceBytes, [=, offsets = slices.offsets.data(), blockLength = slices.blockLength](auto bytes) {
            std::byte* target = static_cast<std::byte*>(gathered) + first * bytes;
            for (int64_t block = first / count; block * count < last; ++block) {
                const std::byte* source = static_cast<const std::byte*>(data) + block * blockLength * size;
                const int64_t end = std::min(last - block * count, count);
                for (int64_t k = std::max<int64_t>(first - block * count, 0); k < end; ++k, target += bytes) {
                    std::memcpy(target, source + offsets[k] * size, bytes);
                }
            }
        });
    });
}

void scatterSlices(const Slices& slices, DataType type, const void* updates, void* data, ScatterReduction reduction) {
    if (reduction == ScatterReduction::None) {
        const size_t size = sizeOf(type);
        return withByteCount(static_cast<size_t>(slices.length) * size, [=](auto bytes) {
            const auto* source = static_cast<const std::byte*>(updates);
            for (int64_t block = 0; block < slices.blocks; ++block) {
                std::byte* target = static_cast<std::byte*>(data) + block * slices.blockLength * size;
                for (const int64_t offset : slices.offsets) {
                    std::memcpy(target + offset * size, source, bytes);
                    source += bytes;
                }
            }
        });
    }
    const auto reduce = [&]<typename T>(T) {
        const T* update = static_cast<const T*>(updates);
        for (int64_t block = 0; block < slices.blocks; ++block) {
            for (const int64_t offset : slices.offsets) {
                T* slice = static_cast<T*>(data) + block * slices.blockLength + offset;
                for (int64_t k = 0; k < slices.length; ++k) slice[k] = combine(slice[k], *update++, reduction);
            }
        }
    };
    if (type == DataType::Bool || type == DataType::Float16) return visitType<bool, Float16>(type, reduce);
    visitNumber(type, reduce);
}

}  // namespace gyre::engine
