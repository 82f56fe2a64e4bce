#include "vmm/backends.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/agent_protocol.h"
#include "devices/bytes.h"
#include "devices/e1000/e1000.h"
#include "devices/net/nat.h"
#include "devices/virtio/fs.h"
#include "devices/virtio/net.h"
#include "devices/virtio/vsock.h"
#include "host/descriptor.h"
#include "host/sleep.h"

_Static_assert(MACHINE_MAX_SHARES <= FS_SHARES_MAX, "the device holds all that a machine may have");

/* The agent is told of threads that wait for a lock on a share at most this often. */
#define WAITERS_MIN_PERIOD_NS UINT64_C(100000000)

enum { CLOCK_SIZE = 12, WAITER_SIZE = 12 };

/* The frames that the agent gets at the start of every stream; see common/agent_protocol.h. */
struct greeting {
    size_t size;
    uint8_t bytes[(MACHINE_MAX_SHARES + 1) * (MACHINE_MAX_MOUNT_POINT + 64) +
                  FS_WAITERS_MAX * (AGENT_HEADER_SIZE + WAITER_SIZE) +
                  MACHINE_MAX_NETWORKS * (AGENT_HEADER_SIZE + AGENT_ADDRESS_SIZE)];
};

/* A connection to the agent that waits until the guest sees the host's changes to its shares. */
struct held_connection {
    struct held_connection *next;
    uv_file connection;
    bool is_users;
    struct fs_ticket ticket;
};

static uint8_t *greeting_add(struct greeting *greeting, enum agent_frame_type type, size_t size)
{
    uint8_t *header = greeting->bytes + greeting->size;
    agent_header_store(header, type, (uint32_t)size);
    greeting->size += AGENT_HEADER_SIZE + size;
    return header + AGENT_HEADER_SIZE;
}

/* The sum changes whenever the host has replaced a shared folder with another. */
static uint64_t renewals_sum(const struct fs_news *news)
{
    uint64_t sum = 0;
    for (unsigned i = 0; i < news->share_count; i++)
        sum += news->shares[i].renewals;
    return sum;
}

static void greeting_add_shares(struct greeting *greeting, struct backends *backends)
{
    struct fs_news news;
    virtio_fs_read_news(backends->fs, &news);
    for (unsigned i = 0; i < news.share_count; i++) {
        const struct machine_share *share = &backends->config.shares[i];
        size_t length = strlen(share->mount_point);
        uint8_t *payload = greeting_add(greeting, AGENT_SHARE, 4 + FS_SHARE_NAME_SIZE + length);
        agent_number_store(payload, share->read_only);
        snprintf((char *)payload + 4, FS_SHARE_NAME_SIZE, FS_SHARE_NAME_FORMAT,
                 news.shares[i].id + news.shares[i].renewals);
        memcpy(payload + 4 + FS_SHARE_NAME_SIZE, share->mount_point, length);
    }
    for (unsigned i = 0; i < news.waiter_count; i++) {
        uint8_t *payload = greeting_add(greeting, AGENT_WAITER, WAITER_SIZE);
        agent_wide_store(payload, news.waiters[i].request);
        agent_number_store(payload + 8, news.waiters[i].thread);
    }
    uint64_t renewals = renewals_sum(&news);
    if (renewals != backends->renewals)
        backends->epoch++;
    backends->renewals = renewals;
}

static void greeting_add_network(struct greeting *greeting, const struct machine_backends *config)
{
    greeting_add(greeting, AGENT_NETWORK, 0);
    struct member_address address;
    for (unsigned i = 0; i < config->membership_count; i++) {
        member_parse(&address, config->memberships[i].address);
        uint8_t *payload = greeting_add(greeting, AGENT_ADDRESS, AGENT_ADDRESS_SIZE);
        memcpy(payload, address.bytes, sizeof address.bytes);
        memcpy(payload + sizeof address.bytes, member_ipv6(&address).bytes, sizeof(struct address));
    }
}

static void greeting_write(struct greeting *greeting, struct backends *backends)
{
    uv_timeval64_t now;
    uv_gettimeofday(&now);
    uint8_t *clock = greeting_add(greeting, AGENT_CLOCK, CLOCK_SIZE);
    agent_wide_store(clock, (uint64_t)now.tv_sec);
    agent_number_store(clock + 8, (uint32_t)now.tv_usec * 1000);
    /* A command may come before the daemon has noticed the host's sleep. */
    if (host_clock_has_jumped(&backends->clock_offset_ms))
        backends->epoch++;
    if (backends->network.nat)
        greeting_add_network(greeting, &backends->config);
    if (backends->fs)
        greeting_add_shares(greeting, backends);
    if (backends->is_copy)
        uv_random(NULL, NULL, greeting_add(greeting, AGENT_ENTROPY, AGENT_ENTROPY_SIZE),
                  AGENT_ENTROPY_SIZE, 0, NULL);
    agent_wide_store(greeting_add(greeting, AGENT_WORKER, 8), backends->worker_id);
    agent_wide_store(greeting_add(greeting, AGENT_EPOCH, 8), backends->epoch);
}

static void agent_greet(struct backends *backends, uv_file connection, bool is_users)
{
    if (!backends->vsock) {
        descriptor_close(connection);
        return;
    }
    struct greeting greeting;
    greeting.size = 0;
    greeting_write(&greeting, backends);
    virtio_vsock_connect(backends->vsock, AGENT_PORT, connection, greeting.bytes, greeting.size,
                         is_users);
}

/* Sends the agent a greeting on a stream of its own. */
static void agent_notify(struct backends *backends)
{
    agent_greet(backends, -1, false);
}

/* Passes on the held connections that need not wait any longer. */
static void held_release(struct backends *backends)
{
    for (struct held_connection **link = &backends->held; *link;) {
        struct held_connection *held = *link;
        if (backends->fs && !virtio_fs_is_current(backends->fs, held->ticket)) {
            link = &held->next;
            continue;
        }
        *link = held->next;
        agent_greet(backends, held->connection, held->is_users);
        free(held);
    }
}

void backends_connect_agent(struct backends *backends, uv_file connection, bool is_users)
{
    if (!backends->fs || !backends->config.share_count) {
        agent_greet(backends, connection, is_users);
        return;
    }
    struct held_connection *held = malloc(sizeof *held);
    if (!held) {
        descriptor_close(connection);
        return;
    }
    *held = (struct held_connection){backends->held, connection, is_users,
                                     virtio_fs_take_ticket(backends->fs)};
    backends->held = held;
    held_release(backends);
}

static void on_shares_news(void *context)
{
    struct backends *backends = context;
    held_release(backends);
    if (!backends->fs)
        return;
    struct fs_news news;
    virtio_fs_read_news(backends->fs, &news);
    uint64_t now = uv_hrtime();
    bool tells_waiters =
        news.waiter_count && now >= backends->waiters_told_at + WAITERS_MIN_PERIOD_NS;
    if (tells_waiters)
        backends->waiters_told_at = now;
    if (tells_waiters || backends->renewals != renewals_sum(&news))
        agent_notify(backends);
}

/* Starts a new epoch, which makes the agent act on the whole greeting again. */
static void guest_refresh(struct backends *backends)
{
    backends->refreshed_ns = uv_hrtime();
    /* Random, as a restored guest remembers the epoch of another process. */
    uv_random(NULL, NULL, &backends->epoch, sizeof backends->epoch, 0, NULL);
    agent_notify(backends);
}

void backends_resume(struct backends *backends)
{
    network_resume(&backends->network);
    guest_refresh(backends);
}

uint64_t backends_last_use(const struct backends *backends)
{
    uint64_t time_ns = backends->held ? uv_hrtime() : backends->refreshed_ns;
    if (backends->vsock)
        time_ns = max_u64(time_ns, virtio_vsock_last_use(backends->vsock));
    if (backends->network.nat)
        time_ns = max_u64(time_ns, nat_last_visit(backends->network.nat));
    return time_ns;
}

/* An agent that has just started tries to connect to the host, to ask for its greeting. */
static void on_knock(void *backends, uint32_t port)
{
    if (port == AGENT_PORT)
        agent_notify(backends);
}

static void shares_offer(const struct backends *backends)
{
    struct fs_share shares[MACHINE_MAX_SHARES];
    for (unsigned i = 0; i < backends->config.share_count; i++) {
        const struct machine_share *share = &backends->config.shares[i];
        shares[i] = (struct fs_share){share->id, share->folder, share->read_only};
    }
    if (backends->fs)
        virtio_fs_set_shares(backends->fs, shares, backends->config.share_count);
}

static void config_adopt(struct backends *backends, const struct machine_backends *config)
{
    backends->config = *config;
    shares_offer(backends);
    guest_refresh(backends);
}

bool backends_change(struct backends *backends, const struct machine_backends *config,
                     struct error *error)
{
    if (!network_change(&backends->network, config, error))
        return false;
    config_adopt(backends, config);
    return true;
}

bool backends_open(struct backends *backends, const struct machine_backends *config,
                   struct error *error)
{
    uv_random(NULL, NULL, &backends->worker_id, sizeof backends->worker_id, 0, NULL);
    if ((config->network || config->card) && !network_open(&backends->network, config, error))
        return false;
    config_adopt(backends, config);
    return true;
}

void backends_close(struct backends *backends)
{
    network_close(&backends->network);
}

struct device *backends_add_card(struct backends *backends, struct board *board,
                                 struct pci_bus *bus, unsigned slot,
                                 const struct machine_config *config, struct error *error)
{
    uint8_t mac[MAC_SIZE];
    machine_config_mac(config, mac);
    /* A guest that was saved with a card keeps it, even if it has left all its networks. */
    if (!backends->network.nat && !network_open(&backends->network, &backends->config, error))
        return NULL;
    if (machine_has_e1000(config))
        return e1000_create(board, bus, slot, backends->network.nat, mac, error);
    return virtio_net_create(board, bus, slot, backends->network.nat, mac, error);
}

struct device *backends_add_vsock(struct backends *backends, struct board *board,
                                  struct pci_bus *bus, unsigned slot, struct error *error)
{
    backends->vsock = virtio_vsock_create(board, bus, slot, on_knock, backends, error);
    return backends->vsock;
}

struct device *backends_add_fs(struct backends *backends, struct board *board, struct pci_bus *bus,
                               unsigned slot, unsigned cpu_count, struct error *error)
{
    backends->fs = virtio_fs_create(board, bus, slot, cpu_count, AGENT_SHARES_TAG, on_shares_news,
                                    backends, error);
    shares_offer(backends);
    return backends->fs;
}

void backends_unplug(struct backends *backends)
{
    backends->vsock = backends->fs = NULL;
    held_release(backends);
}
