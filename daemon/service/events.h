/* What has happened lately, for those who follow it. Every call may come from any thread. */
#pragma once

#include <jansson.h>
#include <stdint.h>

enum { EVENTS_KEPT = 4096 };

struct events *events_create(void);

/* Adds "type" and "time" to the details, which are consumed. Never waits for a follower. */
void events_publish(struct events *events, const char *type, json_t *details);

uint64_t events_latest(struct events *events);

/* A reference to the event after `*id`, which moves on; or NULL if none comes in time. A follower
 * whose next event is no longer kept, or was an earlier daemon's, gets one of the type "gap". */
json_t *events_next(struct events *events, uint64_t *id, unsigned timeout_ms);
