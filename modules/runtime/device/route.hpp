#pragma once

// A route is the copies and waits of a stage. A byte is copied only when a step reads it on the side that lacks it.

#include "core/device.hpp"
#include "runtime/device/exchange.hpp"
#include "runtime/device/footprints.hpp"

#include <list>
#include <span>
#include <vector>

namespace gyre::engine {

/// Which sides hold the whole of a base. A base that is yet to be written counts as held by both.
struct Residence {
    bool operator==(const Residence&) const = default;

    size_t bytes = 0;
    bool isOnHost = true;
    bool isOnDevice = true;
    /// The host's memory is pinned, so copies need no staging.
    bool isPinned = false;
    Destination wanted = Destination::Either;
};

struct Transfer {
    Extent extent;
    /// Where the bytes pass through the pinned staging memory, if they do.
    std::optional<size_t> staging{};
};

/// A part of a route. In order: the uploads, steps [first, middle) on the device, the downloads, and steps [middle,
/// end) on the host. All the work that a leg queues is one capture.
struct Leg {
    /// Whether the host must wait for the leg's work, to read its results or to reuse the pinned memory.
    bool waits() const { return !uploads.empty() || !downloads.empty() || !faultingSteps.empty(); }

    size_t first = 0;
    size_t middle = 0;
    size_t end = 0;
    std::vector<Transfer> uploads{};
    std::vector<Transfer> downloads{};
    /// The steps that may report a DataFault. Their DataFaults lie at the start of the pinned memory, in this order.
    std::vector<size_t> faultingSteps{};
    bool canBeCaptured = true;
};

/// A route's captures for one set of addresses.
struct Recording {
    struct Capture {
        /// The runs so far that had no replay, while captures were allowed.
        size_t chances = 0;
        Queue::Replay replay{};
    };

    std::vector<const void*> addresses;
    /// One for each leg.
    std::vector<Capture> captures;
};

struct Route {
    /// `start` has an entry for each of DeviceStage::bases.
    Route(const DeviceStage& plan, std::span<const Residence> start);

    std::vector<Residence> before;
    std::vector<Residence> after;
    std::vector<Leg> legs;
    size_t stagingBytes = 0;
    /// Those of DeviceStage::bases that need their twin on the device.
    std::vector<BaseId> twins;
    /// The most recently used recording is first.
    std::list<Recording> recordings;
};

}  // namespace gyre::engine
