// Each chip's MAC, and the switch between them (ETH-2). Of a frame, they read only the destination address.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <map>
#include <optional>
#include <random>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "verilated.h"

constexpr unsigned kBeatBytes = 32;

struct MacPins {
    CData &txValid, &txReady, &txLast;
    VlWide<kBeatBytes / 4>& txData;
    IData& txKeep;
    CData &rxValid, &rxLast, &rxUser;
    VlWide<kBeatBytes / 4>& rxData;
    IData& rxKeep;
};

struct LinkTiming {
    uint64_t minDelay, maxDelay, stallPercent;
};

class Ethernet {
public:
    enum Harm : uint64_t { kDrop, kDuplicate, kTruncate, kCorrupt, kCorruptAndFlag };

    Ethernet(LinkTiming timing, uint64_t seed) : timing_(timing), random_(seed) {}

    // Chips are numbered in the order in which they are connected.
    void connect(const MacPins& pins) { macs_.push_back(Mac{pins}); }

    // Frames are counted as they enter the switch. `place` is the bit to flip, or the bytes to keep.
    void plant(uint64_t frame, Harm harm, uint64_t place) { fault_ = Fault{frame, harm, place}; }

    // The frames sent since the last call, each after a byte that gives its length. The first call starts this.
    std::string capture() {
        capturing_ = true;
        return std::exchange(captured_, {});
    }

    uint64_t framesSent() const { return framesSent_; }

    // No frame is on its way, and the ports have had time to judge the last.
    bool quiet(uint64_t now) const { return !inFlight_ && now >= quietFrom_; }

    // Takes what the chips offer in this cycle. Call it just before the rising edge.
    void sample(uint64_t now) {
        for (size_t source = 0; source < macs_.size(); ++source) {
            Mac& mac = macs_[source];
            const MacPins& pins = mac.pins;
            if (!pins.txValid && !mac.sending.empty()) throw std::runtime_error("ETH-2: a gap in a frame on mac_tx");
            if (!pins.txValid || !pins.txReady) continue;
            if (pins.txKeep != kWholeBeat) throw std::runtime_error("ETH-2: tkeep is not all ones on mac_tx");
            mac.sending.append(reinterpret_cast<const char*>(pins.txData.data()), kBeatBytes);
            if (mac.sending.size() > kLongestFrame) throw std::runtime_error("ETH-3: too long a frame on mac_tx");
            if (pins.txLast) enter(source, Frame{std::exchange(mac.sending, {})}, now);
        }
    }

    // Sets the chips' inputs for cycle `now`. Call it just after the rising edge.
    void drive(uint64_t now) {
        for (Mac& mac : macs_) {
            mac.pins.txReady = !stalls();
            if (mac.arriving.bytes.empty() && !mac.queue.empty() && mac.queue.begin()->first <= now)
                mac.arriving = std::move(mac.queue.extract(mac.queue.begin()).mapped());
            mac.pins.rxValid = !mac.arriving.bytes.empty() && !stalls();
            if (mac.pins.rxValid) deliverBeat(mac, now);
        }
    }

private:
    static constexpr IData kWholeBeat = ~IData{0};
    static constexpr size_t kLongestFrame = 3 * kBeatBytes;
    static constexpr uint64_t kJudgingCycles = 32;
    static constexpr std::string_view kAddressPrefix{"\x02\x54\x50\x00\x00", 5};  // ETH-3

    struct Frame {
        std::string bytes;
        bool flagged = false;
    };
    struct Fault {
        uint64_t frame;
        Harm harm;
        uint64_t place;
    };
    struct Mac {
        MacPins pins;
        std::string sending;
        Frame arriving;
        std::multimap<uint64_t, Frame> queue;  // by the cycle when each is due; equals keep their order
        std::map<size_t, uint64_t> lastDueFrom;
    };

    bool stalls() { return random_() % 100 < timing_.stallPercent; }

    void enter(size_t source, Frame frame, uint64_t now) {
        if (capturing_) captured_ += static_cast<char>(frame.bytes.size()) + frame.bytes;
        const uint64_t number = framesSent_++;
        if (fault_ && fault_->frame == number) {
            const uint64_t place = fault_->place;
            switch (fault_->harm) {
            case kDrop: return;
            case kDuplicate: forward(source, frame, now); break;
            case kTruncate: frame.bytes.resize(place); break;
            case kCorruptAndFlag: frame.flagged = true; [[fallthrough]];
            case kCorrupt: frame.bytes.at(place / 8) ^= 1 << place % 8; break;
            }
        }
        forward(source, frame, now);
    }

    // As any switch does, it floods a frame for an unknown address, and sends none back where it came from.
    void forward(size_t source, const Frame& frame, uint64_t now) {
        const size_t addressed = destinationOf(frame.bytes);
        for (size_t port = 0; port < macs_.size(); ++port) {
            if (port == source || (addressed < macs_.size() && port != addressed)) continue;
            const uint64_t delay = timing_.minDelay + random_() % (timing_.maxDelay - timing_.minDelay + 1);
            uint64_t& due = macs_[port].lastDueFrom[source];
            due = std::max(due, now + delay);
            macs_[port].queue.emplace(due, frame);
            ++inFlight_;
        }
    }

    static size_t destinationOf(std::string_view bytes) {
        const size_t last = kAddressPrefix.size();
        if (bytes.size() <= last || bytes.substr(0, last) != kAddressPrefix) return SIZE_MAX;
        return static_cast<uint8_t>(bytes[last]);
    }

    void deliverBeat(Mac& mac, uint64_t now) {
        std::string& bytes = mac.arriving.bytes;
        const size_t size = std::min<size_t>(bytes.size(), kBeatBytes);
        std::memset(mac.pins.rxData.data(), 0, kBeatBytes);
        std::memcpy(mac.pins.rxData.data(), bytes.data(), size);
        bytes.erase(0, size);
        mac.pins.rxKeep = kWholeBeat >> (kBeatBytes - size);
        mac.pins.rxLast = bytes.empty();
        mac.pins.rxUser = bytes.empty() && mac.arriving.flagged;
        inFlight_ -= bytes.empty();
        quietFrom_ = now + kJudgingCycles;
    }

    LinkTiming timing_;
    std::mt19937_64 random_;
    std::vector<Mac> macs_;
    std::optional<Fault> fault_;
    uint64_t framesSent_ = 0, inFlight_ = 0, quietFrom_ = 0;
    bool capturing_ = false;
    std::string captured_;
};
