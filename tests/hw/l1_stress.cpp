// Drives every port of the L1 against a flat memory, and prints what it counted as JSON.
// Arguments are key=value pairs (see `option`). ports.h lists the ports, and 32 lines of one set.
#include <cstdio>
#include <cstring>
#include <deque>
#include <map>
#include <random>
#include <set>
#include <string>
#include <vector>

#include "Vtepin_l1.h"
#include "ports.h"

using Bytes = std::vector<uint8_t>;
constexpr uint32_t LINE = 64, SPACE = 1 << 24;

std::map<std::string, long> options;
std::map<std::string, long> counts;
std::mt19937 rng;
long cycle;
Bytes hbm(SPACE), truth(SPACE);
// The unanswered reads of each byte, or minus its unanswered writes; and the port of those writes.
std::vector<int16_t> users(SPACE);
Bytes writer(SPACE);
Bytes written(SPACE);  // Since the last flush.

long option(const char* key, long otherwise) { return options.count(key) ? options[key] : otherwise; }
bool chance(long percent) { return long(rng() % 100) < percent; }
void check(bool holds, const char* rule) {
    if (holds) return;
    fprintf(stderr, "cycle %ld: %s\n", cycle, rule);
    exit(1);
}

struct Traffic {
    long base = option("base", 0), lines = option("lines", 1), stride = option("stride", LINE);
    long size = option("size", 0), sequential = option("sequential", 0), one_set = option("one_set", 0);
    long idle = option("idle", 0), stall = option("stall", 0), stream = option("stream", 0);  // Percentages.
    long bad_every = option("bad_every", 0);
    long adjacent = option("adjacent", 0);  // The percentage of requests that start where the last one ended.
    long write_shift = option("write_shift", 0);  // How far above the reads the sequential writes are.

    uint32_t line(long index) const { return one_set ? SAME_SET[base + index] : base + index * stride; }
    bool is_bad(uint32_t address) const { return bad_every && address / LINE % bad_every == 3; }
} traffic;

struct Request {
    uint32_t address, size;
    Bytes data;
    bool may_fail, must_fail;  // MEM-7, MEM-11: a failed fill spares only written bytes.
};

struct Port {
    uint32_t width;
    bool write;
    uint8_t *valid, *ready, *size, *stream, *data, *resp_valid, *resp_ready, *error;
    uint32_t* address;
    long left = 0, sent = 0;
    uint32_t last_end = 0;
    bool offering = false, frozen = false;
    std::deque<Request> open;

    void drive(int id) {
        if (!offering && left && !chance(traffic.idle)) offer(id);
        *valid = offering;
        if (!write) *resp_ready = !frozen && !chance(traffic.stall);
    }

    // Offers a request unless it would race with another (PORT-6).
    void offer(int id) {
        Request next{0, traffic.size ? uint32_t(traffic.size) : width};
        if (traffic.sequential) {
            next.address = traffic.line(sent % traffic.lines) + write * traffic.write_shift;
        } else if (traffic.adjacent && chance(traffic.adjacent)) {
            next.address = last_end;
            if (chance(10)) next.size = 1 + rng() % width;
        } else {
            next.address = traffic.line(rng() % traffic.lines) + (chance(50) ? rng() % LINE : 0);
            if (chance(60)) next.size = 1 + rng() % width;
        }
        uint32_t end = next.address + next.size;
        for (uint32_t at = next.address; at < end && !write; at++) {
            next.may_fail |= traffic.is_bad(at);
            next.must_fail |= traffic.is_bad(at) && !written[at];
        }
        for (uint32_t at = next.address; at < end; at++)
            if (write ? users[at] > 0 || (users[at] < 0 && writer[at] != id) : users[at] < 0) return;
        for (uint32_t at = next.address; at < end; at++) users[at] += write ? -1 : 1;
        if (write) {
            for (uint32_t i = 0; i < width; i++) data[i] = rng();
            memset(&writer[next.address], id, next.size);
            memset(&written[next.address], 1, next.size);
            memcpy(&truth[next.address], data, next.size);
        } else {
            next.data = Bytes(width);
            memcpy(next.data.data(), &truth[next.address], next.size);
            *stream = chance(traffic.stream);
        }
        *address = next.address, *size = next.size, last_end = end;
        open.push_back(next), offering = true, left--, sent++;
    }

    void sample() {
        if (*resp_valid && (write || *resp_ready)) {
            check(open.size() > offering, "PORT-4: a response with no request");
            Request& done = open.front();
            check(*error ? done.may_fail : !done.must_fail, "MEM-7: wrong error flag");
            check(write || *error || !memcmp(data, done.data.data(), width), "PORT-6: wrong data");
            for (uint32_t i = 0; i < done.size; i++) users[done.address + i] -= write ? -1 : 1;
            counts["answered"]++, counts["errors"] += *error;
            open.pop_front();
        }
        if (*ready) offering = false;
    }
};

struct Transaction {
    uint32_t id, address;
    long due;
    Bytes data;
    uint64_t strobes;
};
std::set<uint32_t> unacknowledged;
long fills_open;

struct Axi {
    uint8_t *arvalid, *arready, *rvalid, *rresp, *awvalid, *awready, *wvalid, *wready, *bvalid, *bresp;
    uint16_t *arid, *rid, *awid, *bid;
    uint32_t *araddr, *awaddr;
    uint8_t *rdata, *wdata;
    uint64_t* wstrb;
    long latency = option("latency", 32), jitter = option("jitter", 0), stall = option("hbm_stall", 0);
    std::multimap<long, Transaction> reads;
    std::deque<Transaction> addresses, writes;
    std::deque<std::pair<Bytes, uint64_t>> lines;

    long due() { return cycle + latency + rng() % (jitter + 1); }

    void drive() {
        *arready = !chance(stall), *awready = !chance(stall), *wready = !chance(stall);
        if ((*rvalid = !reads.empty() && reads.begin()->first <= cycle)) {
            Transaction& read = reads.begin()->second;
            *rid = read.id, *rresp = traffic.is_bad(read.address) ? 2 + rng() % 2 : 0;
            memcpy(rdata, &hbm[read.address], LINE);
            if (*rresp) memset(rdata, rng(), LINE);
            reads.erase(reads.begin()), fills_open--;
        }
        if ((*bvalid = !writes.empty() && writes.front().due <= cycle)) {
            *bid = writes.front().id, *bresp = option("fail_writes", 0) ? 2 : 0;
            for (uint32_t i = 0; i < LINE; i++)
                if (writes.front().strobes >> i & 1) hbm[writes.front().address + i] = writes.front().data[i];
            unacknowledged.erase(writes.front().address);
            writes.pop_front();
        }
    }

    void sample() {
        if (*arvalid && *arready) {
            check(!unacknowledged.count(*araddr), "MEM-9: a read overtakes a write");
            reads.insert({due(), {*arid, *araddr}});
            counts["fills"]++, counts["most_fills"] = std::max(counts["most_fills"], ++fills_open);
        }
        if (*awvalid && *awready) {
            check(unacknowledged.insert(*awaddr).second, "MEM-9: a write overtakes a write");
            addresses.push_back({*awid, *awaddr});
            counts["writebacks"]++;
            counts["most_writebacks"] = std::max(counts["most_writebacks"], long(unacknowledged.size()));
        }
        if (*wvalid && *wready) lines.emplace_back(Bytes(wdata, wdata + LINE), *wstrb);
        if (!addresses.empty() && !lines.empty()) {
            auto& [data, strobes] = lines.front();
            long answer = due() + option("write_delay", 0);
            writes.push_back({addresses.front().id, addresses.front().address, answer, data, strobes});
            addresses.pop_front(), lines.pop_front();
        }
    }
};

struct Bench {
    Vtepin_l1 l1;
    std::map<std::string, Port> ports;
    std::vector<Axi> axis;
    long prefetch_percent = 0, walk = 0, walked = 0;
    bool prefetching = false, flushed = false;

    Bench() {
#define BYTES(pin) reinterpret_cast<uint8_t*>(&l1.pin)
#define READ(p, width)                                                                             \
    ports[#p] = {width, false, &l1.p##_req_valid, &l1.p##_req_ready, &l1.p##_req_size,             \
                 &l1.p##_req_stream, BYTES(p##_resp_data), &l1.p##_resp_valid, &l1.p##_resp_ready, \
                 &l1.p##_resp_error, &l1.p##_req_address};
#define WRITE(p, width)                                                                         \
    ports[#p] = {width, true, &l1.p##_req_valid, &l1.p##_req_ready, &l1.p##_req_size, nullptr,  \
                 BYTES(p##_req_data), &l1.p##_resp_valid, nullptr, &l1.p##_resp_error, &l1.p##_req_address};
#define AXI(p)                                                                                         \
    axis.push_back({&l1.p##_arvalid, &l1.p##_arready, &l1.p##_rvalid, &l1.p##_rresp, &l1.p##_awvalid,  \
                    &l1.p##_awready, &l1.p##_wvalid, &l1.p##_wready, &l1.p##_bvalid, &l1.p##_bresp,    \
                    &l1.p##_arid, &l1.p##_rid, &l1.p##_awid, &l1.p##_bid, &l1.p##_araddr,              \
                    &l1.p##_awaddr, BYTES(p##_rdata), BYTES(p##_wdata), &l1.p##_wstrb});
        PORTS
        l1.rst = 1, l1.flush_req_valid = 0;
        for (int i = 0; i < 4; i++) drive(), edge();
        l1.rst = 0;
    }

    void drive() {
        int id = 0;
        for (auto& [name, port] : ports) port.drive(id++);
        for (Axi& axi : axis) axi.drive();
        if (!prefetching && walked < walk) prefetching = true, l1.prefetch_address = traffic.line(walked++);
        if (!prefetching && (prefetching = chance(prefetch_percent))) {
            l1.prefetch_address = traffic.line(rng() % traffic.lines);
            l1.prefetch_stream = rng() % 2;
        }
        l1.prefetch_valid = prefetching;
        l1.clk = 0, l1.eval();
    }

    void edge() { l1.clk = 1, l1.eval(), cycle++; }

    void step() {
        drive();
        for (auto& [name, port] : ports) port.sample();
        for (Axi& axi : axis) axi.sample();
        prefetching &= !l1.prefetch_ready;
        flushed |= l1.flush_resp_valid;
        bool flush_taken = l1.flush_req_ready;
        edge();
        l1.flush_req_valid &= !flush_taken;
    }

    // Runs until every port that takes its responses is finished.
    void run() {
        long answered = -1, last_answer = cycle;
        for (bool busy = true; busy;) {
            step();
            busy = walked < walk;
            for (auto& [name, port] : ports) busy |= !port.frozen && (port.left || !port.open.empty());
            if (counts["answered"] != answered) answered = counts["answered"], last_answer = cycle;
            check(cycle - last_answer < 20000, "no port makes progress");
        }
    }

    void flush() {
        prefetch_percent = 0;
        while (prefetching) step();
        l1.flush_req_valid = 1, flushed = false;
        for (long start = cycle; !flushed; step()) check(cycle - start < 500000, "PORT-11: the flush hangs");
        check(!fills_open && unacknowledged.empty(), "PORT-11: transactions outlive the flush");
        check(!memcmp(hbm.data(), truth.data(), SPACE), "MEM-5: HBM lacks a write");
        written.assign(SPACE, 0);
    }

    // The host's writes, which the next run must see.
    void scramble() {
        for (long line = 0; line < traffic.lines; line++)
            for (uint32_t i = 0, at = traffic.line(line); i < 2 * LINE; i++)
                hbm[at + i] = truth[at + i] = rng();
    }
};

// Each `go` runs a phase with the options so far. A port's name as a key gives it that many requests, and
// `all` does so for every port. `walk` prefetches that many lines in order. `flush` and `scramble` are phases
// too, and each phase prints a line. A word that starts with + is for the Verilog.
int main(int argc, char** argv) {
    Verilated::commandArgs(argc, argv);
    Verilated::randReset(2);
    Bench* bench = nullptr;
    for (int i = 1; i < argc; i++) {
        std::string word = argv[i];
        if (word[0] == '+') continue;
        if (size_t equals = word.find('='); equals != word.npos) {
            options[word.substr(0, equals)] = stol(word.substr(equals + 1));
            continue;
        }
        traffic = Traffic();
        if (!bench) rng.seed(option("seed", 1)), Verilated::randSeed(option("seed", 1)), bench = new Bench;
        counts = {{"fills", 0}, {"writebacks", 0}};
        long start = cycle;
        if (word == "scramble") bench->scramble();
        if (word == "flush") bench->flush();
        if (word == "go") {
            for (auto& [name, port] : bench->ports) {
                port.left += option(name.c_str(), option("all", 0)), port.sent = 0;
                port.frozen = option((name + "_frozen").c_str(), 0);
                options.erase(name);
            }
            bench->walk = option("walk", 0), bench->walked = 0;
            options.erase("all"), options.erase("walk");
            bench->prefetch_percent = option("prefetch", 0);
            bench->run();
        }
        printf("{\"cycles\": %ld, \"writeback_error\": %d", cycle - start, bench->l1.writeback_error);
        for (auto& [name, count] : counts) printf(", \"%s\": %ld", name.c_str(), count);
        printf("}\n");
    }
}
