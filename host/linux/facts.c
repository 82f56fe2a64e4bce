#include "host/facts.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <uv.h>

#include "common/text.h"
#include "host/kvm.h"

enum { KVM_CAPABILITIES = 320, CPUID_ENTRIES = 256 };

/* What follows the colon in the first line that begins with `key`; with no key, the first line. */
static json_t *line_read(const char *path, const char *key)
{
    char line[256];
    json_t *found = NULL;
    FILE *file = fopen(path, "re");
    while (file && !found && fgets(line, sizeof line, file)) {
        line[strcspn(line, "\n")] = '\0';
        const char *value = key ? line + strcspn(line, ":") : line;
        if (!key || strncmp(line, key, strlen(key)) == 0)
            found = text_from(value + strspn(value, ": \t"));
    }
    if (file)
        fclose(file);
    return found;
}

/* The switches that decide how KVM runs a guest. */
static json_t *kvm_parameters(void)
{
    static const char *const names[][2] = {
        {"kvm", "tdp_mmu"},
        {"kvm", "nx_huge_pages"},
        {"kvm", "ignore_msrs"},
        {"kvm_intel", "ept"},
        {"kvm_intel", "pml"},
        {"kvm_intel", "unrestricted_guest"},
        {"kvm_intel", "enable_apicv"},
        {"kvm_amd", "npt"},
        {"kvm_amd", "avic"},
    };
    json_t *parameters = json_object();
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        char path[96];
        snprintf(path, sizeof path, "/sys/module/%s/parameters/%s", names[i][0], names[i][1]);
        json_object_set_new(parameters, names[i][1], line_read(path, NULL));
    }
    return parameters;
}

json_t *host_system_facts(void)
{
    uv_utsname_t system = {0};
    uv_os_uname(&system);
    return json_pack("{ss so so so* so* so}", "name", "Linux", "release", text_from(system.release),
                     "build", text_from(system.version), "microcode",
                     line_read("/proc/cpuinfo", "microcode"), "huge_pages",
                     line_read("/sys/kernel/mm/transparent_hugepage/enabled", NULL),
                     "kvm_parameters", kvm_parameters());
}

json_t *host_confinement_facts(void)
{
    static const char *const keys[] = {"Seccomp", "NoNewPrivs", "CapEff",
                                       "Speculation_Store_Bypass"};
    json_t *facts = json_object();
    for (size_t i = 0; i < sizeof keys / sizeof *keys; i++)
        json_object_set_new(facts, keys[i], line_read("/proc/self/status", keys[i]));
    return facts;
}

json_t *host_hypervisor_capabilities(void)
{
    int device = host_kvm_open();
    if (device < 0)
        return json_object();
    json_t *capabilities = json_object();
    for (unsigned number = 0; number < KVM_CAPABILITIES; number++) {
        char name[8];
        snprintf(name, sizeof name, "%u", number);
        int value = host_kvm_call_value(device, KVM_CHECK_EXTENSION, number);
        if (value > 0)
            json_object_set_new(capabilities, name, json_sprintf("%#x", value));
    }
    host_kvm_close(device);
    return json_pack("{so}", "capabilities", capabilities);
}

json_t *host_hypervisor_cpuid(void)
{
    struct kvm_cpuid2 *table = calloc(1, sizeof *table + CPUID_ENTRIES * sizeof *table->entries);
    if (!table)
        return NULL;
    table->nent = CPUID_ENTRIES;
    int device = host_kvm_open();
    bool is_known = device >= 0 && host_kvm_call(device, KVM_GET_SUPPORTED_CPUID, table) >= 0;
    json_t *list = is_known ? json_array() : NULL;
    for (unsigned i = 0; is_known && i < table->nent; i++) {
        const struct kvm_cpuid_entry2 *entry = &table->entries[i];
        host_cpuid_list_add(list, entry->function, entry->index,
                            (uint32_t[]){entry->eax, entry->ebx, entry->ecx, entry->edx});
    }
    host_kvm_close(device);
    free(table);
    return list;
}
