/* What start.S and the C code must agree on. */
#pragma once

#define MAX_CPUS 16
#define STACK_SIZE 0x4000
#define TRAMPOLINE 0x8000

/* In the order that SYSCALL and SYSRET want. */
#define KERNEL_CODE 0x08
#define KERNEL_DATA 0x10
#define USER_CODE32 0x1b
#define USER_DATA 0x23
#define USER_CODE 0x2b
#define KERNEL_CODE32 0x30
#define TASK_SEGMENTS 0x40
