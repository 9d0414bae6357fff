// Serves the requests of process.py on standard input and output, with a simulated system.
// Usage: harness HBM_BYTES BYTES_PER_CYCLE LATENCY SEED CHIPS MIN_DELAY MAX_DELAY STALL_PERCENT [+PLUSARG...]

#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <exception>
#include <string>
#include <string_view>

#include "system.h"

namespace {

enum Command : uint64_t {
    kWriteMemory, kReadMemory, kWriteRegister, kReadRegister, kAdvance, kRecordWaves, kAddTap, kDrainTaps,
    kPlantFault, kCaptureFrames
};

constexpr int kSettings = 8;

bool receive(void* data, size_t size) { return std::fread(data, 1, size, stdin) == size; }

bool receiveText(std::string& text, size_t size) {
    text.resize(size);
    return receive(text.data(), size);
}

// A request is a command and three arguments; a reply is a value and the cycle. Data follows either.
void serve(System& system, FILE* replies) {
    uint64_t request[4];
    while (receive(request, sizeof request)) {
        const auto [command, first, second, third] = request;
        uint64_t value = 0;
        std::string text;
        std::string_view data;
        switch (command) {
        case kWriteMemory:
            if (!receive(system.memory(first).at(second, third), third)) return;
            break;
        case kReadMemory: data = {reinterpret_cast<char*>(system.memory(first).at(second, third)), third}; break;
        case kWriteRegister: value = system.writeRegister(first, second, third); break;
        case kReadRegister: value = system.readRegister(first, second); break;
        case kAdvance:
            system.advance(first);
            value = system.transfers() << 2 | system.outcome();
            break;
        case kRecordWaves:
            if (!receiveText(text, third)) return;
            system.recordWaves(text, first, second);
            break;
        case kAddTap:
            if (!receiveText(text, third)) return;
            system.addTap(first, second, text);
            break;
        case kDrainTaps:
            data = text = system.drainTaps();
            value = data.size();
            break;
        case kPlantFault: system.ethernet().plant(first, Ethernet::Harm{second}, third); break;
        case kCaptureFrames:
            data = text = system.ethernet().capture();
            value = data.size();
            break;
        default: throw std::runtime_error("an unknown request");
        }
        const uint64_t reply[] = {value, system.now()};
        std::fwrite(reply, sizeof reply, 1, replies);
        if (!data.empty()) std::fwrite(data.data(), 1, data.size(), replies);
        std::fflush(replies);
    }
}

}  // namespace

int main(int argc, char** argv) {
    if (argc <= kSettings) return 2;
    const auto number = [argv](int place) -> uint64_t { return std::strtoull(argv[place], nullptr, 10); };
    const Settings settings{number(1), number(2), number(3), number(4), number(5), {number(6), number(7), number(8)}};
    // Whatever the Verilog prints must not mix with the replies.
    FILE* replies = fdopen(dup(STDOUT_FILENO), "wb");
    dup2(STDERR_FILENO, STDOUT_FILENO);

    VerilatedContext context;
    context.commandArgs(argc, argv);
    // Silicon has no initial values (PORT-1), so every register and memory starts random.
    context.randReset(2);
    context.randSeed(settings.seed);
    context.fatalOnError(false);
    context.traceEverOn(VM_TRACE);
    try {
        System system(context, settings);
        serve(system, replies);
    } catch (const std::exception& error) {
        std::printf("%s\n", error.what());
        return 1;
    }
    return 0;
}
