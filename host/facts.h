/* Raw facts about the host, for those who look into a fault. None names a user or a path. */
#pragma once

#include <jansson.h>
#include <stdint.h>

/* The system's build and the CPU's microcode. */
json_t *host_system_facts(void);

/* How this process is confined. */
json_t *host_confinement_facts(void);

/* The hypervisor's capabilities as it reports them; empty without one. They are the same from one
 * boot to the next. */
json_t *host_hypervisor_capabilities(void);

/* The answers to CPUID that the hypervisor would give a guest, or NULL. It may run a vCPU. */
json_t *host_hypervisor_cpuid(void);

/* The CPU's own answers. */
json_t *host_cpuid_facts(void);

/* For the platforms' code. Such a list has a line for each leaf and subleaf that is not all zeros:
 * "LEAF.SUBLEAF: EAX EBX ECX EDX". */
void host_cpuid_list_add(json_t *list, uint32_t leaf, uint32_t subleaf, const uint32_t answer[4]);

/* Lists the leaves that `ask` says it has. */
typedef void host_cpuid_source(void *context, uint32_t leaf, uint32_t subleaf, uint32_t answer[4]);
json_t *host_cpuid_list(host_cpuid_source *ask, void *context);
