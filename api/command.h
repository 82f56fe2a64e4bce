/* A command for a guest, as the routes of exec and of jobs take it. */
#pragma once

#include "api/http/request.h"
#include "common/streams/agent_client.h"

enum { COMMAND_TEXT_LIMIT = 128 << 10, COMMAND_TEXTS_LIMIT = 4096, COMMAND_PATHS_LIMIT = 64 };

#define COMMAND_FIELDS                                                                             \
    {"command", FIELD_TEXT, .max = COMMAND_TEXT_LIMIT, .list = COMMAND_TEXTS_LIMIT},               \
        {"entrypoint", FIELD_BOOLEAN, .fallback = "false"},                                        \
        {"env", FIELD_TEXT, .max = COMMAND_TEXT_LIMIT, .map = COMMAND_TEXTS_LIMIT},                \
        {"user", FIELD_TEXT, .min = 1, .max = 256},                                                \
        {"directory", FIELD_TEXT, .min = 1, .max = PATH_LIMIT},                                    \
        {"hand_over", FIELD_TEXT, .min = 1, .max = PATH_LIMIT, .list = COMMAND_PATHS_LIMIT},       \
    {                                                                                              \
        "timeout", FIELD_DURATION, .min = 1, .max = A_WEEK                                         \
    }

struct command {
    struct agent_request request; /* it points into the rest, and into the body */
    const char *arguments[COMMAND_TEXTS_LIMIT + 1], *variables[COMMAND_TEXTS_LIMIT + 1];
    const char *paths[COMMAND_PATHS_LIMIT + 1];
    json_t *pairs;
};

/* Free it even if this fails. */
bool command_parse(struct command *command, json_t *body, struct error *error);
void command_free(struct command *command);
