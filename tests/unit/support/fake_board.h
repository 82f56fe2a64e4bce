/* devices/device.h without a CPU: the test is the guest, and time moves only when it says so. */
#pragma once

#include "devices/device.h"
#include "devices/state_codec.h"

enum { FAKE_BOARD_LINES = 24 };

/* What devices have done to the board. */
struct fake_board_log {
    bool irq_level[FAKE_BOARD_LINES];
    unsigned irq_edges[FAKE_BOARD_LINES]; /* rising */
    unsigned msi_count;
    uint64_t msi_address; /* the last one's */
    uint32_t msi_data;
    unsigned event_count;
    enum board_event event; /* the last one */
    char detail[256];
    unsigned doorbells_signalled;
    uint64_t bytes_written; /* the sum of board_ram_written() */
};

/* RAM starts at address 0. Destroy the devices first. */
struct board *fake_board_create(uint64_t ram_size);
void fake_board_destroy(struct board *board);

/* A new board with the same RAM and time, to restore devices onto. */
struct board *fake_board_clone(struct board *board);

struct fake_board_log fake_board_log(struct board *board);

/* Accesses as a vCPU makes them. Where nothing is mapped, reads give all ones. */
uint64_t fake_board_read(struct board *board, enum board_space space, uint64_t address,
                         unsigned size);
void fake_board_write(struct board *board, enum board_space space, uint64_t address, unsigned size,
                      uint64_t value);

/* From now on, a write to a doorbell that has a descriptor only signals that, as on KVM. */
void fake_board_signal_doorbells(struct board *board);

/* The host memory that a window shows there, or NULL; and whether all unmapping has been settled.
 */
void *fake_board_window_at(struct board *board, uint64_t address);
bool fake_board_is_settled(struct board *board);

/* Moves guest time on, running each timer at its deadline on the calling thread. */
void fake_board_advance(struct board *board, uint64_t ns);

/* The handler runs on the device's thread, inside its call. */
void fake_board_on_msi(struct board *board, void (*handle)(void *context, uint32_t data),
                       void *context);

/* Runs the loop and due timers until msi_count reaches `count`; false after 10 s. */
bool fake_board_wait_msi(struct board *board, unsigned count);

/* Pauses `device` and returns its state, for free(). */
uint8_t *fake_device_save(struct device *device, size_t *size);

/* Loads into a new device and resumes it. */
bool fake_device_load(struct device *device, const uint8_t *bytes, size_t size,
                      struct error *error);

/* Saves `from`, which stays paused, loads that into the new device `to`, checks that `to` saves
 * the very same bytes, and resumes it. Fails the test otherwise. */
void fake_device_round_trip(struct device *from, struct device *to);
