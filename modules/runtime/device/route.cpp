#include "runtime/device/route.hpp"

#include "core/memory.hpp"
#include "runtime/device/device_stage.hpp"

#include <algorithm>

namespace gyre::engine {
namespace {

/// The sides that hold a byte, as bits.
enum Sides : int32_t { kHost = 1, kDevice = 2, kBoth = kHost | kDevice };

/// Copies are gathered at the ends of their leg. That is safe because a tensor has its place to itself, on both sides,
/// from its writer to its last reader.
class Router {
public:
    Router(const DeviceStage& plan, Route& route) : plan_(plan), route_(route) { route.legs.emplace_back(); }

    void route() {
        for (size_t k = 0; k < plan_.bases.size(); ++k) {
            const Residence& start = route_.before[k];
            sides_.assign(wholeOf(k), (start.isOnHost ? kHost : 0) | (start.isOnDevice ? kDevice : 0));
        }
        const size_t last = plan_.choices.size() - 1;
        for (size_t step = 0; step < last; ++step) addStep(step);
        for (const Extent& read : plan_.footprints[last].reads) bring(read, kHost);
        for (size_t k = 0; k < plan_.bases.size(); ++k) deliver(k);
        for (Leg& leg : route_.legs) placeStaging(leg);
        listTwins();
    }

private:
    Extent wholeOf(size_t k) const { return {plan_.bases[k], 0, static_cast<int64_t>(route_.before[k].bytes)}; }

    bool holds(Sides side, const Extent& extent) const {
        return std::ranges::all_of(sides_.piecesOf(extent),
                                   [&](const auto& piece) { return (piece.second & side) != 0; });
    }

    Leg& beginLeg() {
        const size_t position = route_.legs.back().end;
        return route_.legs.emplace_back(Leg{position, position, position});
    }

    /// The last leg, or a new one if the last already has steps on the host.
    Leg& openLeg() {
        Leg& leg = route_.legs.back();
        return leg.end > leg.middle ? beginLeg() : leg;
    }

    void addStep(size_t step) {
        const BackendNode* node = plan_.choices[step].node.get();
        if (node != nullptr) {
            Leg* leg = &openLeg();
            if (leg->middle > leg->first && leg->canBeCaptured != node->canBeCaptured()) leg = &beginLeg();
            leg->canBeCaptured = node->canBeCaptured();
            leg->middle = step + 1;
            if (node->canFault()) leg->faultingSteps.push_back(step);
        }
        route_.legs.back().end = step + 1;
        const Sides side = node != nullptr ? kDevice : kHost;
        for (const Extent& read : plan_.footprints[step].reads) bring(read, side);
        for (const Extent& write : plan_.footprints[step].writes) sides_.assign(write, side);
    }

    void bring(const Extent& extent, Sides side) {
        for (const auto& [piece, sides] : sides_.piecesOf(extent)) {
            if ((sides & side) != 0) continue;
            (side == kDevice ? openLeg().uploads : route_.legs.back().downloads).push_back({piece});
            sides_.assign(piece, kBoth);
        }
    }

    void deliver(size_t k) {
        Residence& end = route_.after[k];
        const Extent whole = wholeOf(k);
        const bool goesToHost =
            end.wanted == Destination::Host || (end.wanted == Destination::Either && holds(kHost, whole));
        bring(whole, goesToHost ? kHost : kDevice);
        end.isOnHost = holds(kHost, whole);
        end.isOnDevice = holds(kDevice, whole);
    }

    static void joinNeighbours(std::vector<Transfer>& transfers) {
        std::ranges::sort(transfers, {},
                          [](const Transfer& one) { return std::pair(one.extent.base, one.extent.begin); });
        std::vector<Transfer> joined;
        for (const Transfer& next : transfers) {
            Extent* previous = joined.empty() ? nullptr : &joined.back().extent;
            if (previous != nullptr && previous->base == next.extent.base && previous->end == next.extent.begin) {
                previous->end = next.extent.end;
            } else {
                joined.push_back(next);
            }
        }
        transfers = std::move(joined);
    }

    void placeStaging(Leg& leg) {
        size_t used = leg.faultingSteps.size() * sizeof(DataFault);
        for (std::vector<Transfer>* transfers : {&leg.uploads, &leg.downloads}) {
            joinNeighbours(*transfers);
            for (Transfer& transfer : *transfers) {
                const auto base = std::ranges::lower_bound(plan_.bases, transfer.extent.base);
                if (transfer.extent.base != kArenaBase && route_.before[base - plan_.bases.begin()].isPinned) continue;
                transfer.staging = static_cast<size_t>(roundUp(static_cast<int64_t>(used), kAlignment));
                used = *transfer.staging + transfer.extent.bytes();
            }
        }
        route_.stagingBytes = std::max(route_.stagingBytes, used);
    }

    void listTwins() {
        std::vector<BaseId>& twins = route_.twins;
        for (const Stage::Binding& binding : plan_.bindings) twins.push_back(binding.base);
        for (const Leg& leg : route_.legs) {
            for (const Transfer& transfer : leg.uploads) twins.push_back(transfer.extent.base);
        }
        std::erase(twins, kArenaBase);
        std::ranges::sort(twins);
        twins.erase(std::unique(twins.begin(), twins.end()), twins.end());
    }

    const DeviceStage& plan_;
    Route& route_;
    ByteMap sides_{kBoth};
};

}  // namespace

Route::Route(const DeviceStage& plan, std::span<const Residence> start)
    : before(start.begin(), start.end()), after(before) {
    Router(plan, *this).route();
}

}  // namespace gyre::engine
