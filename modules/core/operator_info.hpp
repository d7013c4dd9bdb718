#pragma once

#include "core/types.hpp"

#include <string>
#include <string_view>
#include <vector>

namespace gyre::engine {

inline constexpr int kOldestOpset = 7;
inline constexpr int kNewestOpset = 27;
inline constexpr std::string_view kGyreDomain = "ai.gyre";
inline constexpr std::string_view kMicrosoftDomain = "com.microsoft";
/// Operators that only passes create. A model can't name them.
inline constexpr std::string_view kInternalDomain = "gyre.internal";

/// What the importer and the scheduler check for a layer, and what the table of operators shows.
struct OperatorInfo {
    std::string_view name;
    /// Names, as in "X W B?" or "first others...". `?` marks an optional one, `...` one or more, `...?` any number.
    std::string_view inputs;
    std::string_view outputs = "Y";
    /// The types that the first input may have.
    TypeSet types = kFloats;
    /// The opsets that this entry serves. An operator whose signature changed may have an entry for each span.
    int since = 1;
    int until = kNewestOpset;
    std::string_view domain{};
    /// By default a layer never sees float16: its inputs are widened to float32. Where the first floating-point input
    /// was float16, the float32 outputs stand for float16 ones, and stay unrounded until a reader needs real float16.
    /// A layer that only moves or converts elements sets this.
    bool takesFloat16 = false;
    /// The result varies between runs, so it is never computed ahead.
    bool isRandom = false;
    /// With takesFloat16: how many leading inputs may arrive as unrounded float32 in place of float16. If one does, all
    /// of them are widened, and the outputs follow as above. The other inputs are rounded to float16.
    size_t unroundedInputs = 0;
};

/// A parsed OperatorInfo::inputs or outputs.
class Signature {
public:
    explicit Signature(std::string_view text);

    std::string name(size_t index) const;
    /// Refuses too many, or the absence of a required one. `side` is "input" or "output".
    void check(const std::vector<bool>& present, std::string_view side) const;

private:
    struct Parameter {
        std::string_view name;
        bool optional;
    };

    std::vector<Parameter> parameters_;
    bool variadic_ = false;
};

}  // namespace gyre::engine
