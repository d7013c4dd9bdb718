// The system headers that nearly every source reads. Project headers stay out, so that editing one rebuilds only its
// users. clang-tidy skips all this, and so reports a source that lacks an include of its own.

#ifndef __clang_analyzer__
#include <fmt/core.h>

#include <algorithm>
#include <any>
#include <array>
#include <atomic>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <functional>
#include <limits>
#include <map>
#include <memory>
#include <mutex>
#include <numeric>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <variant>
#include <vector>
#endif
