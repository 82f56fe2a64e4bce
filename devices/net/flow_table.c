#include "devices/net/flow_table.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

static unsigned key_bucket(const struct flow_key *key)
{
    return XXH3_64bits(key, sizeof *key) % FLOW_BUCKETS;
}

/* The divisor is odd because Windows' socket numbers are multiples of four. */
static unsigned socket_bucket(int socket)
{
    return (unsigned)socket % (FLOW_BUCKETS - 1);
}

static void flow_link(struct flow_table *table, struct flow *flow)
{
    struct flow **first = &table->by_key[key_bucket(&flow->key)];
    flow->next_by_key = *first;
    *first = flow;
    if (flow->socket == FLOW_NO_SOCKET)
        return;
    first = &table->by_socket[socket_bucket(flow->socket)];
    flow->next_by_socket = *first;
    *first = flow;
}

static void flow_unlink(struct flow_table *table, const struct flow *flow)
{
    struct flow **link = &table->by_key[key_bucket(&flow->key)];
    while (*link != flow)
        link = &(*link)->next_by_key;
    *link = flow->next_by_key;
    if (flow->socket == FLOW_NO_SOCKET)
        return;
    link = &table->by_socket[socket_bucket(flow->socket)];
    while (*link != flow)
        link = &(*link)->next_by_socket;
    *link = flow->next_by_socket;
}

struct flow *flow_add(struct flow_table *table, const struct flow_key *key, int socket)
{
    struct flow *flow = malloc(sizeof *flow);
    if (!flow)
        return NULL;
    *flow = (struct flow){.key = *key, .socket = socket};
    flow_link(table, flow);
    return flow;
}

void flow_remove(struct flow_table *table, struct flow *flow)
{
    flow_unlink(table, flow);
    free(flow);
}

void flow_move(struct flow_table *table, struct flow *flow, const struct flow_key *key, int socket)
{
    flow_unlink(table, flow);
    flow->key = *key;
    flow->socket = socket;
    flow_link(table, flow);
}

struct flow *flow_find(const struct flow_table *table, const struct flow_key *key)
{
    struct flow *flow = table->by_key[key_bucket(key)];
    while (flow && memcmp(&flow->key, key, sizeof *key) != 0)
        flow = flow->next_by_key;
    return flow;
}

struct flow *flow_of_socket(const struct flow_table *table, int socket)
{
    struct flow *flow = table->by_socket[socket_bucket(socket)];
    while (flow && flow->socket != socket)
        flow = flow->next_by_socket;
    return flow;
}

struct flow *flow_next(const struct flow_table *table, const struct flow *flow)
{
    if (flow && flow->next_by_key)
        return flow->next_by_key;
    for (unsigned bucket = flow ? key_bucket(&flow->key) + 1 : 0; bucket < FLOW_BUCKETS; bucket++)
        if (table->by_key[bucket])
            return table->by_key[bucket];
    return NULL;
}
