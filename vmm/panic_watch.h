/* Notices a Linux panic that pvpanic cannot report, as its driver is a module: the usual one, with
 * no root file system, comes before that is loaded. Console text only raises the suspicion. */
#pragma once

#include "vmm/board.h"

/* Starts zeroed. */
struct panic_watch {
    char line[200];
    size_t used;
    char message[200]; /* the panic's line, until the guest shows that it lives on */
    size_t since;      /* bytes of output after it */
    bool has_ended;    /* the kernel says that it has printed all it will */
};

void panic_watch_read(struct panic_watch *watch, const uint8_t *bytes, size_t size);

/* While paused. A panic turns off every local APIC, which no program printing that text can. */
bool panic_watch_confirm(struct panic_watch *watch, struct board *board);
