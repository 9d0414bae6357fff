// cocotb's main program, with two additions. `+record=FILE` writes down what the bench drives and what it can
// see. `+replay=FILE` runs no bench: it drives the same again, and prints the time of the first difference.

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>
#include <vector>

#include "Vtop.h"
#include "verilated.h"

namespace {

struct Pin {
    void* data;
    size_t bytes;
    const CData* valid;  // an output counts only while this is high, if it has one
};

// A record is the index of an input and its new value, or one of these.
constexpr uint16_t EVALUATE = 0xffff;
constexpr uint16_t OBSERVE = 0xfffe;  // then the time and a hash of the outputs

struct Observation {
    uint64_t time, hash;
};

std::string plusarg(const std::string& name) {
    const std::string match = Verilated::commandArgsPlusMatch((name + "=").c_str());
    return match.empty() ? match : match.substr(name.size() + 2);
}

FILE* open_or_exit(const std::string& path, const char* mode) {
    FILE* file = fopen(path.c_str(), mode);
    if (!file) {
        perror(path.c_str());
        exit(2);
    }
    return file;
}

// A fork has none of its parent's threads, and would wait for them for ever as it exits.
VerilatedContext* context_without_threads() {
    Verilated::defaultContextp()->threads(1);
    return Verilated::defaultContextp();
}

class RecordedTop : public Vtop {
  public:
    explicit RecordedTop(const char* name) : Vtop(context_without_threads(), name) {
#define INPUT(pin) inputs_.push_back({&pin, sizeof pin, nullptr});
#define OUTPUT(pin, valid) outputs_.push_back({&pin, sizeof pin, valid});
#include "pins.h"
        driven_.resize(inputs_.size());
        if (const std::string path = plusarg("replay"); !path.empty()) replay(open_or_exit(path, "rb"));
        if (const std::string path = plusarg("record"); !path.empty()) record_ = open_or_exit(path, "wb");
    }

    void eval_step() {
        // A fork learns its mutant after the command line was read, and before the design reads it.
        if (const char* selection = evaluated_ ? nullptr : getenv("TEPIN_MUTANT")) {
            Verilated::commandArgsAdd(1, &selection);
        }
        evaluated_ = true;
        if (record_) record_inputs();
        Vtop::eval_step();
    }

    void eval_end_step() {
        Vtop::eval_end_step();
        // Until an edge of the clock has met the reset, outputs are arbitrary.
        was_reset_ |= rst && clk && !clk_before_;
        clk_before_ = clk;
        if (!record_ || !was_reset_) return;
        const Observation seen{static_cast<uint64_t>(sc_time_stamp()), hash_outputs()};
        fwrite(&OBSERVE, sizeof OBSERVE, 1, record_);
        fwrite(&seen, sizeof seen, 1, record_);
    }

  private:
    void record_inputs() {
        bool changed = false;
        for (uint16_t index = 0; index < inputs_.size(); index++) {
            const Pin& pin = inputs_[index];
            std::string& before = driven_[index];
            if (!before.empty() && !memcmp(before.data(), pin.data, pin.bytes)) continue;
            before.assign(static_cast<const char*>(pin.data), pin.bytes);
            fwrite(&index, sizeof index, 1, record_);
            fwrite(pin.data, pin.bytes, 1, record_);
            changed = true;
        }
        if (changed) fwrite(&EVALUATE, sizeof EVALUATE, 1, record_);
    }

    uint64_t hash_outputs() const {
        uint64_t hash = 0xcbf29ce484222325;  // FNV-1a
        for (const Pin& pin : outputs_) {
            if (pin.valid && !*pin.valid) continue;
            const auto* bytes = static_cast<const uint8_t*>(pin.data);
            for (size_t at = 0; at < pin.bytes; at++) hash = (hash ^ bytes[at]) * 0x100000001b3;
        }
        return hash;
    }

    [[noreturn]] void replay(FILE* file) {
        Verilated::fatalOnError(false);  // a failed assertion is a difference
        uint16_t index;
        Observation seen{};
        while (fread(&index, sizeof index, 1, file) == 1) {
            if (index == EVALUATE) {
                Vtop::eval_step();
            } else if (index == OBSERVE) {
                if (fread(&seen, sizeof seen, 1, file) != 1) exit(2);
                if (seen.hash == hash_outputs() && !Verilated::gotError()) continue;
                printf("differs at %llu\n", static_cast<unsigned long long>(seen.time));
                exit(0);
            } else if (index >= inputs_.size() || fread(inputs_[index].data, inputs_[index].bytes, 1, file) != 1) {
                exit(2);
            }
        }
        puts("never differs");
        exit(0);
    }

    std::vector<Pin> inputs_, outputs_;
    std::vector<std::string> driven_;
    FILE* record_ = nullptr;
    bool evaluated_ = false, was_reset_ = false, clk_before_ = true;
};

}  // namespace

#define Vtop RecordedTop
#include "cocotb_main.h"
