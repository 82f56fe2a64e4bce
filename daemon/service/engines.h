/* Which engines really work. A hypervisor may answer every call and still fail to run a guest, so
 * one is tried on a small guest before `auto` first takes it. The verdict lasts until the daemon
 * ends or the self-test is run. */
#pragma once

#include "daemon/service/service.h"

/* An object with "engines", and "auto_engine" if any is usable. */
json_t *engines_describe(struct service *service);

/* Changes "auto" to the name of the engine to use, if a better one is broken. */
void engines_resolve(struct service *service, char *name, size_t size);

/* Why `auto` does not take the host's hypervisor though it is there, or NULL. Starts nothing. */
json_t *engines_notice(struct service *service);

/* Runs every test guest on every engine that the host has. */
json_t *engines_selftest(struct service *service, struct error *error);
