// The four corners and weights of a block of points are found a vector of points at a time, and then each point is
// blended a vector of channels at a time.

#include "kernels/grid_sample.hpp"

#include "kernels/simd_targets.hpp"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/grid_sample.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/lanes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace gyre::kernels::HWY_NAMESPACE {
namespace {

using lanes::all;
using lanes::Floats;
using lanes::kCount;
using lanes::kTag;

constexpr hn::RebindToSigned<hn::ScalableTag<float>> kIntegers;
constexpr int64_t kBlock = 128;

/// The two pixels around a vector of positions along one axis. Both lie inside the image.
struct Neighbours {
    hn::Vec<decltype(kIntegers)> offsets[2];
    Floats weights[2];
};

HWY_INLINE Neighbours findNeighbours(const BilinearSampling& form, Floats normalized, int64_t size, int64_t stride) {
    const auto length = static_cast<float>(size);
    const Floats shifted = hn::Add(normalized, all(1));
    Floats position =
        form.alignCorners ? hn::Mul(shifted, all((length - 1) / 2)) : hn::MulAdd(shifted, all(length / 2), all(-0.5F));
    const Floats low = all(form.extendsBorder ? 0 : -1), high = all(form.extendsBorder ? length - 1 : length);
    position = hn::Min(hn::IfThenElse(hn::Gt(position, low), position, low), high);
    const Floats floor = hn::Floor(position), fraction = hn::Sub(position, floor);
    Neighbours neighbours;
    for (int side = 0; side < 2; ++side) {
        const Floats pixel = hn::Add(floor, all(static_cast<float>(side)));
        const Floats inside = math::clamp(kTag, pixel, 0.0F, length - 1);
        neighbours.offsets[side] =
            hn::Mul(hn::ConvertTo(kIntegers, inside), hn::Set(kIntegers, static_cast<int32_t>(stride)));
        neighbours.weights[side] =
            hn::IfThenElseZero(hn::Eq(pixel, inside), side == 0 ? hn::Sub(all(1), fraction) : fraction);
    }
    return neighbours;
}

struct Corners {
    HWY_ALIGN int32_t offsets[4][kBlock];
    HWY_ALIGN float weights[4][kBlock];
};

/// `room` is how many floats may be written at `result`. Within that, a point's last vector is written whole, and the
/// next points overwrite its excess.
template <class D>
HWY_INLINE void blendPoints(D d, const Corners& corners, int64_t count, const float* image, int64_t channels,
                            float* result, int64_t room) {
    constexpr auto kWidth = static_cast<int64_t>(hn::MaxLanes(D()));
    for (int64_t point = 0; point < count; ++point, result += channels, room -= channels) {
        const float* pixels[4];
        hn::Vec<D> weights[4];
        for (int k = 0; k < 4; ++k) {
            pixels[k] = image + corners.offsets[k][point];
            weights[k] = hn::Set(d, corners.weights[k][point]);
        }
        for (int64_t channel = 0; channel < channels; channel += kWidth) {
            auto sum = hn::Zero(d);
            for (int k = 0; k < 4; ++k) {
                const auto value =
                    hn::IfThenZeroElse(hn::Eq(weights[k], hn::Zero(d)), hn::LoadU(d, pixels[k] + channel));
                sum = hn::MulAdd(value, weights[k], sum);
            }
            if (HWY_LIKELY(channel + kWidth <= room)) {
                hn::StoreU(sum, d, result + channel);
            } else {
                storeFirst(sum, d, result + channel, static_cast<size_t>(room - channel));
            }
        }
    }
}

}  // namespace

void samplePoints(const BilinearSampling& form, const float* image, const float* grid, int64_t points, float* result) {
    const int64_t channels = form.channels;
    Corners corners;
    for (; points > 0; points -= kBlock, grid += 2 * kBlock, result += kBlock * channels) {
        const int64_t count = std::min(kBlock, points);
        HWY_ALIGN float xs[kBlock] = {};
        HWY_ALIGN float ys[kBlock] = {};
        for (int64_t point = 0; point < count; ++point) {
            xs[point] = grid[2 * point];
            ys[point] = grid[2 * point + 1];
        }
        for (int64_t point = 0; point < count; point += kCount) {
            const Neighbours x = findNeighbours(form, hn::Load(kTag, xs + point), form.width, channels);
            const Neighbours y = findNeighbours(form, hn::Load(kTag, ys + point), form.height, form.width * channels);
            for (int k = 0; k < 4; ++k) {
                hn::Store(hn::Add(x.offsets[k % 2], y.offsets[k / 2]), kIntegers, corners.offsets[k] + point);
                hn::Store(hn::Mul(x.weights[k % 2], y.weights[k / 2]), kTag, corners.weights[k] + point);
            }
        }
        if (channels <= 4) {
            blendPoints(hn::CappedTag<float, 4>(), corners, count, image, channels, result, points * channels);
        } else {
            blendPoints(kTag, corners, count, image, channels, result, points * channels);
        }
    }
}

}  // namespace gyre::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gyre::kernels {

HWY_EXPORT(samplePoints);

void sampleBilinearly(const BilinearSampling& form, const float* images, const float* grid, float* result,
                      engine::ThreadPool& pool) {
    const double nanosecondsEach = 3 + 0.3 * static_cast<double>(form.channels);
    pool.parallelFor(form.batch * form.points, nanosecondsEach, [&](int64_t first, int64_t last, int) {
        while (first < last) {
            const int64_t sample = first / form.points, end = std::min(last, (sample + 1) * form.points);
            const float* const image = images + sample * form.height * form.width * form.channels;
            HWY_DYNAMIC_DISPATCH(samplePoints)
            (form, image, grid + 2 * first, end - first, result + first * form.channels);
            first = end;
        }
    });
}

}  // namespace gyre::kernels
#endif
