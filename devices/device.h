/* All that a device knows of its machine: memory, buses, interrupts, timers and saved state.
 *
 * Register handlers run on any vCPU's thread and timers on the machine's timer thread, with no
 * lock held: each device guards itself. Every board_ function may be called from any thread. */
#pragma once

#include <uv.h>

#include "common/error.h"
#include "devices/state.h"

struct board;
struct board_region;
struct board_timer;

/* The host address of `size` bytes of guest RAM, or NULL unless all of them are RAM. */
void *board_ram(struct board *board, uint64_t address, uint64_t size);

/* Call after every write to guest RAM, and before telling the guest of it. */
void board_ram_written(struct board *board, uint64_t address, uint64_t size);

/* Gives RAM back to the host. It stays usable, but what it holds is then undefined. One thread at
 * a time. */
void board_ram_discard(struct board *board, uint64_t address, uint64_t size);

/* Checked copies; false unless the whole range is RAM. */
bool board_ram_read(struct board *board, uint64_t address, void *data, size_t size);
bool board_ram_write(struct board *board, uint64_t address, const void *data, size_t size);

/* Shows page-aligned host memory to the guest, read-only; writes still reach a region there. Free
 * it only once it is unmapped and the vCPUs have stopped. */
bool board_map_rom(struct board *board, uint64_t address, void *bytes, uint64_t size,
                   struct error *error);
void board_unmap_rom(struct board *board, uint64_t address);

enum board_space { BOARD_PORTS, BOARD_MMIO };

/* `size` is 1, 2, 4 or 8, and the access lies wholly inside the region. Either may be NULL: reads
 * then give ones, and writes do nothing. */
struct board_region_ops {
    uint64_t (*read)(void *device, uint64_t offset, unsigned size);
    void (*write)(void *device, uint64_t offset, unsigned size, uint64_t value);
};

#define BOARD_UNMAPPED UINT64_MAX

/* Regions and timers are made while the machine is built, and the board frees them. */
struct board_region *board_region_create(struct board *board, enum board_space space,
                                         uint64_t address, uint64_t size,
                                         const struct board_region_ops *ops, void *device);
void board_region_move(struct board_region *region, uint64_t address);

/* A part of an MMIO region whose writes need not stop the vCPU. An engine may still handle them as
 * ordinary writes. */
struct board_doorbells {
    uint64_t offset, size;
    /* The writes only signal this descriptor, which the device waits for. If it is negative, they
     * arrive on another thread: late, merged, and without size or value. */
    uv_file file;
};

/* Replaces the region's doorbells; with a size of 0 it has none. */
void board_region_mark_doorbells(struct board_region *region, struct board_doorbells doorbells);

/* A window is an MMIO region that shows pieces of host memory, wherever the guest moves it. A board
 * has at most one. Mapping fails unless the piece is whole pages, fits and overlaps no other. */
void board_region_make_window(struct board_region *region);
bool board_region_map(struct board_region *region, uint64_t offset, void *bytes, uint64_t size);
void board_region_unmap(struct board_region *region, uint64_t offset);

/* Waits until the pieces unmapped so far may be freed. Not on a vCPU's thread, nor with a lock that
 * a register handler takes. */
void board_region_settle(struct board_region *region);

/* Lines 0 to 15 reach the PIC and the IOAPIC, 16 to 23 the IOAPIC alone. */
void board_set_irq(struct board *board, unsigned line, bool level);
void board_send_msi(struct board *board, uint64_t address, uint32_t data);

#define BOARD_NEVER UINT64_MAX

/* Guest time. It stands still while the machine is paused and carries on after a restore. */
uint64_t board_now_ns(struct board *board);
struct board_timer *board_timer_create(struct board *board, void (*expired)(void *device),
                                       void *device);
void board_timer_set(struct board_timer *timer, uint64_t deadline_ns);

/* The worker's loop, for back ends. Devices are created and destroyed on its thread. */
uv_loop_t *board_loop(struct board *board);

enum board_event {
    BOARD_POWER_OFF,
    BOARD_REBOOT,
    BOARD_PANIC,
    BOARD_HOST_FAILURE, /* pauses the machine with `detail` as the reason, such as a full disk */
};

void board_report(struct board *board, enum board_event event, const char *detail);

/* Every device starts with this, and its create function returns it in the power-on state. All
 * four calls come on the loop's thread while no vCPU runs; pause and resume may be NULL. */
struct device {
    const struct device_ops *ops;
};

struct device_ops {
    const char *name; /* in saved states */
    /* Returns once the device has stopped touching guest memory and raising interrupts. */
    void (*pause)(struct device *device);
    /* Also follows creation and loading: look at every queue again and re-arm timers. */
    void (*resume)(struct device *device);
    void (*state)(struct device *device, struct state *state);
    void (*destroy)(struct device *device);
};
