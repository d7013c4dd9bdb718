#pragma once

#include <cstddef>
#include <map>

namespace gyre::emulation {

/// The device's memory: one range of addresses, which faults unless it is open.
class DeviceMemory {
public:
    DeviceMemory();

    /// It begins with NaN. Null if there is no room.
    void* allocate(size_t bytes);
    /// False if `address` is not an allocation, or if the bytes after it were written.
    bool release(void* address);

    bool contains(const void* address) const;
    bool isAllocated(const void* address, size_t bytes) const;

    class Open {
    public:
        explicit Open(DeviceMemory& memory);
        Open(const Open&) = delete;
        Open& operator=(const Open&) = delete;
        ~Open();

    private:
        DeviceMemory& memory_;
    };

private:
    char* base_;
    /// Sizes by address.
    std::map<const char*, size_t> allocations_;
    int openings_ = 0;
};

}  // namespace gyre::emulation
