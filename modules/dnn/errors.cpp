// The exceptions of the C++ API, and the two functions through which the engine throws and recognises them.

#include <gyre/error.hpp>

#include "core/fail.hpp"

#include <new>
#include <stdexcept>

namespace gyre {

Error::Error(int cvCode, const std::string& message) {
    code = static_cast<cv::Error::Code>(cvCode);
    err = message;
    msg = message;
}

ModelError::ModelError(const std::string& message) : Error(cv::Error::StsParseError, message) {}
UnsupportedError::UnsupportedError(const std::string& message) : Error(cv::Error::StsNotImplemented, message) {}
InputError::InputError(const std::string& message) : Error(cv::Error::StsBadArg, message) {}
ResourceError::ResourceError(const std::string& message) : Error(cv::Error::StsNoMem, message) {}
CancelledError::CancelledError(const std::string& message) : Error(cv::Error::StsError, message) {}

namespace engine {

void fail(Fault fault, const std::string& message) {
    switch (fault) {
        case Fault::Model: throw ModelError(message);
        case Fault::Unsupported: throw UnsupportedError(message);
        case Fault::Input: throw InputError(message);
        case Fault::Cancelled: throw CancelledError(message);
        default: throw ResourceError(message);
    }
}

CaughtFault caughtFault() {
    try {
        throw;
    } catch (const ModelError& error) {
        return {Fault::Model, error.what()};
    } catch (const UnsupportedError& error) {
        return {Fault::Unsupported, error.what()};
    } catch (const InputError& error) {
        return {Fault::Input, error.what()};
    } catch (const ResourceError& error) {
        return {Fault::Resource, error.what()};
    } catch (const std::bad_alloc&) {
        return {Fault::Resource, "out of memory"};
    } catch (const std::length_error&) {
        return {Fault::Resource, "out of memory"};
    }
}

}  // namespace engine
}  // namespace gyre
