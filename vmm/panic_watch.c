#include "vmm/panic_watch.h"

#include <stdio.h>
#include <string.h>

#include "vmm/x86/apic_registers.h"

#define PANIC "Kernel panic - not syncing"

enum { LONGEST_REPORT = 64 << 10 };

static void line_read(struct panic_watch *watch)
{
    const char *panic = strstr(watch->line, PANIC);
    if (strstr(watch->line, "---[ end " PANIC)) {
        watch->has_ended = true;
    } else if (panic) {
        snprintf(watch->message, sizeof watch->message, "%s", panic);
        watch->since = 0;
    } else if (strstr(watch->line, "reboot: ") || watch->since > LONGEST_REPORT) {
        watch->message[0] = '\0';
    }
}

void panic_watch_read(struct panic_watch *watch, const uint8_t *bytes, size_t size)
{
    for (size_t i = 0; i < size; i++, watch->since++) {
        if (bytes[i] == '\n') {
            watch->line[watch->used] = '\0';
            watch->used = 0;
            line_read(watch);
        } else if (bytes[i] >= ' ' && bytes[i] <= '~' && watch->used < sizeof watch->line - 1) {
            watch->line[watch->used++] = (char)bytes[i];
        }
    }
}

bool panic_watch_confirm(struct panic_watch *watch, struct board *board)
{
    watch->has_ended = false;
    for (unsigned i = 0; watch->message[0] && i < board->setup->config->cpus; i++) {
        struct x86_cpu_state cpu;
        struct error error;
        bool is_known = board->engine->ops->get_cpu(board->engine, i, &cpu, &error);
        if (!is_known)
            error_log(&error, "cannot tell whether the guest has panicked");
        if (!is_known || cpu.apic.registers[APIC_SVR] & APIC_SVR_ENABLED)
            watch->message[0] = '\0';
    }
    return watch->message[0];
}
