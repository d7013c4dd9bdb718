#pragma once

// The copies and waits of a stage. A byte crosses only when a step reads it on the side that lacks it.

#include "core/device.hpp"
#include "runtime/device/exchange.hpp"
#include "runtime/device/footprints.hpp"

#include <list>
#include <span>
#include <vector>

namespace gyre::engine {

/// Which sides hold the whole of a base. Both do while it is yet to be written.
struct Residence {
    bool operator==(const Residence&) const = default;

    size_t bytes = 0;
    bool isOnHost = true;
    bool isOnDevice = true;
    /// The host's side needs no staging.
    bool isPinned = false;
    Destination wanted = Destination::Either;
};

struct Transfer {
    Extent extent;
    /// An offset in the pinned memory that it passes through, if any.
    std::optional<size_t> staging{};
};

/// In order: the uploads, steps [first, middle) on the device, the downloads, and steps [middle, end) on the host. All
/// that it queues is captured as one.
struct Leg {
    /// Whether the host needs something of it, or is about to reuse the pinned memory.
    bool waits() const { return !uploads.empty() || !downloads.empty() || !faultingSteps.empty(); }

    size_t first = 0;
    size_t middle = 0;
    size_t end = 0;
    std::vector<Transfer> uploads{};
    std::vector<Transfer> downloads{};
    /// Their DataFaults begin the pinned memory.
    std::vector<size_t> faultingSteps{};
    bool canBeCaptured = true;
};

/// A route's captures for one set of addresses.
struct Recording {
    struct Take {
        size_t runs = 0;
        Queue::Replay replay{};
    };

    std::vector<const void*> addresses;
    /// One for each leg.
    std::vector<Take> takes;
};

struct Route {
    /// `start` has one for each of DeviceStage::bases.
    Route(const DeviceStage& plan, std::span<const Residence> start);

    std::vector<Residence> before;
    std::vector<Residence> after;
    std::vector<Leg> legs;
    size_t stagingBytes = 0;
    /// Those of DeviceStage::bases that need their twin on the device.
    std::vector<BaseId> twins;
    /// The latest is first.
    std::list<Recording> recordings;
};

}  // namespace gyre::engine
