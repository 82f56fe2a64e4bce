/* Which engines really work, and how. A hypervisor may answer every call and still fail to run a
 * guest, so it gets a trial before its first VM; see docs/doctor.md. */
#pragma once

#include "daemon/service/service.h"
#include "vmm/config.h"

/* An object with "engines", and "auto_engine" if any is usable. */
json_t *engines_describe(struct service *service);

/* Gives a machine the engine and the fallbacks that the verdict calls for. `switches` is the VM's
 * setting `cpu_features`. */
bool engines_configure(struct service *service, json_t *switches, struct machine_config *config,
                       struct error *error);

/* The set of fallbacks that hide CPU features from a guest that boots on this engine. */
unsigned engines_hidden_features(struct service *service, const char *engine);

/* Why `auto` has given a VM the last engine though the host has a hypervisor, or NULL. Starts
 * nothing. */
json_t *engines_notice(struct service *service);
