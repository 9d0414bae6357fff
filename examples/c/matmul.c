/* A matrix product with K split among the slices: each multiplies its share, and an all-reduce sums them.
 * docs/c.md says how to build it. Then:
 *   tepin exec matmul.elf --config tiny --backend rtl --against fsim-rtl --show product:15
 */
#include <tepin.h>

enum { M = 3, N = 5, SHARE = 8 };

typedef unsigned short bf16;

float product[M][N];

/* Exact for the small whole numbers used here. */
static bf16 to_bf16(int value) {
    return tepin_bits((float)value) >> 16;
}

int main(void) {
    bf16 a[M][SHARE], b[N][SHARE];
    for (int column = 0; column < SHARE; column++) {
        int k = tepin_mhartid() * SHARE + column;
        for (int m = 0; m < M; m++) a[m][column] = to_bf16((m + 2 * k) % 7 - 3);
        for (int n = 0; n < N; n++) b[n][column] = to_bf16((3 * n + k) % 11 - 5);
    }

    tepin_tset(TEPIN_A, a, sizeof a[0], TEPIN_BF16, 0, 0);
    tepin_tset(TEPIN_B, b, sizeof b[0], TEPIN_BF16, 0, 0);
    tepin_tset(TEPIN_D, product, sizeof product[0], TEPIN_F32, 0, 0);
    tepin_tsetk(SHARE);
    tepin_mm_nt(M, N);

    tepin_tset(TEPIN_A, product, sizeof product[0], TEPIN_F32, 0, 0);
    tepin_allreduce_sum(M, N, TEPIN_CHIP);
    return 0;
}
