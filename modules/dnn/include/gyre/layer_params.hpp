#pragma once

// The description from which a layer is made, as in cv::dnn.

#include <gyre/export.hpp>

#include <opencv2/core.hpp>

#include <cstdint>
#include <iterator>
#include <limits>
#include <map>
#include <string>
#include <type_traits>
#include <variant>
#include <vector>

namespace gyre {

/// One or more integers, real numbers or strings.
class GYRE_API DictValue {
public:
    DictValue() : DictValue(0) {}
    template <typename T, std::enable_if_t<std::is_integral_v<T> || std::is_enum_v<T>, int> = 0>
    explicit DictValue(T value) : values_(std::vector<std::int64_t>{static_cast<std::int64_t>(value)}) {}
    explicit DictValue(double value) : values_(std::vector<double>{value}) {}
    explicit DictValue(const std::string& value) : values_(std::vector<std::string>{value}) {}

    template <typename Iterator>
    static DictValue arrayInt(Iterator first, int size) {
        return arrayOf<std::int64_t>(first, size);
    }
    template <typename Iterator>
    static DictValue arrayReal(Iterator first, int size) {
        return arrayOf<double>(first, size);
    }
    template <typename Iterator>
    static DictValue arrayString(Iterator first, int size) {
        return arrayOf<std::string>(first, size);
    }

    /// The value at `index`, or with -1 the single value. A number or a numeral converts to any arithmetic type that
    /// holds it. Any other conversion is a ModelError.
    template <typename T>
    T get(int index = -1) const {
        if constexpr (std::is_same_v<T, DictValue>) {
            return *this;
        } else if constexpr (std::is_same_v<T, bool>) {
            return integer(index, INT64_MIN, INT64_MAX) != 0;
        } else if constexpr (std::is_integral_v<T>) {
            using Limits = std::numeric_limits<T>;
            return static_cast<T>(integer(index, Limits::min(), sizeof(T) < 8 ? Limits::max() : INT64_MAX));
        } else if constexpr (std::is_floating_point_v<T>) {
            return static_cast<T>(getRealValue(index));
        } else {
            return getStringValue(index);
        }
    }
    int getIntValue(int index = -1) const { return get<int>(index); }
    double getRealValue(int index = -1) const;
    std::string getStringValue(int index = -1) const;

    int size() const;
    bool isInt() const { return std::holds_alternative<std::vector<std::int64_t>>(values_); }
    bool isString() const { return std::holds_alternative<std::vector<std::string>>(values_); }
    /// Integers are real numbers too.
    bool isReal() const { return !isString(); }

private:
    template <typename T, typename Iterator>
    static DictValue arrayOf(Iterator first, int size) {
        DictValue array;
        array.values_ = std::vector<T>(first, std::next(first, size > 0 ? size : 0));
        return array;
    }

    std::size_t position(int index) const;
    std::int64_t integer(int index, std::int64_t lowest, std::int64_t highest) const;

    std::variant<std::vector<std::int64_t>, std::vector<double>, std::vector<std::string>> values_;
};

/// Values by name.
class GYRE_API Dict {
public:
    bool has(const std::string& key) const { return ptr(key) != nullptr; }
    /// Null if the key is missing.
    DictValue* ptr(const std::string& key);
    const DictValue* ptr(const std::string& key) const;

    /// A ModelError if the key is missing.
    const DictValue& get(const std::string& key) const;
    template <typename T>
    T get(const std::string& key) const {
        return get(key).template get<T>();
    }
    template <typename T>
    T get(const std::string& key, const T& defaultValue) const {
        return has(key) ? get<T>(key) : defaultValue;
    }

    template <typename T>
    const T& set(const std::string& key, const T& value) {
        store(key, DictValue(value));
        return value;
    }
    void erase(const std::string& key);

    std::map<std::string, DictValue>::const_iterator begin() const { return values_.begin(); }
    std::map<std::string, DictValue>::const_iterator end() const { return values_.end(); }

private:
    void store(const std::string& key, DictValue value);

    std::map<std::string, DictValue> values_;
};

class GYRE_API LayerParams : public Dict {
public:
    /// The learned weights.
    std::vector<cv::Mat> blobs;
    std::string name;
    std::string type;
};

}  // namespace gyre
