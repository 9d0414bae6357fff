// Instances of tepin_top on one clock, each with its HBM and its host port, and the Ethernet between them.
#pragma once

#include <exception>
#include <memory>
#include <string>

#include "ethernet.h"
#include "pins.h"
#include "taps.h"

#if VM_TRACE
#include "verilated_fst_c.h"
#endif

enum Outcome : uint64_t { kRunning, kDone, kTrapped };

struct Settings {
    uint64_t hbmBytes, hbmBytesPerCycle, hbmLatency, seed, chips;
    LinkTiming link;
};

class System {
public:
    System(VerilatedContext& context, const Settings& settings)
        : context_(context), taps_(context), ethernet_(settings.link, settings.seed), linked_(settings.chips > 1) {
        for (uint64_t chip = 0; chip < settings.chips; ++chip) addChip(settings);
        for (int cycle = 0; cycle < kResetCycles; ++cycle) {
            settle(0);
            settle(1);
        }
        for (auto& top : chips_) top->rst = 0;
    }

    ~System() {
        recordWaves("", 0, 0);
        for (auto& top : chips_) top->final();
    }

    // Slices are counted through the system.
    Hbm& memory(uint64_t slice) { return memories_.at(slice); }
    Ethernet& ethernet() { return ethernet_; }
    std::string drainTaps() { return taps_.drain(); }
    uint64_t now() const { return now_; }

    void addTap(uint64_t slice, uint64_t gates, const std::string& pins) {
        const uint64_t slices = memories_.size() / chips_.size();
        taps_.add(linked_ ? nameOf(slice / slices) + "." : "", slice % slices, gates, pins);
    }

    // A frame that is still on its way may yet stop a chip that is done (HOST-9).
    Outcome outcome() const {
        bool done = ethernet_.quiet(now_);
        for (const auto& top : chips_) {
            if (top->chip_trap) return kTrapped;
            done = done && top->chip_done;
        }
        return done ? kDone : kRunning;
    }

    // The lines and frames that have moved since reset.
    uint64_t transfers() const {
        uint64_t count = ethernet_.framesSent();
        for (const Hbm& memory : memories_) count += memory.linesMoved();
        return count;
    }

    // A broken rule stops the clock. The next request that needs the clock reports it, so the taps and
    // the memory can still be read.
    void advance(uint64_t cycles) {
        if (failure_) std::rethrow_exception(failure_);
        try {
            for (; cycles && outcome() == kRunning; --cycles) {
                settle(0);
                rise();
            }
        } catch (const std::runtime_error&) {
            failure_ = std::current_exception();
        }
    }

    // Each gives the AXI response in the high word, and a read gives its data in the low one.
    uint64_t writeRegister(uint64_t chip, uint16_t address, uint32_t value) {
        Vtepin_top& top = *chips_.at(chip);
        top.host_awaddr = address;
        top.host_wdata = value;
        top.host_awvalid = top.host_wvalid = 1;
        return finishHostAccess(top);
    }

    uint64_t readRegister(uint64_t chip, uint16_t address) {
        Vtepin_top& top = *chips_.at(chip);
        top.host_araddr = address;
        top.host_arvalid = 1;
        return finishHostAccess(top);
    }

    // Starts a waveform of the cycles from `first` up to `end` in `path`, or with an empty one ends it.
    void recordWaves(const std::string& path, uint64_t first, uint64_t end) {
        firstWave_ = first;
        endOfWaves_ = end;
#if VM_TRACE
        if (waves_) waves_->close();
        waves_.reset();
        if (path.empty()) return;
        waves_ = std::make_unique<VerilatedFstC>();
        for (auto& top : chips_) top->trace(waves_.get(), 99);
        waves_->open(path.c_str());
#else
        if (!path.empty()) throw std::runtime_error("this harness was built without waveforms");
#endif
    }

private:
    static constexpr int kResetCycles = 4;
    static constexpr int kHostTimeout = 1000;

    std::string nameOf(uint64_t chip) const { return linked_ ? "chip" + std::to_string(chip) : "TOP"; }

    void addChip(const Settings& settings) {
        const std::string name = nameOf(chips_.size());
        Vtepin_top& top = *chips_.emplace_back(std::make_unique<Vtepin_top>(&context_, name.c_str()));
        for (const auto& pins : hbmPins(top))
            memories_.emplace_back(pins, settings.hbmBytes, settings.hbmBytesPerCycle, settings.hbmLatency);
        ethernet_.connect({top.mac_tx_tvalid, top.mac_tx_tready, top.mac_tx_tlast, top.mac_tx_tdata, top.mac_tx_tkeep,
                           top.mac_rx_tvalid, top.mac_rx_tlast, top.mac_rx_tuser, top.mac_rx_tdata, top.mac_rx_tkeep});
        top.host_awvalid = top.host_wvalid = top.host_arvalid = 0;
        top.mac_rx_tvalid = 0;
        top.mac_tx_tready = 1;
        top.host_bready = top.host_rready = 1;
        top.host_wstrb = 0xF;
        top.rst = 1;
    }

    void settle(int clock) {
        for (auto& top : chips_) {
            top->clk = clock;
            top->eval();
        }
#if VM_TRACE
        if (waves_ && firstWave_ <= now_ && now_ < endOfWaves_) waves_->dump(context_.time());
#endif
        context_.timeInc(1);
    }

    void rise() {
        taps_.sample(now_);
        for (Hbm& memory : memories_) memory.sample(now_);
        if (linked_) ethernet_.sample(now_);
        settle(1);
        ++now_;
        for (Hbm& memory : memories_) memory.drive(now_);
        if (linked_) ethernet_.drive(now_);
        if (context_.gotError()) throw std::runtime_error("an assertion failed");
    }

    uint64_t finishHostAccess(Vtepin_top& top) {
        if (failure_) std::rethrow_exception(failure_);
        for (int cycle = 0; cycle < kHostTimeout; ++cycle) {
            settle(0);
            const bool address = top.host_awready, data = top.host_wready, read = top.host_arready;
            const bool answered = top.host_bvalid || top.host_rvalid;
            const uint64_t answer = top.host_bvalid ? uint64_t{top.host_bresp} << 32
                                                    : uint64_t{top.host_rresp} << 32 | top.host_rdata;
            rise();
            if (address) top.host_awvalid = 0;
            if (data) top.host_wvalid = 0;
            if (read) top.host_arvalid = 0;
            if (answered) return answer;
        }
        throw std::runtime_error("HOST-1: the host port does not answer");
    }

    VerilatedContext& context_;
    std::vector<std::unique_ptr<Vtepin_top>> chips_;
    std::vector<Hbm> memories_;
    Taps taps_;
    Ethernet ethernet_;
    const bool linked_;
    std::exception_ptr failure_;
    uint64_t now_ = 0, firstWave_ = 0, endOfWaves_ = 0;
#if VM_TRACE
    std::unique_ptr<VerilatedFstC> waves_;
#endif
};
