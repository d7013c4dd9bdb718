#pragma once

#include <gyre/export.hpp>

#include <opencv2/core.hpp>

#include <string>

namespace gyre {

/// The base of everything that gyre throws. what() names the place, what was found and what would be right.
class GYRE_API Error : public cv::Exception {
protected:
    Error(int cvCode, const std::string& message);
};

/// The model can't be read, or contradicts its specification.
class GYRE_API ModelError : public Error {
public:
    explicit ModelError(const std::string& message);
};

/// The model or the request may be valid, but gyre can't run it.
class GYRE_API UnsupportedError : public Error {
public:
    explicit UnsupportedError(const std::string& message);
};

/// An input or an argument is missing or doesn't fit the model.
class GYRE_API InputError : public Error {
public:
    explicit InputError(const std::string& message);
};

/// The work needs more memory than the limit allows, or a file can't be written.
class GYRE_API ResourceError : public Error {
public:
    explicit ResourceError(const std::string& message);
};

/// A run was stopped by its CancelToken or its time limit.
class GYRE_API CancelledError : public Error {
public:
    explicit CancelledError(const std::string& message);
};

}  // namespace gyre
