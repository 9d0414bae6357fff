// Passive monitors on the pins of each slice's core and L1. They only read, so they change no result or cycle.
#pragma once

#include <algorithm>
#include <cstdint>
#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

#include "verilated.h"
#include "verilated_syms.h"

class Taps {
public:
    explicit Taps(VerilatedContext& context) : context_(context) {}

    // `pins` are names with spaces between. The rest are recorded in each cycle where the first `gates` are
    // all high or, with no gate, whenever they change. `chip` is how the names of that chip's scopes begin.
    void add(const std::string& chip, uint64_t slice, uint64_t gates, const std::string& pins) {
        const std::string parent = sliceScope(chip, slice);
        Tap tap;
        std::istringstream names(pins);
        for (std::string name; names >> name;)
            (tap.gates.size() < gates ? tap.gates : tap.fields).push_back(find(parent, name));
        taps_.push_back(tap);
    }

    // Call it just before the rising edge.
    void sample(uint64_t now) {
        for (Tap& tap : taps_) {
            if (!std::all_of(tap.gates.begin(), tap.gates.end(), [](Pin gate) { return *gate.data; })) continue;
            values_.clear();
            for (const Pin& field : tap.fields) {
                values_.append(field.data, field.size);
                values_.append(-field.size % kWordBytes, '\0');
            }
            if (tap.gates.empty()) {
                if (values_ == tap.last) continue;
                tap.last = values_;
            }
            append(tap.records, now);
            tap.records += values_;
        }
    }

    // For each tap, a size and then its new records: the cycle, and each field padded to whole words.
    std::string drain() {
        std::string all;
        for (Tap& tap : taps_) {
            append(all, tap.records.size());
            all += tap.records;
            tap.records.clear();
        }
        return all;
    }

private:
    static constexpr size_t kWordBytes = 4;

    struct Pin {
        const char* data;
        size_t size;
    };
    struct Tap {
        std::vector<Pin> gates, fields;
        std::string last, records;
    };

    static void append(std::string& bytes, uint64_t value) {
        bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
    }

    static std::string parentOf(const std::string& scope) { return scope.substr(0, scope.rfind('.')); }

    // Instance names are no part of the spec, so a slice is known by the pins of the core inside it.
    std::string sliceScope(const std::string& chip, uint64_t slice) const {
        for (const auto& [name, scope] : *context_.scopeNameMap()) {
            if (std::string(name).rfind(chip, 0) != 0) continue;
            const VerilatedVar* index = scope->varFind("slice_index");
            if (index && scope->varFind("vector_cmd_ready") && *static_cast<CData*>(index->datap()) == slice)
                return parentOf(name);
        }
        throw std::runtime_error("no core has the slice_index " + std::to_string(slice));
    }

    Pin find(const std::string& parent, const std::string& pin) const {
        for (const auto& [name, scope] : *context_.scopeNameMap()) {
            const VerilatedVar* variable = scope->varFind(pin.c_str());
            if (variable && parentOf(name) == parent)
                return {static_cast<const char*>(variable->datap()), variable->entSize()};
        }
        throw std::runtime_error("no IP of " + parent + " has the pin " + pin);
    }

    VerilatedContext& context_;
    std::vector<Tap> taps_;
    std::string values_;
};
