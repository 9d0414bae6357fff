// One slice's HBM: sparse bytes behind AXI4 ports, with the latency and bandwidth of MEM-10.
#pragma once

#include <sys/mman.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <deque>
#include <stdexcept>
#include <vector>

#include "verilated.h"

constexpr unsigned kLineBytes = 64;
using Line = VlWide<kLineBytes / 4>;

struct AddressPins {
    CData &valid, &ready;
    SData& id;
    IData& addr;
    CData &len, &size, &burst;
};

struct AxiPins {
    AddressPins aw, ar;
    CData &wvalid, &wready;
    Line& wdata;
    QData& wstrb;
    CData &bvalid, &bready;
    SData& bid;
    CData& bresp;
    CData &rvalid, &rready;
    SData& rid;
    Line& rdata;
    CData &rresp, &rlast;
};

class Hbm {
public:
    Hbm(const std::vector<AxiPins>& pins, uint64_t size, unsigned bytesPerCycle, unsigned latency)
        : size_(size), bytesPerCycle_(bytesPerCycle), latency_(latency) {
        // Pages cost memory only once they are written.
        void* bytes = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        if (bytes == MAP_FAILED) throw std::runtime_error("cannot reserve address space for the HBM");
        bytes_ = static_cast<uint8_t*>(bytes);
        for (const AxiPins& port : pins) {
            ports_.push_back(Port{port});
            port.aw.ready = port.ar.ready = port.wready = port.rlast = 1;
            port.bvalid = port.rvalid = port.bresp = port.rresp = 0;
        }
    }

    uint8_t* at(uint64_t address, uint64_t size) {
        if (address + size > size_) throw std::runtime_error("MEM-9: an access past the end of the HBM");
        return bytes_ + address;
    }

    uint64_t linesMoved() const { return linesMoved_; }

    // Takes what the chip offers in this cycle. Call it just before the rising edge.
    void sample(uint64_t now) {
        for (Port& port : ports_) {
            const AxiPins& pins = port.pins;
            if (pins.ar.valid) port.reads.push_back(request(pins.ar, now));
            if (pins.aw.valid) port.writes.push_back(request(pins.aw, now));
            if (pins.wvalid) port.beats.push_back({pins.wdata, pins.wstrb});
            if (pins.rready) port.offersData = false;
            if (pins.bready) port.offersAck = false;
        }
    }

    // Sets the chip's inputs for cycle `now`. Call it just after the rising edge.
    void drive(uint64_t now) {
        // Less than a line of unused bandwidth carries over, so that idle time buys no burst.
        credit_ = std::min(credit_, kLineBytes - 1) + bytesPerCycle_;
        const uint64_t turn = linesMoved_;
        for (size_t count = 0; count < ports_.size(); ++count) {
            Port& port = ports_[(turn / 2 + count) % ports_.size()];
            if (turn & 1) store(port, now);
            load(port, now);
            if (!(turn & 1)) store(port, now);
            acknowledge(port, now);
            port.pins.rvalid = port.offersData;
            port.pins.bvalid = port.offersAck;
        }
    }

private:
    struct Request {
        uint64_t due;
        uint32_t address;
        uint16_t id;
    };
    struct Beat {
        Line data;
        uint64_t strobes;
    };
    struct Port {
        AxiPins pins;
        std::deque<Request> reads, writes, acks;
        std::deque<Beat> beats;
        bool offersData = false, offersAck = false;
    };

    Request request(const AddressPins& pins, uint64_t now) const {
        if (pins.len != 0 || pins.size != 6 || pins.burst != 1 || pins.addr % kLineBytes)
            throw std::runtime_error("MEM-9: a transaction that is not one aligned line");
        return {now + latency_, pins.addr, pins.id};
    }

    bool spend() {
        if (credit_ < kLineBytes) return false;
        credit_ -= kLineBytes;
        ++linesMoved_;
        return true;
    }

    void load(Port& port, uint64_t now) {
        if (port.offersData || port.reads.empty() || port.reads.front().due > now || !spend()) return;
        std::memcpy(port.pins.rdata.data(), at(port.reads.front().address, kLineBytes), kLineBytes);
        port.pins.rid = port.reads.front().id;
        port.offersData = true;
        port.reads.pop_front();
    }

    void store(Port& port, uint64_t now) {
        if (port.writes.empty() || port.beats.empty() || !spend()) return;
        const Request& write = port.writes.front();
        const Beat& beat = port.beats.front();
        uint8_t* line = at(write.address, kLineBytes);
        const auto* data = reinterpret_cast<const uint8_t*>(beat.data.data());
        for (unsigned byte = 0; byte < kLineBytes; ++byte)
            if (beat.strobes >> byte & 1) line[byte] = data[byte];
        port.acks.push_back({now + latency_, write.address, write.id});
        port.writes.pop_front();
        port.beats.pop_front();
    }

    void acknowledge(Port& port, uint64_t now) {
        if (port.offersAck || port.acks.empty() || port.acks.front().due > now) return;
        port.pins.bid = port.acks.front().id;
        port.offersAck = true;
        port.acks.pop_front();
    }

    uint8_t* bytes_;
    uint64_t size_;
    unsigned bytesPerCycle_, latency_, credit_ = 0;
    uint64_t linesMoved_ = 0;
    std::vector<Port> ports_;
};
