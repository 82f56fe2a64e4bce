/* Doorbells that a hypervisor rings: it notes the guest's write and lets the guest go on. A thread
 * here then passes the write to the device, unless the device waits on a file of its own. A
 * doorbell is bound after its first write, which exits. Bells are numbered from 1. */
#pragma once

#include <uv.h>

#include "vmm/engine.h"

enum { DOORBELLS_MAX = 128 };

struct doorbells_ops {
    /* Where binding fails, writes keep exiting. A bell is only ever bound to one address. */
    bool (*bind)(struct engine *engine, unsigned number, uint64_t address);
    void (*unbind)(struct engine *engine, unsigned number, uint64_t address);
    /* Gives the number of a bell that has rung, or less than 1 after interrupt_wait(). */
    int (*wait)(struct engine *engine);
    void (*interrupt_wait)(struct engine *engine);
    bool takes_files; /* bind() and unbind() use a bell's `file` if it has one */
};

struct doorbells {
    const struct doorbells_ops *ops;
    struct engine *engine;
    struct engine_bus bus;
    uv_thread_t thread;
    bool started;

    uv_mutex_t binding;
    struct doorbell {
        uint64_t address;
        int file; /* the device's own, or negative */
        bool bound;
    } all[DOORBELLS_MAX];
    unsigned count;

    uv_mutex_t serving; /* also for the rest */
    uv_cond_t changed;
    int cpus_running;
    bool ending;
    uint64_t rung; /* any thread may read it */
};

/* Whether the machine has any use for them. */
bool doorbells_wanted(const struct engine_config *config);

/* `bells` starts zeroed. The other calls do nothing unless it has been started. */
bool doorbells_start(struct doorbells *bells, const struct doorbells_ops *ops,
                     struct engine *engine, const struct engine_bus *bus, struct error *error);
void doorbells_stop(struct doorbells *bells);

/* As a vCPU enters and leaves run(). */
void doorbells_count_cpu(struct doorbells *bells, int change);

/* After a write to any address has exited. */
void doorbells_note_write(struct doorbells *bells, uint64_t address);
void doorbells_forget(struct doorbells *bells);
