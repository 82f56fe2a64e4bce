/* A new process begins with copies of all its parent's descriptors, and so with their locks. */
#pragma once

/* Returns once no worker that is being started has such copies. */
void spawning_await(void);
