# Every slice contributes its index plus one, and all of them learn the total.
#   tepin exec examples/allreduce.s --config tiny --backend rtl --against fsim-rtl --show total

_start:
    csrr   t0, mhartid
    addi   t0, t0, 1
    la     t1, total
    li     t2, 1                    # M and N
    tset   a, t0, zero, imm         # the register's 32 bits
    tset   d, t1, zero, f32
    vitof  t2, t2
    tset   a, t1, zero, f32
    allreduce.sum t2, t2, chip
    halt

    .bss
    .balign 64
total:
    .space 4
