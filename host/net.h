/* Non-blocking IP sockets, for code that polls them itself. Failures are libuv's negative codes. */
#pragma once

#include <stdbool.h>
#include <uv.h>

/* These return a socket. One that listens on an IPv6 address takes no IPv4 callers. */
int host_net_listen(const struct sockaddr *address, bool udp);
int host_net_connect(const struct sockaddr *address, bool udp);
int host_net_accept(int listener);
int host_net_open_ping6(void);
void host_net_close(int socket);

/* These return a size. `to` and `from` may be NULL. */
int host_net_send(int socket, const void *data, size_t size, const struct sockaddr *to);
int host_net_receive(int socket, void *data, size_t size, struct sockaddr_storage *from);
int host_net_peek(int socket, void *data, size_t size);

void host_net_finish_sending(int socket);
bool host_net_has_finished_sending(int socket);

/* Closing such a socket resets its connection, and so does the end of the process. */
void host_net_set_abortive(int socket, bool is_abortive);

/* 0 if there is none. */
uint16_t host_net_local_port(int socket);
uint16_t host_net_peer_port(int socket);

/* A socket travels through a channel as a file. Both return a copy, or -1. */
uv_file host_net_to_file(int socket);
int host_net_from_file(uv_file file);

/* Two connected stream sockets as such files. */
int host_net_pair(uv_file pair[2]);

/* Sends a DNS query to the host's name servers, and blocks. Returns the answer's size. */
int host_dns_exchange(const uint8_t *query, size_t size, uint8_t *answer, size_t capacity);
