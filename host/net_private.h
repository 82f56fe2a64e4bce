/* What host/net.c needs of each platform. */
#pragma once

#include "host/net.h"

/* With these, sending on a closed connection raises no signal. */
extern const int net_send_flags;

/* libuv's code for the socket call that has just failed. */
int net_last_error(void);

/* Both are non-blocking, and no child process inherits them. */
int net_open(int family, int type, int protocol);
int net_accept(int listener);

/* Lets a TCP port be bound while its earlier connections linger. */
void net_allow_rebinding(int socket);
