#include "daemon/trial/steps.h"

#include <stdio.h>
#include <string.h>

enum { CPUS = 2, MEMORY = 32 << 20 };

/* Both children descend from FIRST. LIVE_CHILD is taken in the machine that booted, and
 * RESTORED_CHILD in a restored one, whose memory is mapped from a file. */
enum state { FIRST, LIVE_CHILD, RESTORED_CHILD, STATES, NO_STATE = STATES };

static const struct {
    const char *subject;
    const char *line; /* that the guest begins it with */
} steps[STEP_DONE] = {
    [STEP_START] = {"making a machine", NULL},
    [STEP_BOOT] = {"a boot", NULL},
    [STEP_INTERRUPTS] = {"interrupts", "interrupts"},
    [STEP_CLOCK] = {"the clock", "clock"},
    [STEP_X2APIC] = {"the x2APIC", "x2apic"},
    [STEP_DEADLINE] = {"the deadline timer", "deadline"},
    [STEP_EOI] = {"paravirtual EOI", "eoi"},
    [STEP_HYPERCALLS] = {"hypercalls", "hypercalls"},
    [STEP_DOORBELLS] = {"doorbells", "doorbells"},
    [STEP_BALLOON] = {"the balloon", "balloon"},
    [STEP_VECTORS] = {"memory and vector registers", "vectors"},
    [STEP_SAVE] = {"a save", NULL},
    [STEP_RESTORE] = {"a restore", NULL},
    [STEP_CHILD] = {"a child snapshot", NULL},
    [STEP_LIVE] = {"a live snapshot", NULL},
};

struct run {
    struct service *service;
    const struct attempt *attempt;
    struct outcome *outcome;
    struct error *error;
    struct path folder;
    uv_file states[STATES], layers[STATES];
    struct test_worker worker;
};

/* False once the attempt has gone as far as it was to. */
static bool step_begin(struct run *run, enum step step)
{
    run->outcome->step = step;
    return step <= run->attempt->last;
}

/* Waits until the guest has been through all its parts once more. Only entering a new part counts
 * as progress, so a guest that loops for ever without answering also times out. */
static bool guest_check(struct run *run)
{
    struct outcome *outcome = run->outcome;
    unsigned seen = 0;
    if (!test_worker_type(&run->worker, '?', run->error))
        return false;
    while (test_worker_read(&run->worker, run->error)) {
        if (strcmp(run->worker.line, "checked") == 0)
            return true;
        for (enum step part = STEP_INTERRUPTS; part <= STEP_VECTORS; part++)
            if (strcmp(run->worker.line, steps[part].line) == 0)
                outcome->part = part;
        if (!(seen & 1u << outcome->part))
            test_worker_note_progress(&run->worker);
        seen |= 1u << outcome->part;
        if (outcome->part > outcome->step && !step_begin(run, outcome->part))
            return false;
    }
    return false;
}

/* A machine silently does without an optional feature that the hypervisor refuses. Only a counter
 * shows that. */
static bool refusal_check(struct run *run, enum fallback fallback, const char *counter,
                          const char *what)
{
    if (run->attempt->fallbacks & FALLBACK_BIT(fallback))
        return true;
    json_t *stats = test_worker_call(&run->worker, "stats", run->error);
    if (!stats)
        return false;
    bool was_refused = json_object_get(json_object_get(stats, "counters"), counter);
    json_decref(stats);
    return !was_refused ||
           error_set(run->error, ERR_ENGINE_FAILED, "the hypervisor would not %s", what);
}

/* Opens the run's worker, which is to be closed even if this fails. */
static bool machine_open(struct run *run, enum state state)
{
    const struct attempt *attempt = run->attempt;
    struct test_options options = {attempt->engine, false, attempt->relaxations, attempt->patience};
    if (!test_worker_open(&run->worker, run->service, &options, run->error))
        return false;
    struct machine_config config;
    machine_config_init(&config);
    snprintf(config.engine, sizeof config.engine, "%s", attempt->engine);
    config.cpus = CPUS;
    config.memory = MEMORY;
    if (state != NO_STATE) {
        config.saved.state = run->states[state];
        config.saved.layers[config.saved.layer_count++] = run->layers[FIRST];
    }
    if (state != NO_STATE && state != FIRST)
        config.saved.layers[config.saved.layer_count++] = run->layers[state];
    if (!fallbacks_apply(attempt->fallbacks, &config, run->error) ||
        !test_worker_run(&run->worker, "trial", &config, run->error))
        return false;
    return refusal_check(run, FALLBACK_EXTRAS, "extras_off", "take the optional properties");
}

static uv_file file_create(struct run *run, enum state state, const char *kind)
{
    char name[32];
    snprintf(name, sizeof name, "%d.%s", state, kind);
    return file_open(path_join(run->folder.text, name).text, UV_FS_O_RDWR | UV_FS_O_CREAT,
                     run->error);
}

static bool state_take(struct run *run, enum state state)
{
    struct machine_snapshot snapshot;
    machine_snapshot_init(&snapshot);
    snapshot.state = run->states[state] = file_create(run, state, "state");
    snapshot.memory = run->layers[state] = file_create(run, state, "memory");
    if (snapshot.state < 0 || snapshot.memory < 0)
        return false;
    snapshot.parent = state == FIRST ? MACHINE_NO_FILE : run->states[FIRST];
    snapshot.live = state == LIVE_CHILD;
    snapshot.suspend = state == RESTORED_CHILD;
    return test_worker_snapshot(&run->worker, &snapshot, run->error) &&
           refusal_check(run, FALLBACK_DIRTY_LOG, "dirty_log_off", "log written pages");
}

static bool booted_run(struct run *run)
{
    if (!machine_open(run, NO_STATE) || !step_begin(run, STEP_BOOT) || !guest_check(run))
        return false;
    if (!step_begin(run, STEP_SAVE) || !state_take(run, FIRST) || !guest_check(run))
        return false;
    return state_take(run, LIVE_CHILD) && guest_check(run);
}

static bool restored_run(struct run *run)
{
    if (!machine_open(run, FIRST) || !guest_check(run))
        return false;
    return step_begin(run, STEP_CHILD) && state_take(run, RESTORED_CHILD);
}

static bool child_run(struct run *run)
{
    return machine_open(run, RESTORED_CHILD) && guest_check(run);
}

static bool live_run(struct run *run)
{
    return machine_open(run, LIVE_CHILD) && guest_check(run);
}

static void machines_run(struct run *run)
{
    static const struct {
        enum step first;
        bool (*run)(struct run *run);
    } machines[] = {
        {STEP_START, booted_run},
        {STEP_RESTORE, restored_run},
        {STEP_CHILD, child_run},
        {STEP_LIVE, live_run},
    };
    for (size_t i = 0; i < sizeof machines / sizeof *machines; i++) {
        if (!step_begin(run, machines[i].first))
            return;
        bool goes_on = machines[i].run(run);
        test_worker_close(&run->worker);
        if (!goes_on)
            return;
    }
    run->outcome->step = STEP_DONE;
}

struct error outcome_describe(const struct outcome *failure)
{
    struct error told = failure->error;
    error_append(&told, ", in the test of %s", steps[failure->step].subject);
    return told;
}

bool steps_run(struct service *service, const struct attempt *attempt, struct outcome *outcome)
{
    struct run run = {service, attempt, outcome, .error = &outcome->error};
    *outcome = (struct outcome){.step = STEP_START};
    if (!service_scratch(service, &run.folder, run.error))
        return false;
    for (enum state state = 0; state < STATES; state++)
        run.states[state] = run.layers[state] = MACHINE_NO_FILE;
    machines_run(&run);
    for (enum state state = 0; state < STATES; state++) {
        file_close(run.states[state]);
        file_close(run.layers[state]);
    }
    service_scratch_drop(run.folder.text);
    return outcome->step > attempt->last;
}
