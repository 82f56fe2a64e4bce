/* A machine's hardware from one power-on to the next. Devices see it through devices/device.h. */
#pragma once

#include "devices/chipset/chipset.h"
#include "devices/firmware/firmware.h"
#include "devices/serial.h"
#include "vmm/backends.h"
#include "vmm/bus.h"
#include "vmm/memory/history.h"
#include "vmm/memory/save.h"
#include "vmm/timers.h"
#include "vmm/vcpus.h"
#include "vmm/window.h"
#include "vmm/x86/model.h"

enum { BOARD_MAX_DEVICES = 32 };

/* Why a machine is not running. */
enum machine_reason {
    MACHINE_NO_REASON,
    MACHINE_REQUESTED,
    MACHINE_SAVED,
    MACHINE_HOST_FAILURE,
    MACHINE_STATE_DAMAGED,
    /* From here on it has stopped for good. */
    MACHINE_POWER_OFF,
    MACHINE_REBOOT,
    MACHINE_PANIC,
    MACHINE_TRIPLE_FAULT,
    MACHINE_KILLED,
    MACHINE_FAILED,
};

/* What a board borrows from its machine: all that outlives a reboot. */
struct board_setup {
    uv_loop_t *loop;
    const struct machine_config *config;
    const struct engine_ops *engine;
    struct block *disks[MACHINE_MAX_DISKS];
    struct backends *backends;
    struct serial_backend serial;
    bool leaves_memory; /* board_destroy() leaves the engine and memory to the end of the process */

    /* From any thread: the vCPUs are parking and the machine has to act. */
    void (*halted)(void *machine, enum machine_reason reason, const char *detail);
    void *machine;
};

struct board {
    const struct board_setup *setup;
    struct memory memory;
    struct memory_history history; /* started by a restore, or at the latest by the first save */
    struct x86_model model;
    struct engine *engine;
    struct vcpus *vcpus;
    struct timers timers;
    struct bus ports, mmio;
    struct window window;
    bool running, is_held;

    struct chipset *chipset;
    struct serial *serial;
    struct device *keyboard;                   /* or NULL */
    struct firmware *firmware;                 /* NULL for a direct boot */
    struct device *vga;                        /* or NULL */
    struct device *gpu;                        /* or NULL */
    struct device *devices[BOARD_MAX_DEVICES]; /* by row of the device table; NULL if absent */
};

/* Both give a paused board: about to enter its kernel or firmware, or as config->saved has it. */
struct board *board_power_on(const struct board_setup *setup, struct error *error);
struct board *board_restore(const struct board_setup *setup, struct error *error);
void board_destroy(struct board *board);

bool board_resume(struct board *board, struct error *error);
void board_pause(struct board *board);

/* Holding stops the vCPUs and devices but not the guest's clock, until board_release() or
 * board_pause(). Neither call does anything to a paused board. */
void board_hold(struct board *board);
void board_release(struct board *board);

/* While paused, with the history on. Gives `save` the last of the memory, and returns all of the
 * state's records but the memory table, for free(), or NULL. */
uint8_t *board_save(struct board *board, struct memory_save *save, size_t *size,
                    struct error *error);

/* The steps that power-on and restore share. Assembling needs the model and the open memory, and
 * adds the engine and the vCPUs. */
struct board *board_allocate(const struct board_setup *setup, struct error *error);
bool board_assemble(struct board *board, struct error *error);

/* While paused. `is_unused` says that nothing has written to the memory yet. */
bool board_history_start(struct board *board, bool is_unused, struct error *error);

/* What the SMBIOS tables say of this machine. */
struct smbios_facts board_smbios_facts(const struct board *board);

/* Makes the devices that the configuration asks for. */
bool board_devices_create(struct board *board, struct error *error);

/* Saves them, or makes and loads those that the state has. */
void board_devices_fields(struct board *board, struct state *state);
