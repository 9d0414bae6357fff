/* What ordinary C asks of the core and of the start-up code. test_c.py computes the same results. */
#include <stdint.h>
#include <tepin.h>

struct record {
    int32_t values[40];
};

int32_t dividends[] = {1000003, -1000003, INT32_MAX, INT32_MIN};
static const int8_t divisors[] = {7, -7, 113, -128};
static int32_t untouched[50], constructed;
int32_t results[24];
char text[16] = "abcdefghijklmno";

__attribute__((constructor)) static void before_main(void) {
    constructed = 77;
}

static int32_t fibonacci(int32_t n) {
    return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2);
}

__attribute__((noipa)) static int32_t total(const int32_t *values, int count) {
    int32_t sum = 0;
    while (count--) sum = 3 * sum % 10007 + *values++;
    return sum;
}

__attribute__((noipa)) static void copy(struct record *to, const struct record *from) {
    *to = *from;
}

int main(int argc, char **argv) {
    int32_t *next = results;
    volatile unsigned n = tepin_argument;
    *next++ = argc + (argv[argc] != 0);
    *next++ = constructed;
    *next++ = total(untouched, 50);
    *next++ = 1000 * tepin_groups() + 100 * tepin_groupsize() + tepin_mhartid();
    *next++ = fibonacci(n + tepin_mhartid());
    for (int i = 0; i < 4; i++) {
        *next++ = dividends[i] / divisors[i];
        *next++ = dividends[i] % divisors[i];
        *next++ = (uint32_t)dividends[i] / n;
    }
    *next++ = (int64_t)dividends[2] * dividends[0] / (dividends[0] + 1234 * (int)n);
    *next++ = tepin_bits((float)dividends[0] / (float)n);

    struct record first = {.values[39] = n}, second;
    first.values[n] = 5;
    copy(&second, &first);
    *next++ = total(second.values, 40);

    __builtin_memmove(text + 1, text, n);
    __builtin_memmove(text + 3, text + 5, n);
    __builtin_memset(text + 4, 'x', n - 4);
    __builtin_memcpy(text + 12, text, n - 6);
    *next++ = __builtin_memcmp(text, text + 12, n - 6);
    *next++ = __builtin_memcmp(text, text + 12, n - 5) > 0;
    return 0;
}
