/* One run of the trial: tests/guests/trial.c is booted, saved and restored in test workers. */
#pragma once

#include "daemon/trial/fallbacks.h"
#include "daemon/trial/test_worker.h"

/* In the order in which they are passed. */
enum step {
    STEP_START,
    STEP_BOOT,
    STEP_INTERRUPTS, /* from here to STEP_VECTORS, the guest's own parts */
    STEP_CLOCK,
    STEP_X2APIC,
    STEP_DEADLINE,
    STEP_EOI,
    STEP_HYPERCALLS,
    STEP_DOORBELLS,
    STEP_BALLOON,
    STEP_VECTORS,
    STEP_SAVE,
    STEP_RESTORE,
    STEP_CHILD,
    STEP_LIVE,
    STEP_DONE,
};

struct attempt {
    const char *engine;
    unsigned fallbacks; /* a set */
    unsigned relaxations, patience;
    enum step last; /* it ends once it is past this one */
};

struct outcome {
    enum step step; /* the first that was not passed */
    enum step part; /* of the guest, in which it last was */
    struct error error;
};

/* Whether it got past its last step. */
bool steps_run(struct service *service, const struct attempt *attempt, struct outcome *outcome);

/* Its error, with the subject of the step that failed. */
struct error outcome_describe(const struct outcome *failure);
