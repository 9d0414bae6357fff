# Every slice of the system sends its number to the next, and waits for that of the one before.
#   tepin exec examples/ring.s --config tiny --chips 3 --show received

_start:
    csrr   s0, groups
    csrr   t0, groupsize
    mul    s0, s0, t0               # the slices of a chip
    csrr   s1, chipid
    csrr   s2, mhartid
    mul    t0, s1, s0
    add    t0, t0, s2
    la     a0, sent
    sw     t0, 0(a0)

    addi   s2, s2, 1                # the next slice,
    bne    s2, s0, 1f
    li     s2, 0                    # which may be on the next chip
    addi   s1, s1, 1
    csrr   t0, chips
    remu   s1, s1, t0
1:  slli   s1, s1, 8
    or     s1, s1, s2

    la     a1, received
    la     a2, arrived
    li     t1, 1
    li     t2, 4
    tset   a, a0, zero, f32
    tset   d, a1, zero, f32         # in the peer
    tset   c, a2, t1, f32           # the peer's flag, and its new value
    tsetk  s1
    put.flag t1, t2                 # one run of four bytes
    wait   a2, t1                   # from here on, `received` may be read
    halt

    .bss
    .balign 64
sent:
    .space 4
received:
    .space 4
arrived:
    .space 4
