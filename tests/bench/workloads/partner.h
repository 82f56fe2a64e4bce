/* What the workloads share: checking a call, and a second thread on another CPU. */
#pragma once

#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

static inline void require(bool condition, const char *what)
{
    if (!condition) {
        perror(what);
        exit(1);
    }
}

static atomic_int turn;

static inline void give_turn(int side)
{
    turn = side;
    syscall(SYS_futex, &turn, FUTEX_WAKE_PRIVATE, 1, NULL, NULL, 0);
}

static inline void await_turn(int side)
{
    while (turn != side)
        syscall(SYS_futex, &turn, FUTEX_WAIT_PRIVATE, !side, NULL, NULL, 0);
}

static inline void *answer_turns(void *unused)
{
    for (;;) {
        await_turn(1);
        give_turn(0);
    }
    return unused;
}

static inline void start_partner(void *(*partner)(void *))
{
    pthread_t threads[2] = {pthread_self()};
    cpu_set_t allowed;
    sched_getaffinity(0, sizeof allowed, &allowed);
    require(CPU_COUNT(&allowed) >= 2 && !pthread_create(&threads[1], NULL, partner, NULL),
            "a second CPU");
    for (int cpu = 0, placed = 0; placed < 2; cpu++) {
        cpu_set_t one = {0};
        CPU_SET(cpu, &one);
        if (CPU_ISSET(cpu, &allowed))
            pthread_setaffinity_np(threads[placed++], sizeof one, &one);
    }
}
