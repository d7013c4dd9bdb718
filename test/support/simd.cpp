#include "support/simd.hpp"

#include "kernels/simd_targets.hpp"
#include "support/catch.hpp"

#include <hwy/targets.h>

namespace gyre::test {
namespace {

struct ForcedTarget {
    explicit ForcedTarget(int64_t target) { hwy::SetSupportedTargetsForTest(target); }
    ~ForcedTarget() { hwy::SetSupportedTargetsForTest(0); }
};

}  // namespace

void forEachSimdTarget(const std::function<void()>& check) {
    for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
        INFO("SIMD target " << hwy::TargetName(target));
        const ForcedTarget forced(target);
        check();
    }
}

}  // namespace gyre::test
