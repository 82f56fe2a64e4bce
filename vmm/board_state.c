/* The top level of a saved state. Loading builds the board as it goes, from what the state says. */
#include "vmm/board.h"

#include <stdlib.h>

#include "devices/block/block.h"
#include "vmm/state_file.h"
#include "vmm/x86/apic_registers.h"

struct session {
    struct board *board;
    struct memory_save *save; /* NULL when loading */
    unsigned cpu;
    uint32_t vectors_held[8]; /* a bit for each vector in some vCPU's IRR or ISR */
};

typedef void group_fields(struct session *session, struct state *state);

static bool group(struct session *session, struct state *state, uint32_t tag, uint32_t index,
                  const char *name, group_fields *fields)
{
    if (!state_enter(state, tag, index))
        return state_check(state, false, name);
    state_name_group(state, name);
    fields(session, state);
    state_leave(state);
    return state_ok(state);
}

/* A part of the machine's shape, which the guest knows and which so cannot change. */
static void shape_field(struct state *state, uint32_t tag, uint64_t now, const char *what)
{
    uint64_t saved = now;
    state_u64(state, tag, &saved);
    if (saved == now)
        return;
    struct error error;
    error_set(&error, ERR_STATE_MISMATCH, "the state was saved with %llu %s, not %llu",
              (unsigned long long)saved, what, (unsigned long long)now);
    state_fail(state, &error);
}

static void shape_fields(struct session *session, struct state *state)
{
    const struct board_setup *setup = session->board->setup;
    shape_field(state, 1, setup->config->cpus, "vCPUs");
    shape_field(state, 2, setup->config->memory, "bytes of memory");
    shape_field(state, 3, setup->config->disk_count, "disks");
    for (unsigned i = 0; i < setup->config->disk_count; i++) {
        if (state_enter(state, 4, i)) {
            shape_field(state, 1, block_size(setup->disks[i]), "bytes on a disk");
            state_leave(state);
        }
    }
}

static void model_fields(struct session *session, struct state *state)
{
    struct board *board = session->board;
    x86_model_fields(&board->model, state);
    state_check(state, board->model.cpus == board->setup->config->cpus, "the number of vCPUs");
}

static void memory_fields(struct session *session, struct state *state)
{
    struct board *board = session->board;
    memory_table_fields(&board->memory.table, board->setup->config->memory, state);
}

static void clock_fields(struct session *session, struct state *state)
{
    struct engine *engine = session->board->engine;
    struct x86_clock clock;
    struct error error;
    engine->ops->get_clock(engine, &clock);
    x86_clock_fields(&clock, state);
    if (state_loading(state) && state_ok(state) && !engine->ops->set_clock(engine, &clock, &error))
        state_fail(state, &error);
}

static void cpu_fields(struct session *session, struct state *state)
{
    struct board *board = session->board;
    struct engine *engine = board->engine;
    struct x86_cpu_state cpu;
    struct error error;
    x86_cpu_state_reset(&cpu, &board->model, session->cpu);
    if (!state_loading(state) && !engine->ops->get_cpu(engine, session->cpu, &cpu, &error))
        state_fail(state, &error);
    x86_cpu_state_fields(&cpu, &board->model, state);
    for (unsigned i = 0; i < 8; i++)
        session->vectors_held[i] |=
            cpu.apic.registers[APIC_ISR + i] | cpu.apic.registers[APIC_IRR + i];
    if (state_loading(state) && state_ok(state) &&
        !engine->ops->set_cpu(engine, session->cpu, &cpu, &error))
        state_fail(state, &error);
}

static void devices_fields(struct session *session, struct state *state)
{
    if (state_loading(state))
        state_set_bulk_store(state, &memory_bulk_store, &session->board->memory);
    else
        state_set_bulk_store(state, &memory_bulk_store, session->save);
    board_devices_fields(session->board, state);
}

static bool board_rebuild(struct board *board, struct error *error)
{
    const struct machine_config *config = board->setup->config;
    board->memory.reads_layers = config->fallbacks & ENGINE_NO_FILE_VIEWS;
    if (!x86_model_check_host(&board->model, error))
        return false;
    if (!memory_open(&board->memory, config->memory, config->saved.layers,
                     config->saved.layer_count, error))
        return false;
    if (!board_assemble(board, error))
        return false;
    if (!board_history_start(board, true, error))
        return false;
    return memory_history_mark(&board->history, board->memory.table.id, error);
}

static void board_fields(void *object, struct state *state)
{
    struct session *session = object;
    struct board *board = session->board;
    uint64_t now = timers_now(&board->timers);
    state_u64(state, 1, &now);
    if (!state_check(state, now < INT64_MAX / 2, "the guest's time"))
        return;
    timers_freeze_clock(&board->timers, now);
    if (!group(session, state, 2, 0, "the machine's shape", shape_fields))
        return;
    if (!group(session, state, STATE_MODEL_TAG, 0, "the CPU model", model_fields))
        return;
    /* A save leaves the memory table to state_file_save(). */
    if (state_loading(state)) {
        if (!group(session, state, STATE_MEMORY_TAG, 0, "the memory table", memory_fields))
            return;
        struct error error;
        if (!board_rebuild(board, &error)) {
            state_fail(state, &error);
            return;
        }
    }
    if (!group(session, state, 5, 0, "the CPU clock", clock_fields))
        return;
    for (session->cpu = 0; session->cpu < board->setup->config->cpus; session->cpu++)
        if (!group(session, state, 6, session->cpu, "a vCPU", cpu_fields))
            return;
    group(session, state, 7, 0, "the devices", devices_fields);
}

static bool last_pages_save(struct board *board, struct memory_save *save, struct error *error)
{
    if (!memory_history_collect(&board->history, &save->wanted, error))
        return false;
    if (!memory_save_copy(save, error))
        return false;
    return memory_history_mark(&board->history, save->layer.id, error);
}

uint8_t *board_save(struct board *board, struct memory_save *save, size_t *size,
                    struct error *error)
{
    /* Memory goes last, as reading a vCPU or a device may yet write to it. */
    uint8_t *records =
        state_save(board_fields, &(struct session){.board = board, .save = save}, size, error);
    if (records && last_pages_save(board, save, error))
        return records;
    free(records);
    return NULL;
}

/* KVM reports an EOI only when the vCPU next enters the guest, so a save can lose one, and the
 * IOAPIC would wait for it forever. Repeat the EOI of each vector that no vCPU still has. */
static void lost_eois_repeat(const struct session *session)
{
    for (unsigned vector = 0; vector < 256; vector++)
        if (!(session->vectors_held[vector / 32] >> vector % 32 & 1))
            chipset_level_eoi(session->board->chipset, vector);
}

static bool board_load(struct board *board, const struct machine_saved *saved, struct error *error)
{
    struct session session = {.board = board};
    if (!state_file_load(saved->state, board_fields, &session, error))
        return false;
    lost_eois_repeat(&session);
    return !saved->new_generation || chipset_new_generation(board->chipset, error);
}

struct board *board_restore(const struct board_setup *setup, struct error *error)
{
    struct board *board = board_allocate(setup, error);
    if (board && board_load(board, &setup->config->saved, error))
        return board;
    board_destroy(board);
    return NULL;
}
