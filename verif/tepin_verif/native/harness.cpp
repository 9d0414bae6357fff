// Clocks tepin_top, models its HBM, and serves the requests of machine.py on standard input and output.
// Usage: harness HBM_BYTES BYTES_PER_CYCLE LATENCY SEED [+PLUSARG...]

#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <exception>
#include <memory>
#include <string>
#include <string_view>

#include "pins.h"
#include "taps.h"

#if VM_TRACE
#include "verilated_fst_c.h"
#endif

namespace {

enum Command : uint64_t {
    kWriteMemory, kReadMemory, kWriteRegister, kReadRegister, kAdvance, kRecordWaves, kAddTap, kDrainTaps
};
enum Outcome : uint64_t { kRunning, kDone, kTrapped };

constexpr int kResetCycles = 4;
constexpr int kHostTimeout = 1000;

class Chip {
public:
    Chip(VerilatedContext& context, uint64_t hbmBytes, unsigned bytesPerCycle, unsigned latency)
        : context_(context), top_(&context), taps_(context) {
        for (const auto& pins : hbmPins(top_)) memories_.emplace_back(pins, hbmBytes, bytesPerCycle, latency);
        top_.host_awvalid = top_.host_wvalid = top_.host_arvalid = 0;
        top_.mac_rx_tvalid = 0;
        top_.mac_tx_tready = 1;
        top_.host_bready = top_.host_rready = 1;
        top_.host_wstrb = 0xF;
        top_.rst = 1;
        for (int cycle = 0; cycle < kResetCycles; ++cycle) {
            settle(0);
            settle(1);
        }
        top_.rst = 0;
    }

    ~Chip() {
        recordWaves("", 0, 0);
        top_.final();
    }

    Hbm& memory(uint64_t slice) { return memories_.at(slice); }
    Taps& taps() { return taps_; }
    uint64_t now() const { return now_; }
    Outcome outcome() const { return top_.chip_trap ? kTrapped : top_.chip_done ? kDone : kRunning; }

    uint64_t linesMoved() const {
        uint64_t lines = 0;
        for (const Hbm& memory : memories_) lines += memory.linesMoved();
        return lines;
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
    uint64_t writeRegister(uint16_t address, uint32_t value) {
        top_.host_awaddr = address;
        top_.host_wdata = value;
        top_.host_awvalid = top_.host_wvalid = 1;
        return finishHostAccess();
    }

    uint64_t readRegister(uint16_t address) {
        top_.host_araddr = address;
        top_.host_arvalid = 1;
        return finishHostAccess();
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
        top_.trace(waves_.get(), 99);
        waves_->open(path.c_str());
#else
        if (!path.empty()) throw std::runtime_error("this harness was built without waveforms");
#endif
    }

private:
    void settle(int clock) {
        top_.clk = clock;
        top_.eval();
#if VM_TRACE
        if (waves_ && firstWave_ <= now_ && now_ < endOfWaves_) waves_->dump(context_.time());
#endif
        context_.timeInc(1);
    }

    void rise() {
        taps_.sample(now_);
        for (Hbm& memory : memories_) memory.sample(now_);
        settle(1);
        ++now_;
        for (Hbm& memory : memories_) memory.drive(now_);
        if (context_.gotError()) throw std::runtime_error("an assertion failed");
    }

    uint64_t finishHostAccess() {
        if (failure_) std::rethrow_exception(failure_);
        for (int cycle = 0; cycle < kHostTimeout; ++cycle) {
            settle(0);
            const bool address = top_.host_awready, data = top_.host_wready, read = top_.host_arready;
            const bool answered = top_.host_bvalid || top_.host_rvalid;
            const uint64_t answer = top_.host_bvalid ? uint64_t{top_.host_bresp} << 32
                                                     : uint64_t{top_.host_rresp} << 32 | top_.host_rdata;
            rise();
            if (address) top_.host_awvalid = 0;
            if (data) top_.host_wvalid = 0;
            if (read) top_.host_arvalid = 0;
            if (answered) return answer;
        }
        throw std::runtime_error("HOST-1: the host port does not answer");
    }

    VerilatedContext& context_;
    Vtepin_top top_;
    std::vector<Hbm> memories_;
    Taps taps_;
    std::exception_ptr failure_;
    uint64_t now_ = 0, firstWave_ = 0, endOfWaves_ = 0;
#if VM_TRACE
    std::unique_ptr<VerilatedFstC> waves_;
#endif
};

bool receive(void* data, size_t size) { return std::fread(data, 1, size, stdin) == size; }

bool receiveText(std::string& text, size_t size) {
    text.resize(size);
    return receive(text.data(), size);
}

// A request is a command and three arguments; a reply is a value and the cycle. Data follows either.
void serve(Chip& chip, FILE* replies) {
    uint64_t request[4];
    while (receive(request, sizeof request)) {
        const auto [command, first, second, third] = request;
        uint64_t value = 0;
        std::string text;
        std::string_view data;
        switch (command) {
        case kWriteMemory:
            if (!receive(chip.memory(first).at(second, third), third)) return;
            break;
        case kReadMemory: data = {reinterpret_cast<char*>(chip.memory(first).at(second, third)), third}; break;
        case kWriteRegister: value = chip.writeRegister(first, second); break;
        case kReadRegister: value = chip.readRegister(first); break;
        case kAdvance:
            chip.advance(first);
            value = chip.linesMoved() << 2 | chip.outcome();
            break;
        case kRecordWaves:
            if (!receiveText(text, third)) return;
            chip.recordWaves(text, first, second);
            break;
        case kAddTap:
            if (!receiveText(text, third)) return;
            chip.taps().add(first, second, text);
            break;
        case kDrainTaps:
            data = text = chip.taps().drain();
            value = data.size();
            break;
        default: throw std::runtime_error("an unknown request");
        }
        const uint64_t reply[] = {value, chip.now()};
        std::fwrite(reply, sizeof reply, 1, replies);
        if (!data.empty()) std::fwrite(data.data(), 1, data.size(), replies);
        std::fflush(replies);
    }
}

}  // namespace

int main(int argc, char** argv) {
    if (argc < 5) return 2;
    // Whatever the Verilog prints must not mix with the replies.
    FILE* replies = fdopen(dup(STDOUT_FILENO), "wb");
    dup2(STDERR_FILENO, STDOUT_FILENO);

    VerilatedContext context;
    context.commandArgs(argc, argv);
    // Silicon has no initial values (PORT-1), so every register and memory starts random.
    context.randReset(2);
    context.randSeed(std::atoi(argv[4]));
    context.fatalOnError(false);
    context.traceEverOn(VM_TRACE);
    try {
        Chip chip(context, std::strtoull(argv[1], nullptr, 10), std::atoi(argv[2]), std::atoi(argv[3]));
        serve(chip, replies);
    } catch (const std::exception& error) {
        std::printf("%s\n", error.what());
        return 1;
    }
    return 0;
}
