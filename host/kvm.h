/* The system calls behind Linux's KVM. Linux only. Failures are libuv's negative codes. */
#pragma once

#include <linux/kvm.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

int host_kvm_open(void);
void host_kvm_close(int file);

/* An ioctl, on the device or on a file that came from it. */
int host_kvm_call(int file, unsigned long request, const void *argument);
int host_kvm_call_value(int file, unsigned long request, unsigned long value);

/* False once the kernel has found the TSC unstable, or was told that it is. */
bool host_kvm_trusts_tsc(void);

bool host_kvm_read(int file, void *data, size_t size, uint64_t offset);

void *host_kvm_map(int file, size_t size); /* NULL on failure */
void host_kvm_unmap(void *address, size_t size);

/* Lets host_kvm_interrupt() end the calling thread's KVM_RUN, and returns the thread's id. */
int host_kvm_thread_prepare(void);
void host_kvm_interrupt(int thread);

/* Eventfds that one thread waits for. A wait gives the number of one that was rung since. */
int host_kvm_waiter_open(void);
int host_kvm_bell_open(int waiter, unsigned number);
void host_kvm_bell_ring(int bell);
int host_kvm_bell_wait(int waiter);
